"""The full circle: record with policyloop, train with LeRobot, serve with policyloop."""

import json
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tests.interop import tiny_lerobot as tiny  # First, since it takes the Hub's library offline.

# isort: split
import huggingface_hub
import msgspec
import safetensors.torch
import torch
from lerobot.configs import RTCAttentionSchedule
from lerobot.policies import make_policy_config
from lerobot.policies.rtc import RTCConfig
from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix

from policyloop import Dataset, run_episode
from policyloop.policies.lerobot_adapter.policy import LeRobotPolicy
from policyloop.robot.control.binding import Binding
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Frame, Request
from policyloop.robot.spec import ActionKind, names
from policyloop.robot.transport.client import PolicyClient
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace
from tests.commands import policyloop, results, served

RTC = {"mask": "exp", "jacobian": "identity", "max_weight": 4.0}
# A policy that has had three steps of training starts far from the pose, and the machine may be busy.
LOOP = ("episodes=1", "max_ticks=24", "safety.max_first_step=10", "link.request_timeout_s=120")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("lerobot")


@pytest.fixture(scope="module")
def recorded(home):
    policyloop("collect", "episodes=2", "disturbance=none", f"out={home / 'recorded'}")
    return Dataset(home / "recorded")


@pytest.fixture(scope="module")
def act(home, recorded):
    return tiny.train(tiny.ACT, recorded.root, home / "act")


@pytest.fixture(scope="module")
def diffusion(home, recorded):
    return tiny.train(tiny.DIFFUSION, recorded.root, home / "diffusion")


@pytest.fixture(scope="module")
def smolvla(home, recorded):
    config = make_policy_config(
        "smolvla",
        vlm_model_name=tiny.save_backbone(home / "backbone"),
        load_vlm_weights=True,  # As the published base model has it, which makes the weights bfloat16.
        resize_imgs_with_padding=(32, 32),
        chunk_size=16,
        n_action_steps=16,
        device="cpu",
    )
    return tiny.save_untrained(config, recorded.root, home / "smolvla")


@pytest.fixture
def copied(act, tmp_path):
    return Path(shutil.copytree(weights_of(act), tmp_path / "copied"))


def weights_of(run):
    return run / "checkpoints/last/pretrained_model"


def request_at(dataset, tick, history=(0,)):
    states = dataset.columns(0)["observation.state"].astype(np.float32)
    videos = {name: list(dataset.frames(0, name)) for name in names(dataset.spec.cameras)}
    ticks = [max(0, tick + offset) for offset in history]
    frames = tuple(Frame(t, states[t], {name: video[t] for name, video in videos.items()}) for t in ticks)
    return Request(tick=tick, state=states[tick], history=frames, seed=7, instruction="pick up the cube")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def step_named(pipeline, name):
    return next(step for step in pipeline["steps"] if step["registry_name"] == name)


def their_rtc(folder):
    schedule = RTCAttentionSchedule.EXP
    return tiny.Reference(
        folder, rtc_config=RTCConfig(prefix_attention_schedule=schedule, max_guidance_weight=4.0)
    )


@pytest.mark.parametrize(("kind", "history", "rows"), [("act", (0,), 12), ("diffusion", (-2, -1, 0), 8)])
def test_a_trained_policy_is_served_and_gives_lerobots_chunks(
    request, recorded, tmp_path, kind, history, rows
):
    run = request.getfixturevalue(kind)
    reference = tiny.Reference(weights_of(run))
    with served("policy=lerobot", f"policy.path={run}") as (_, address):
        with PolicyClient(address) as client:
            client.meet(recorded.spec)
            assert (client.spec.history, client.spec.chunk_rows, client.spec.methods) == (history, rows, ())
            asked = [request_at(recorded, tick, history) for tick in (30, 10)]
            chunks = [client.warm_up(each).chunk for each in asked]
        policyloop("eval", "policy=remote", f"policy.address={address}", *LOOP, f"out={tmp_path / 'run'}")
    for each, chunk in zip(asked, chunks, strict=True):
        np.testing.assert_allclose(chunk, reference.chunk(each), atol=1e-5)
    assert np.abs(chunks[0] - chunks[1]).max() > 1e-3
    [episode] = results(tmp_path / "run")["episodes"]
    assert (episode["ticks"], episode["stop_reason"]) == (24, "timeout")
    assert episode["policy_calls"] >= 24 / rows
    assert np.ptp(Dataset(tmp_path / "run").columns(0)["observation.state"], axis=0).max() > 0.05


