import csv
import json

import numpy as np
import pytest
import torch
from rich.progress import Progress

from policyloop import ActionKind, Channel, ConfigError, Dataset, Observation, PolicySpec, Scene, load_monitor
from policyloop.policies.flow import checkpoint
from policyloop.policies.networks import state_to_action
from policyloop.policies.training import fit
from policyloop.policies.training.augment import augment
from policyloop.policies.training.corpus import (
    calm_since,
    choose_cameras,
    corrections,
    good_episodes,
    good_until,
    load_corpus,
)
from policyloop.policies.training.curves import Curves, Point
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.policies.training.settings import Settings
from policyloop.robot.cli.main import main
from policyloop.robot.config.compose import compose, settings
from policyloop.robot.control.binding import Binding
from tests.commands import in_process, policyloop, results
from tests.consoles import ROVER
from tests.robot.data.recordings import make_spec, make_step, write_dataset
from tests.robot.data.test_foreign import write as write_foreign
from tests.test_examples import EXAMPLES
from tests.toys import toy_keys

TINY = ("steps.encoder=4", "steps.flow=4", "steps.monitor=4", "image_size=32", "threads=1")


@pytest.mark.slow
def test_collect_train_and_evaluate(collected, tmp_path, capsys):
    keys = (f"dataset={collected}", "out=model", "history=[-2,0]", "validation_fraction=0.5", *TINY)
    keys += ("encoder=policy",)
    printed = in_process("train", *keys, cwd=tmp_path).stdout
    assert "validation loss" in printed
    assert "The policy is ready, but its monitor is not" in printed
    assert "resume=true" in in_process("train", *keys, cwd=tmp_path, status=2).stderr
    keys = ("eval", "policy.path=model", "monitor=latent", "episodes=1", "max_ticks=10", "out=run")
    assert "at least 9" in in_process(*keys, cwd=tmp_path, status=2).stderr
    in_process(*keys, "monitor.false_alarm_rate=0.5", cwd=tmp_path)
    assert (
        results(tmp_path / "run")["setup"]["fingerprint"]
        == checkpoint.load(tmp_path / "model").spec.fingerprint
    )

    further = [
        "train",
        f"dataset=[{collected}, {tmp_path}/run]",
        f"checkpoint={tmp_path}/model",
        *TINY[:2],
    ]
    assert main([*further, "history=[-4,0]"]) == 2
    assert main([*further, "fit=policy", "tune_encoder=true", f"out={tmp_path}/further"]) == 0
    assert "using 0 of 1 episodes" in capsys.readouterr().out
    assert main(["train", f"dataset=[{collected},{collected}/dataset]", f"out={tmp_path}/x"]) == 2
    assert main(["train", f"dataset={tmp_path}/run", f"out={tmp_path}/x"]) == 2
    complaints = capsys.readouterr().err
    assert "named twice" in complaints and "2 or more" in complaints and not (tmp_path / "x").exists()
    before, after = (checkpoint.load(tmp_path / name) for name in ("model", "further"))
    assert not torch.equal(next(before.encoder.parameters()), next(after.encoder.parameters()))
    assert torch.equal(before.rows.spread, after.rows.spread)

    card = json.loads((tmp_path / "model/policy.json").read_text())
    (tmp_path / "model/policy.json").write_text(json.dumps({**card, "format": 99}))
    with pytest.raises(ConfigError, match="Upgrade"):
        checkpoint.load(tmp_path / "model")


