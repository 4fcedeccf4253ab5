from dataclasses import replace

import cv2
import numpy as np
import pytest

from policyloop.robot.data.recorder import Recorder
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.snapshots import save_snapshots
from policyloop.robot.step import Step
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A dataset of five scenes, and the view of another, whose arm and cube are elsewhere."""
    root = tmp_path_factory.mktemp("snapshots") / "dataset"
    with SimBackend(PickPlace()) as sim, Recorder(root, sim.spec) as recorder:
        for seed in range(20, 25):
            sim.reset(seed)
            seen = sim.observe()
            recorder.begin("pick")
            recorder.add(Step(tick=0, observation=seen, requested=seen.state, sent=seen.state))
            recorder.commit({})
        sim.reset(25)
        seen = sim.observe()
        return root, replace(seen, images=dict(seen.images))


def findings(scenes, folder, **images):
    dataset, seen = scenes
    return save_snapshots(replace(seen, images={**seen.images, **images}), folder, dataset)


def test_a_snapshot_is_the_picture_in_its_own_colours_under_a_label(scenes, tmp_path):
    assert save_snapshots(scenes[1], tmp_path / "новая папка") == []
    saved = cv2.imread(str(tmp_path / "новая папка/front.png"), cv2.IMREAD_COLOR_RGB)
    assert np.array_equal(saved[30:-2:4, 2:-2:4], scenes[1].images["front"]) and saved[:30].max() > 200


def test_other_objects_light_and_size_are_no_finding(scenes, tmp_path):
    dim = cv2.resize(scenes[1].images["front"], (640, 480)) // 2
    assert findings(scenes, tmp_path, front=dim) == []
    assert cv2.imread(str(tmp_path / "front_overlay.png")).shape[1] > 3 * 640


def test_a_moved_camera(scenes, tmp_path):
    moved = np.pad(scenes[1].images["front"], ((0, 4), (7, 0), (0, 0)), "edge")[4:, :-7]
    (found,) = findings(scenes, tmp_path, front=moved.repeat(2, 0).repeat(2, 1))
    assert "'front' lies about 14 px right and 8 px up" in found


def test_swapped_cameras(scenes, tmp_path):
    images = scenes[1].images
    front, wrist = findings(scenes, tmp_path, front=images["wrist"], wrist=images["front"])
    assert "'front' looks more like the dataset's camera 'wrist': swapped?" in front and "swapped?" in wrist


def test_covered_upside_down_and_misnamed_cameras(scenes, tmp_path):
    dataset, seen = scenes
    front = seen.images["front"]
    assert "blank" in findings(scenes, tmp_path, front=np.full_like(front, 9))[0]
    assert "unlike" in findings(scenes, tmp_path, front=front[::-1, ::-1].copy())[0]
    misnamed, *absent = save_snapshots(replace(seen, images={"top": front}), tmp_path, dataset)
    assert misnamed == "The dataset has no camera 'top'. It looks like its 'front'." and len(absent) == 2


def test_a_missing_episode(scenes, tmp_path):
    with pytest.raises(ConfigError, match="no episode 5"):
        save_snapshots(scenes[1], tmp_path, scenes[0], episode=5)