def test_diffusion_gets_consecutive_frames_though_plans_are_far_apart(diffusion):
    seen = []

    class Watched(LeRobotPolicy):
        def plan(self, request):
            seen.append([frame.tick for frame in request.history])
            super().plan(request)
            return np.tile(request.state, (8, 1))

    with SimBackend(PickPlace()) as backend:
        run_episode(backend, Watched(str(diffusion)), strategy="sync", horizon=8, max_ticks=20)
    assert seen[-3:] == [[0, 0, 0], [6, 7, 8], [14, 15, 16]]


def test_rtc_is_lerobots_own_and_plays_in_closed_loop(smolvla, recorded, tmp_path):
    reference = their_rtc(smolvla)
    first, later = request_at(recorded, 20), request_at(recorded, 26)
    with served("policy=lerobot", f"policy.path={smolvla}") as (_, address):
        with PolicyClient(address) as client:
            client.meet(recorded.spec)
            left = client.warm_up(first).chunk[6:]
            guided = client.warm_up(replace(later, method="rtc", committed=left, delay=3, options=RTC)).chunk
            plain = client.warm_up(later).chunk
            reworded = client.warm_up(replace(later, instruction="wave")).chunk
        remote = ("policy=remote", f"policy.address={address}", "strategy=rtc", "latency_ms=100")
        policyloop("eval", *remote, *LOOP, f"out={tmp_path / 'run'}")
    guidance = {"prev_chunk_left_over": reference.raw_chunk(first)[0, 6:], "inference_delay": 3}
    np.testing.assert_allclose(guided, reference.chunk(later, **guidance, execution_horizon=10), atol=1e-3)
    np.testing.assert_allclose(plain, reference.chunk(later), atol=1e-5)
    assert np.abs(guided - left[:1])[0].max() < np.abs(plain - left[:1])[0].max() / 3
    assert not np.array_equal(plain, reworded)
    [episode] = results(tmp_path / "run")["episodes"]
    assert (episode["ticks"], episode["stalled_ticks"]) == (24, 0)
    assert episode["policy_calls"] > 1


def test_a_fine_tuned_vla_reads_the_cameras_of_its_own_dataset(smolvla, recorded, tmp_path):
    """The usual case: the base model has three cameras, and the dataset's two were renamed to fit."""
    base, prefix = Path(shutil.copytree(smolvla, tmp_path / "base")), "observation.images."
    inputs = {f"{prefix}camera{n}": {"type": "VISUAL", "shape": [3, 256, 256]} for n in (1, 2, 3)}
    inputs["observation.state"] = {"type": "STATE", "shape": [6]}
    edit(base / "config.json", lambda config: config.update(input_features=inputs))
    renames = json.dumps({f"{prefix}wrist": f"{prefix}camera1", f"{prefix}front": f"{prefix}camera2"})
    run = tiny.train({"path": base}, recorded.root, tmp_path / "tuned", f"--rename_map={renames}")
    ours, asked = LeRobotPolicy(str(run)).adapted_to(recorded.spec), request_at(recorded, 20)
    assert names(ours.spec.cameras) == ["wrist", "front"]
    np.testing.assert_allclose(ours.plan(asked), tiny.Reference(weights_of(run)).chunk(asked), atol=1e-5)
    assert names(LeRobotPolicy(str(run), cameras=["front"]).declare(recorded.spec).cameras) == ["front"]