@pytest.mark.slow
def test_learning_from_failures_alone_or_weighting_nothing_gets_a_warning(tmp_path, capsys):
    assert main(["eval", *toy_keys(tmp_path), "episodes=2", "max_ticks=4", f"out={tmp_path}/run"]) == 0
    keys = (f"dataset={tmp_path}/run", "fit=policy", "intervention_weight=2", *TINY)
    assert main(["train", *keys, f"out={tmp_path}/run", "resume=true"]) == 2  # It is no finished training.
    assert main(["train", *keys, f"out={tmp_path}/model"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "no episode is marked as a success" in printed and "intervention_weight does nothing" in printed


@pytest.mark.slow
def test_a_policy_learns_from_the_state_alone(tmp_path, capsys):
    car = ["backend=gym", "backend.id=MountainCarContinuous-v0", "backend.action_kind=joint_delta"]
    car += ["backend.success=terminated", "latency_ms=0"]
    expert = ["policy=python", f"policy.target={EXAMPLES}/gym_policy.py:rock"]
    assert main(["eval", *car, *expert, "episodes=6", "record=true", f"out={tmp_path}/demos"]) == 0
    train = ["train", f"dataset={tmp_path}/demos", "steps.flow=150", "threads=1"]
    assert main([*train, "chunk_rows=8", f"out={tmp_path}/model"]) == 0
    assert "It has no monitor" in " ".join(capsys.readouterr().out.split())
    assert main(["eval", *car, f"policy.path={tmp_path}/model", "episodes=2", f"out={tmp_path}/run"]) == 0
    assert results(tmp_path / "run")["summary"]["successes"] == 2
    for keys in (["fit=monitor"], ["encoder=small"]):
        assert main([*train, *keys, f"out={tmp_path}/x"]) == 2
        assert f"{keys[0]} needs images" in capsys.readouterr().err


@pytest.mark.slow
def test_cameras_can_be_left_out(collected, tmp_path):
    keys = [f"dataset={collected}", "cameras=[]", "history=[-2,0]", *TINY]
    assert main(["train", *keys, f"out={tmp_path}/model"]) == 0
    assert not checkpoint.load(tmp_path / "model").spec.cameras
    keys = [f"policy.path={tmp_path}/model", "strategy=stream", "episodes=1", "max_ticks=10"]
    assert main(["eval", *keys, f"out={tmp_path}/run"]) == 0


@pytest.mark.slow
def test_a_foreign_dataset_takes_an_action_kind_and_gets_advice_on_its_state(tmp_path, capsys):
    sources = ",".join(str(write_foreign(tmp_path / name)) for name in "ab")
    keys = [f"dataset=[{sources}]", "action_kind=joint_delta", "fit=policy", *TINY]
    assert main(["train", *keys, f"out={tmp_path}/model"]) == 0
    assert "columns.state=[state,observation.tactile]" in "".join(capsys.readouterr().out.split())
    assert checkpoint.load(tmp_path / "model").spec.action_kind is ActionKind.JOINT_DELTA


@pytest.mark.slow
def test_sensors_and_a_velocity_base_are_no_obstacle(tmp_path, capsys):
    assert main(["eval", *ROVER, "episodes=2", "max_ticks=12", "record=true", f"out={tmp_path}/run"]) == 0
    assert main(["train", f"dataset={tmp_path}/run", "fit=policy", *TINY, f"out={tmp_path}/model"]) == 0
    assert "do not read the sensors eye, wrist/force, pad" in " ".join(capsys.readouterr().out.split())
    spec = checkpoint.load(tmp_path / "model").spec
    assert not spec.sensors and spec.increment_mask.tolist() == [True, False, False]
    keys = [ROVER[0], f"policy.path={tmp_path}/model", "episodes=1", "max_ticks=4"]
    assert main(["eval", *keys, f"out={tmp_path}/again"]) == 0


def test_only_positions_are_offsets_from_the_state():
    channels = (Channel("base", action_kind=ActionKind.JOINT_VELOCITY), Channel("arm"))
    spec = PolicySpec(name="mobile", rate_hz=30, state=channels, action=channels, chunk_rows=2)
    assert state_to_action(spec).tolist() == [[0, 0], [0, 1]]


def test_actions_planned_before_a_disturbance_are_not_imitated():
    table = {
        "action": np.zeros(10),
        "trace.disturbed": np.arange(10) == 2,
        "trace.observation_age": np.array([0, 1, 2, 3, 0, 1, 2, 3, -1, 1]),
        "trace.stalled": np.arange(10) == 8,
    }
    assert calm_since(table).tolist() == [0, 0, 2, 2, 2, 2, 2, 2, 2, 2]
    assert good_until(table).tolist() == [2, 2, 2, 3, 8, 8, 8, 8, 8, 10]
    assert good_until({"action": np.zeros(3)}).tolist() == [3, 3, 3]


def fit_line(folder, interrupt_at=None):
    torch.manual_seed(0)
    model, points, calls = torch.nn.Linear(1, 1), torch.linspace(-1, 1, 50)[:, None], []

    def loss(indices, rng):
        calls.append(None)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return (model(points[indices]) - 3 * points[indices]).square().mean()

    run = TrainingRun(folder, torch.device("cpu"), 0, Progress(disable=True))
    run.fit(Stage("line", 80, 8, 0.2, 0.0), model, loss, np.arange(40), np.arange(40, 50))
    return model.weight.item(), len(calls)


def test_a_resumed_stage_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("policyloop.policies.training.fit._SAVE_EVERY_S", -1)
    weight, calls = fit_line(tmp_path / "whole")
    assert weight == pytest.approx(3, abs=0.3)
    with pytest.raises(KeyboardInterrupt):
        fit_line(tmp_path / "parts", interrupt_at=31)
    assert fit_line(tmp_path / "parts") == (weight, calls - 30)


def test_what_led_to_a_takeover_is_not_imitated_and_plain_teleoperation_is_no_correction():
    table = {"action": np.zeros(7), "intervention": np.array([0, 0, 1, 1, 0, 1, 0], bool)}
    assert good_until(table).tolist() == [0, 1, 4, 4, 4, 7, 7]
    assert corrections(table).tolist() == table["intervention"].tolist()
    assert not corrections({"action": np.zeros(3), "intervention": np.ones(3, bool)}).any()


def test_training_and_deployment_make_the_same_pixels_of_a_frame(tmp_path):
    write_dataset(tmp_path / "demos", (0, 2))
    dataset = Dataset(tmp_path / "demos")
    cameras = choose_cameras(dataset.spec, None, 32)
    keys = settings(compose("train", [f"dataset={dataset.root}"]), Settings)
    corpus = load_corpus(good_episodes([dataset]), cameras, keys, tmp_path / "cache", Progress(disable=True))
    model = PolicySpec.for_robot(dataset.spec, name="model", chunk_rows=1, cameras=cameras)
    frames = {camera.name: next(iter(dataset.frames(0, camera.name))) for camera in cameras}
    sent = Binding(dataset.spec, model).images(Observation(np.zeros(3), frames, 0))
    assert np.array_equal(corpus.images[0], list(sent.values()))


def test_a_dense_monitor_is_fitted_to_any_cameras_and_resumes_to_the_same_weights(tmp_path, monkeypatch):
    cameras = (("front", 96, 96), ("wrist", 48, 64), ("wide", 36, 128))
    root = write_dataset(tmp_path / "data", range(5), make_spec(cameras))
    keys = ["train", f"dataset={root}", "fit=monitor", "mask={wide: [0, 0, 0.25, 1]}", *TINY]
    assert "has 3 good episodes" in " ".join(in_process(*keys, "out=whole", cwd=tmp_path).stdout.split())
    with monkeypatch.context() as patch:
        patch.setattr(fit, "_SAVE_EVERY_S", 0)
        patch.setattr(fit, "_schedule", _interrupted_at_step_2(fit._schedule))
        in_process(*keys, "out=parts", cwd=tmp_path, status=130)
    in_process(*keys, "out=parts", "resume=true", cwd=tmp_path)
    for name in ("monitor.json", "monitor_dense.onnx"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()

    monitor = load_monitor(tmp_path / "whole")
    monitor.attach(make_spec(cameras))
    steps = [make_step(0, tick, make_spec(cameras)) for tick in range(2)]
    _, found = (monitor.check(Scene(s.tick, s.observation, s.sent, np.zeros((0, 3)))) for s in steps)
    assert [np.isnan(cells).mean() for cells in found.surprise.values()] == [0, 0, 0.25]


def _interrupted_at_step_2(schedule):
    def interrupted(step, steps):
        if step == 2:
            raise KeyboardInterrupt
        return schedule(step, steps)

    return interrupted


def test_augmentation_varies_light_colour_and_framing_but_keeps_hues():
    image = np.full((96, 96, 3), 160, np.uint8)
    image[42:54, 42:54] = (200, 30, 30)
    shown = augment(np.array([image] * 200), np.random.default_rng(0)).astype(float)
    table = np.median(shown, (1, 2))
    assert table.mean(1).min() < 0.7 * 160 < 1.2 * 160 < table.mean(1).max()
    assert 0.05 < np.log(table[:, 0] / table[:, 2]).std() < 0.15
    is_red = (shown[..., 0] > 2 * shown[..., 1:].max(-1))[:, 30:66, 30:66]
    assert is_red.sum((1, 2)).min() > 80
    assert 0.5 < np.std([np.nonzero(each)[1].mean() for each in is_red]) < 2


def test_the_curves_are_stored_once_each_and_reach_the_trackers(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for key in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{key}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    root = write_dataset(tmp_path / "data", range(5))
    keys = [f"dataset={root}", "cameras=[]", "steps.flow=60", "trackers=[tensorboard,wandb]", "out=model"]
    policyloop("train", *keys, cwd=tmp_path)
    with (tmp_path / "model/curves.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["stage"], row["step"]) for row in rows] == [("flow", "25"), ("flow", "50"), ("flow", "60")]
    losses = [float(row["training_loss"]) for row in rows]
    assert losses[0] > losses[-1] and (tmp_path / "model/curves.png").read_bytes().startswith(b"\x89PNG")
    card = json.loads((tmp_path / "model/policy.json").read_text())
    assert float(rows[-1]["validation_loss"]) == pytest.approx(card["training"]["validation_loss"], rel=0.3)
    board = EventAccumulator(str(tmp_path / "model/tensorboard")).Reload()
    assert [event.value for event in board.Scalars("flow/training_loss")] == pytest.approx(losses)
    [sent] = tmp_path.glob("model/wandb/offline-run-*/*.wandb")
    assert all(repr(loss).encode() in sent.read_bytes() for loss in losses)

    with Curves(tmp_path / "model") as curves:  # As a run does that is resumed from step 25.
        curves.add(Point("flow", 50, 0.5, None, 0.1))
        curves.save()
    assert (tmp_path / "model/curves.csv").read_text().splitlines()[2:] == ["flow,50,0.5,,0.1"]
