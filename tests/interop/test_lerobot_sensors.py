"""Real LeRobot loads recorded depth, other sensors, rewards, extras and each frame's own task."""

import json
import os

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import datasets
import numpy as np
import pytest
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

from policyloop.robot.data.writer import Writer, claim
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


def test_lerobot_merges_such_recordings_and_deletes_from_them(tmp_path):
    first, second = (load(sensing.write(tmp_path / name, [k, k + 1])) for name, k in [("a", 0), ("b", 2)])
    merge_datasets([first, second], "local/merged", tmp_path / "merged")
    assert_agrees(load(tmp_path / "merged"), range(4))
    delete_episodes(first, [0], tmp_path / "fewer", "local/fewer")
    assert_agrees(load(tmp_path / "fewer"), [1])