@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_rtc_anchors_relative_actions_as_lerobot_does(recorded, tmp_path, monkeypatch, kind):
    tiny.shrink_pi(monkeypatch, import_module(f"lerobot.policies.{kind}.modeling_{kind}"), tmp_path)
    sizes = {"chunk_size": 16, "n_action_steps": 16, "image_resolution": (28, 28)}
    config = make_policy_config(kind, use_relative_actions=True, device="cpu", **sizes)
    folder = tiny.save_untrained(config, recorded.root, tmp_path / kind)
    ours, reference = LeRobotPolicy(str(folder)).adapted_to(recorded.spec), their_rtc(folder)
    first, later = request_at(recorded, 20), request_at(recorded, 26)
    left, plain = ours.plan(first)[6:], ours.plan(later)
    guided = ours.plan(replace(later, method="rtc", committed=left, delay=3, options=RTC))

    np.testing.assert_allclose(plain, reference.chunk(later), atol=1e-5)
    steps = {step._registry_name: step for step in reference.before.steps}
    relative, normaliser = steps["relative_actions_processor"], steps["normalizer_processor"]
    prefix = reanchor_relative_rtc_prefix(
        torch.tensor(left), relative.get_cached_state(), relative, normaliser, "cpu"
    )
    theirs = reference.chunk(later, prev_chunk_left_over=prefix, inference_delay=3, execution_horizon=10)
    np.testing.assert_allclose(guided, theirs, atol=1e-5)
    assert np.abs(guided - plain).max() > 0.01


def test_a_client_without_lerobot_starts_it_with_policy_python(act, tmp_path, monkeypatch):
    (tmp_path / "client.py").write_text(
        "import runpy, sys\n"
        "sys.modules['lerobot'] = sys.modules['torch'] = None\n"
        "runpy.run_module('policyloop.robot.cli', run_name='__main__')\n"
    )
    monkeypatch.setattr("tests.commands.COMMAND", [sys.executable, "-P", str(tmp_path / "client.py")])
    local = ("policy=lerobot", f"policy.path={act}", f"policy.python={sys.prefix}")
    policyloop("eval", *local, *LOOP, "link.warm_up_timeout_s=600", f"out={tmp_path / 'run'}")
    assert results(tmp_path / "run")["episodes"][0]["ticks"] == 24


def test_a_hub_id_is_read_from_the_hubs_cache(copied, recorded, tmp_path, monkeypatch):
    expected = LeRobotPolicy(str(copied)).declare(recorded.spec)
    repository, commit = tmp_path / "hub/models--someone--act", "a" * 40
    for folder in (repository / "refs", repository / "snapshots" / commit):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for file in copied.iterdir():
        (repository / "snapshots" / commit / file.name).symlink_to(file)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for path in ("someone/act", "hf://someone/act"):
        assert LeRobotPolicy(path).declare(recorded.spec) == expected
    with pytest.raises(ConfigError, match="Hub did not give it"):
        LeRobotPolicy("someone/absent")


def test_a_robot_that_does_not_fit_is_refused(act, recorded):
    policy, robot = LeRobotPolicy(str(act)), recorded.spec
    for change, message in [
        ({"cameras": robot.cameras[:1]}, "mapping.cameras.wrist=YOURS"),
        ({"rate_hz": robot.rate_hz * 2}, f"made for {robot.rate_hz:g} Hz"),
        ({"action_kind": ActionKind.JOINT_DELTA}, "the robot takes joint_delta"),
    ]:
        other = msgspec.structs.replace(robot, **change)
        with pytest.raises(ConfigError, match=message):
            Binding(other, policy.declare(other))


