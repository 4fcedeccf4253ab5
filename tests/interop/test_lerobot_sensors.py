"""Real LeRobot loads recorded depth, other sensors, rewards, extras and each frame's own task."""

import json
import os

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import datasets
import numpy as np
import pytest
from lerobot.datasets.dataset_tools import merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

import policyloop as pl
from policyloop.robot.data.writer import Writer, claim
from tests.frankas import franka_backend, franka_deltas, franka_scene
from tests.robot.data import sensing
from tests.robot.data.sensing import DEPTH, SPEC, TICKS, TOP


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def load(root):
    return LeRobotDataset("local/recorded", root=root, video_backend="pyav")


def assert_agrees(dataset, episodes, last_length=TICKS):
    frames = [(episode, tick) for episode in episodes for tick in range(TICKS)]
    frames = frames[: len(frames) - TICKS + last_length]
    assert len(dataset) == len(frames)
    for index, (episode, tick) in enumerate(frames):
        item, readings = dataset[index], sensing.readings(episode, tick)
        assert item["task"] == sensing.task(episode, tick)
        assert item["next.reward"] == tick / 2
        np.testing.assert_equal(json.loads(item["trace.extras"]), sensing.EXTRAS[tick // 4])
        for name, key in sensing.COLUMNS.items():
            np.testing.assert_array_equal(item[key].numpy(), readings[name].squeeze(), err_msg=key)
        for name, key in [("left/hand", DEPTH), ("top", TOP)]:
            found, wanted = item[key][0].numpy() / 1000, sensing.metres(episode, tick, name)
            assert np.abs(found - wanted).max() < 0.003
            np.testing.assert_array_equal(found == 0, wanted == 0)


def test_lerobot_loads_every_kind_of_reading(tmp_path):
    dataset = load(sensing.write(tmp_path / "recorded", [0, 1]))
    assert_agrees(dataset, [0, 1])
    assert dataset.meta.depth_keys == [DEPTH, TOP]
    millimetres = np.mean([dataset[index][TOP].mean() for index in range(len(dataset))])
    np.testing.assert_allclose(dataset.meta.stats[TOP]["mean"], [[[millimetres]]], rtol=1e-3)
    assert next(iter(DataLoader(dataset, batch_size=6)))["observation.skin"].shape == (6, 2, 5)


def test_lerobot_loads_an_episode_that_is_still_open(tmp_path):
    root = sensing.write(tmp_path / "recorded", [0])
    with claim(root, SPEC, resume=True):
        writer = Writer(root, SPEC)
        for ticks in (range(3), range(3, 6), range(6, 11)):
            sensing.add(writer, [sensing.step(1, tick) for tick in ticks], durable=True)
            writer.save("unused", "{}")
    assert_agrees(load(root), [0, 1], last_length=11)


def test_lerobot_merges_such_recordings(tmp_path):
    first, second = (load(sensing.write(tmp_path / name, [k, k + 1])) for name, k in [("a", 0), ("b", 2)])
    merge_datasets([first, second], "local/merged", tmp_path / "merged")
    assert_agrees(load(tmp_path / "merged"), range(4))


MOVES = {"Go down": [0, 0, -0.005], "Go left": [0, 0.003, 0], "Go up": [0, 0, 0.005]}


class Obedient(pl.AdaptivePolicy):
    name = "obedient"

    def declare(self, robot):
        return pl.PolicySpec.for_robot(robot, name=self.name, chunk_rows=8)

    def plan(self, request):
        actions = np.tile([*MOVES[request.instruction], 0, 0, 0, 1], (8, 1))
        return {"actions": actions, "heard": request.instruction}


def test_a_franka_with_depth_and_force_follows_three_instructions(tmp_path):
    scene, plan, seen = franka_scene(tmp_path), tmp_path / "instruction.txt", []

    def planner(step):
        seen.append((dict(step.observation.sensors), step.observation.images["front"], step.instruction))
        if text := {22: "Go left", 30: "Go up"}.get(step.tick):
            plan.write_text(text)

    with franka_backend(scene, size=(96, 128)) as backend:
        pl.evaluate(
            backend,
            Obedient(),
            episodes=1,
            max_ticks=42,
            action_space=franka_deltas(scene),
            instruction="Go down",
            instruction_file=plan,
            subscribers=[planner],
            out=tmp_path / "run",
        )
    dataset, largest_m = load(tmp_path / "run/dataset"), 0.0
    items = [dataset[index] for index in range(len(dataset))]
    assert dataset.meta.episodes[0]["tasks"] == list(MOVES)
    assert dataset.features["action"]["names"][2::4] == ["ee_dz.delta", "hand.pos"]
    assert [item["task"] for item in items] == ["Go down"] * 24 + ["Go left"] * 8 + ["Go up"] * 10
    for item, (sensors, image, instruction) in zip(items, seen, strict=True):
        assert item["task"] == instruction
        if not item["trace.stalled"]:
            assert json.loads(item["trace.extras"]) == {"heard": instruction}
            np.testing.assert_allclose(item["trace.requested_action"][:3], MOVES[instruction], atol=1e-6)
        np.testing.assert_array_equal(item["observation.wrist_force"], sensors["wrist_force"])
        assert np.abs(item["observation.images.front"].permute(1, 2, 0).numpy() * 255 - image).mean() < 2
        metres = item["observation.images.front_depth"][0].numpy() / 1000
        np.testing.assert_array_equal(metres == 0, sensors["front"] == 0)
        assert 0.3 < (metres > 0).mean() < 1
        largest_m = max(largest_m, np.abs(metres - sensors["front"]).max())
    assert max(item["observation.wrist_force"][2] for item in items) > 10, "it pressed on the block"
    print(f"The largest depth error is {1000 * largest_m:.2f} mm.")
    assert largest_m < 0.005
