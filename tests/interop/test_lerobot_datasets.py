"""Real LeRobot reads what the recorder writes, and the reader reads what LeRobot writes."""

import json
import os
import random
import subprocess
import sys

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}

import datasets
import numpy as np
import pytest
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from policyloop import Channel
from policyloop.robot.cli.main import main
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.writer import Writer
from tests.interop.tiny_lerobot import NO_TRACKING
from tests.robot.data import recordings, test_durable
from tests.robot.data.recordings import SPEC, assert_same_image, make_spec, record_dataset, write_dataset

FRONT = "observation.images.front"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def load(root):
    return LeRobotDataset("local/recorded", root=root, video_backend="pyav")


def check_with_lerobot(root, spec=SPEC, seeds=None):
    """Compare every frame that LeRobot returns with what was recorded, and count the episodes."""
    dataset = load(root)
    episodes = list(enumerate(seeds or range(dataset.num_episodes)))
    expected = [(episode, seed, step) for episode, seed in episodes for step in recordings.steps(seed, spec)]
    assert len(dataset) == len(expected)
    for index, (episode, seed, step) in enumerate(expected):
        item = dataset[index]
        assert item["task"] == recordings.instruction(seed)
        assert (item["index"], item["episode_index"], item["frame_index"]) == (index, episode, step.tick)
        assert np.array_equal(item["action"].reshape(-1), np.float32(step.sent))
        assert np.array_equal(item["observation.state"].reshape(-1), np.float32(step.observation.state))
        assert item["trace.capture_ns"].item() == step.observation.capture_ns
        assert (item["next.success"], item["trace.alarm"]) == (step.success, step.alarm)
        for name, image in step.observation.images.items():
            pixels = item[f"observation.images.{name}"].permute(1, 2, 0) * 255
            assert_same_image(pixels.round().numpy(), image)
    for key in ("action", "observation.state", *dataset.meta.camera_keys):
        assert np.isfinite(dataset.meta.stats[key]["std"]).all()
    return len(episodes)


@pytest.mark.parametrize(
    "spec",
    [SPEC, make_spec(cameras=[("odd", 33, 47)], rate_hz=7), make_spec(cameras=(), action=(Channel("x"),))],
    ids=["two cameras", "odd size", "no cameras"],
)
def test_lerobot_agrees_with_what_was_recorded(tmp_path, spec):
    root = record_dataset(tmp_path / "dataset", 2, spec)
    record_dataset(root, 2, spec, resume=True)
    assert check_with_lerobot(root, spec) == 4


@pytest.mark.parametrize("ending", ["commit", "discard"])
def test_lerobot_reads_a_growing_episode_at_every_instant(tmp_path, ending):
    lengths, spec = set(), test_durable.SPEC
    root = write_dataset(tmp_path / "live", [0], spec)
    for copy in test_durable.instants(root, Writer(root, spec), ending):
        dataset = load(copy)
        lengths.add(length := len(dataset) - recordings.length(0))
        for tick in range(length):
            item, step = dataset[recordings.length(0) + tick], recordings.make_step(1, tick, spec)
            assert (item["task"], item["episode_index"], item["frame_index"]) == ("long", 1, tick)
            assert np.array_equal(item["action"], np.float32(step.sent))
            pixels = item[FRONT].permute(1, 2, 0) * 255
            assert_same_image(pixels.round().numpy(), step.observation.images["front"])
    assert lengths == ({0, 4, 16, 17} if ending == "commit" else {0, 4, 16})


def test_lerobot_reads_large_frames(tmp_path):
    spec = make_spec(cameras=[("top", 480, 640)])
    dataset = load(record_dataset(tmp_path / "dataset", 1, spec))
    for step in recordings.steps(0, spec):
        pixels = dataset[step.tick]["observation.images.top"].permute(1, 2, 0).numpy() * 255
        assert np.abs(pixels - step.observation.images["top"]).mean() < 2
        assert pixels[8, 4 + 3 * step.tick, 0] > 200