def test_a_dataset_of_lerobots_gives_the_order_and_the_rate(copied, recorded, tmp_path):
    (tmp_path / "theirs/meta").mkdir(parents=True)
    shutil.copy(recorded.root / "meta/info.json", tmp_path / "theirs/meta")
    edit(copied / "train_config.json", lambda config: config["dataset"].update(root=str(tmp_path / "theirs")))
    robot = msgspec.structs.replace(recorded.spec, action=recorded.spec.action[::-1], rate_hz=7)
    spec = LeRobotPolicy(str(copied)).declare(robot)
    assert (spec.action, spec.rate_hz) == (recorded.spec.action, recorded.spec.rate_hz)


def test_without_its_dataset_it_takes_the_robot_as_shown(copied, recorded, caplog):
    edit(copied / "train_config.json", lambda config: config["dataset"].update(root="/nowhere"))
    policy = LeRobotPolicy(str(copied))
    robot = msgspec.structs.replace(recorded.spec, action=recorded.spec.action[::-1])
    assert policy.declare(robot).action == robot.action
    assert "`rate_hz`" in caplog.text
    with pytest.raises(ConfigError, match="a state of 6 numbers"):
        policy.declare(msgspec.structs.replace(robot, state=robot.state[:5]))


@pytest.mark.parametrize(
    ("files", "key", "message"),
    [
        ("policy_preprocessor*.safetensors", "observation.state.std", "'std' for 'observation.state'"),
        ("policy_preprocessor*.safetensors", "observation.images.wrist.mean", "'mean' for 'observation.im"),
        ("policy_postprocessor*.safetensors", "action.mean", "'mean' for 'action'"),
        ("model.safetensors", "model.action_head.bias", "action_head.bias"),
    ],
)
def test_a_missing_statistic_or_weight_is_an_error(copied, files, key, message):
    [file] = copied.glob(files)
    tensors = {name: each.clone() for name, each in safetensors.torch.load_file(file).items() if name != key}
    safetensors.torch.save_file(tensors, file)
    with pytest.raises(ConfigError, match=message):
        LeRobotPolicy(str(copied))


def test_a_step_cannot_name_a_class_to_call(copied, tmp_path):
    step = {"class": "os.mkdir", "config": {"path": str(tmp_path / "ran")}}
    edit(copied / "policy_preprocessor.json", lambda pipeline: pipeline["steps"].insert(0, step))
    with pytest.raises(ConfigError, match="could run code"):
        LeRobotPolicy(str(copied))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("through", ["tokenizer", "backbone"])
def test_code_that_comes_with_a_backbone_is_not_run_even_on_a_yes(smolvla, tmp_path, monkeypatch, through):
    folder, custom = Path(shutil.copytree(smolvla, tmp_path / "copied")), tmp_path / "custom"
    custom.mkdir()
    (custom / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoTokenizer": ["own.Words", None]}
    (custom / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (custom / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "Words", "auto_map": classes})
    )
    if through == "backbone":
        edit(folder / "config.json", lambda config: config.update(vlm_model_name=str(custom)))
    elif (folder / "tokenizer").exists():  # LeRobot 0.7 bundles it.
        shutil.copytree(custom, folder / "tokenizer", dirs_exist_ok=True)
    else:
        edit(
            folder / "policy_preprocessor.json",
            lambda steps: step_named(steps, "tokenizer_processor")["config"].update(
                tokenizer_name=str(custom)
            ),
        )
    monkeypatch.setattr("builtins.input", lambda _question: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(ConfigError, match="custom code"):
        LeRobotPolicy(str(folder))
    assert not (tmp_path / "ran").exists()


def test_a_kernel_that_a_backbone_names_is_not_fetched(smolvla, home, tmp_path):
    folder = Path(shutil.copytree(smolvla, tmp_path / "copied"))
    backbone = Path(shutil.copytree(home / "backbone", tmp_path / "backbone"))
    edit(backbone / "config.json", lambda config: config.update(attn_implementation="kernels-community/any"))
    edit(folder / "config.json", lambda config: config.update(vlm_model_name=str(backbone)))
    with pytest.raises(ConfigError, match="asks for the kernel 'kernels-community/any'"):
        LeRobotPolicy(str(folder))