def test_lerobot_trains_on_it(tmp_path):
    root = record_dataset(tmp_path / "dataset", 3, make_spec(cameras=[("front", 96, 96), ("wrist", 96, 96)]))
    tiny_act = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    tiny_act |= {"chunk_size": 4, "n_action_steps": 4, "dim_model": 32, "dim_feedforward": 32, "n_heads": 2}
    tiny_act |= {"n_encoder_layers": 1, "n_vae_encoder_layers": 1}
    command = [sys.executable, "-P", "-m", "lerobot.scripts.lerobot_train"]
    command += [f"--policy.{key}={value}" for key, value in tiny_act.items()]
    command += ["--dataset.repo_id=local/recorded", f"--dataset.root={root}", "--dataset.video_backend=pyav"]
    command += ["--steps=3", "--batch_size=2", "--num_workers=0", "--log_freq=1", NO_TRACKING]
    command += [f"--output_dir={tmp_path / 'trained'}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    log = done.stdout + done.stderr
    assert done.returncode == 0, log
    losses = [float(word.removeprefix("loss:")) for word in log.split() if word.startswith("loss:")]
    assert len(losses) == 3
    assert np.isfinite(losses).all()


def test_lerobot_loads_it_at_every_instant_of_a_commit(tmp_path):
    def has_episodes(root):
        info = root / "meta/info.json"
        return info.exists() and json.loads(info.read_bytes())["total_episodes"] > 0

    instants = filter(has_episodes, recordings.every_instant(tmp_path, episodes=3))
    assert {check_with_lerobot(root) for root in instants} == {1, 2, 3}


@pytest.mark.parametrize("victims", ["parent", "writer", "both"])
def test_lerobot_loads_every_finished_episode_after_kill_9(tmp_path, victims):
    moments = random.Random(victims)
    for _ in range(6):
        promised = recordings.record_and_kill(tmp_path / "dataset", victims, moments.uniform(0, 0.1))
        assert promised <= check_with_lerobot(tmp_path / "dataset") <= promised + 1


def test_lerobot_merges_it_and_deletes_from_it(tmp_path):
    sources = [load(record_dataset(tmp_path / name, 2)) for name in ("first", "second")]
    merge_datasets(sources, "local/merged", tmp_path / "merged")
    merged = Dataset(tmp_path / "merged")
    assert [episode.length for episode in merged.episodes] == [11, 12, 11, 12]
    for step, frame in zip(recordings.steps(1), merged.frames(3, "front"), strict=True):
        assert_same_image(frame, step.observation.images["front"])
    shorter = delete_episodes(sources[0], [0], tmp_path / "shorter", "local/shorter")
    actions = np.array([step.sent for step in recordings.steps(1)])
    assert shorter.meta.stats["action"]["mean"] == pytest.approx(actions.mean(axis=0), abs=1e-5)


def dataset_command(*arguments):
    assert main(["dataset", *map(str, arguments)]) == 0


def convert_to_v30(root):
    """LeRobot's converter works in place, and uploads the result unless told not to."""
    command = [sys.executable, "-P", "-m", "lerobot.scripts.convert_dataset_v21_to_v30"]
    command += ["--repo-id=local/exported", f"--root={root}", "--push-to-hub=false"]
    done = subprocess.run(command, cwd=root.parent, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((root / "meta/info.json").read_bytes())["codebase_version"] == "v3.0"


def test_lerobot_loads_filtered_merged_and_exported_datasets(tmp_path):
    first, second = write_dataset(tmp_path / "first", range(5)), write_dataset(tmp_path / "second", [7, 1])
    filtered, merged, exported = (tmp_path / name for name in ("filtered", "merged", "exported"))
    dataset_command("filter", first, "outcome=success", "skip=0", f"out={filtered}")
    assert check_with_lerobot(filtered, seeds=[2, 4]) == 2

    seeds = [2, 4, 7, 1]
    dataset_command("merge", filtered, second, f"out={merged}")
    assert check_with_lerobot(merged, seeds=seeds) == 4
    actions = [step.sent for seed in seeds for step in recordings.steps(seed)]
    assert load(merged).meta.stats["action"]["q01"] == pytest.approx(np.quantile(actions, 0.01, 0), abs=1e-5)
    assert delete_episodes(load(merged), [1], tmp_path / "shorter", "local/shorter").num_episodes == 3

    dataset_command("export", merged, f"out={exported}")
    convert_to_v30(exported)
    assert check_with_lerobot(exported, seeds=seeds) == 4
    assert load(exported).meta.stats["action"]["std"] == pytest.approx(np.std(actions, axis=0), abs=1e-5)
    assert [episode.result["seed"] for episode in Dataset(exported).episodes] == seeds
    dataset_command("check", exported)


@pytest.fixture(params=["video", "image"])
def lerobot_dataset(tmp_path, request):
    """Three episodes that LeRobot wrote into the same files, as AV1 or as images."""
    key, camera, dtype = FRONT, SPEC.cameras[0], request.param
    features = {
        "action": {"dtype": "float32", "shape": (2,), "names": ["pan.pos", "lift.pos"]},
        key: {"dtype": dtype, "shape": (96, 96, 3), "names": ["height", "width", "channels"]},
    }
    root = tmp_path / "theirs"
    writer = LeRobotDataset.create("local/theirs", 30, features, root=root, use_videos=dtype == "video")
    for episode in range(3):
        for tick in range(recordings.length(episode)):
            image = recordings.image(camera, episode, tick)
            writer.add_frame({"action": np.float32([episode, tick]), key: image, "task": f"task {episode}"})
        writer.save_episode()
    writer.finalize()
    return root


def test_copies_of_lerobots_own_datasets_keep_every_pixel(lerobot_dataset, tmp_path):
    filtered, merged, exported = (tmp_path / name for name in ("filtered", "merged", "exported"))
    dataset_command("check", lerobot_dataset)
    dataset_command("filter", lerobot_dataset, "episodes=[1-2]", f"out={filtered}")
    dataset_command("merge", filtered, lerobot_dataset, f"out={merged}")
    dataset_command("export", merged, f"out={exported}")
    convert_to_v30(exported)
    source, later = load(lerobot_dataset), list(range(11, 36))
    for root, rows in [(filtered, later), (merged, [*later, *range(36)]), (exported, [*later, *range(36)])]:
        copy = load(root)
        assert len(copy) == len(rows)
        for index, row in enumerate(rows):
            found, expected = copy[index], source[row]
            assert (found["index"], found["task"]) == (index, expected["task"])
            assert all(found[key].equal(expected[key]) for key in ("action", "timestamp", FRONT))
        dataset_command("check", root)


def test_the_reader_agrees_with_lerobot_on_its_own_datasets(lerobot_dataset):
    theirs, ours = load(lerobot_dataset), Dataset(lerobot_dataset)
    assert [channel.name for channel in ours.spec.action] == ["pan", "lift"]
    assert sum(episode.length for episode in ours.episodes) == len(theirs) == 36
    for episode in ours.episodes:
        columns = ours.columns(episode.index)
        frames = ours.frames(episode.index, "front")
        for index, action, frame in zip(columns["index"].tolist(), columns["action"], frames, strict=True):
            item = theirs[index]
            assert (item["task"], item["action"].tolist()) == (episode.instruction, action.tolist())
            assert np.abs(item[FRONT].permute(1, 2, 0).numpy() * 255 - frame).max() < 1
