import runpy
from functools import partial

import numpy as np
import pytest

from policyloop.robot.errors import ConfigError
from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks import Task
from policyloop.sim.tasks.own import python_task
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.tasks.push import Push
from tests.commands import policyloop, results
from tests.test_examples import EXAMPLES

SCENE = EXAMPLES / "own_scene.xml"
ELBOW = '<position joint="elbow"/>'
UNLIMITED = {' range="0 2.6"': ""}


@pytest.fixture
def edited(tmp_path):
    def load(changes, **keys):
        text = SCENE.read_text()
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "scene.xml").write_text(text)
        return SimBackend(model=tmp_path / "scene.xml", **keys)

    return load


class TestOwnScene(BackendContract):
    def make_backend(self):
        return SimBackend(model=SCENE)


def test_joints_limits_cameras_and_start_come_from_the_file():
    with SimBackend(PickPlace(), model=SCENE) as backend:
        found = [(each.name, each.unit, each.low, each.high) for each in backend.spec.action]
        assert found == [("lift", "m", 0.03, 0.22), ("shoulder", "rad", -2.5, 2.5), ("elbow", "rad", 0, 2.6)]
        assert list(backend.observe().images) == ["front"]
        assert backend.observe().state.tolist() == [0.2, -1.5, 1.5]
        assert backend.instruction == ""


@pytest.mark.parametrize(("changes", "limits"), [({}, (0, 2)), (UNLIMITED, (-1, 2))])
def test_an_actuator_s_range_counts(edited, changes, limits):
    elbow = edited({**changes, ELBOW: '<position joint="elbow" ctrlrange="-1 2"/>'}).spec.action[2]
    assert (elbow.low, elbow.high) == limits


def test_a_sliding_gripper_is_an_opening(edited):
    backend = edited({'"lift"': '"gripper"'}, cameras=[])
    for _ in range(30):
        backend.act(np.array([0.5, 0, 1]))
    assert backend.world.data.qpos[0] == pytest.approx(0.125, abs=1e-3)
    assert backend.observe().state[0] == pytest.approx(0.5, abs=0.01)


def test_without_a_keyframe_the_arm_starts_within_its_range(edited):
    assert edited({'<key name="home" qpos="0.2 -1.5 1.5"/>': ""}).observe().state.tolist() == [0.03, 0, 0]


def test_without_cameras_there_is_an_overview(edited):
    with edited({'<camera name="front"': '<site name="front"'}) as backend:
        seen = backend.observe()
        for image in (seen.images["overview"].astype(int), backend.picture(seen, 96, 96).astype(int)):
            assert (image[..., 0] > image[..., 2] + 40).any(), "the orange arm is not in view"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"<actuator>": "<!--", "</actuator>": "-->"}, "has no actuators"),
        ({ELBOW: '<damper name="d" joint="elbow" ctrlrange="0 1"/>'}, "'d' is no position servo"),
        ({ELBOW: '<adhesion body="forearm" ctrlrange="0 1"/>'}, "drives a body"),
        ({ELBOW: '<position joint="elbow" ctrlrange="3 4"/>'}, "outside the range of its joint"),
        ({ELBOW: ELBOW * 2}, "has an actuator already"),
        ({'name="elbow"': 'name="elbow" type="ball"', '1.5 1.5"': '1.5 1 0 0 0"'}, "ball or free joint"),
        ({"</mujoco>": ""}, "MuJoCo cannot load"),
        ({"<worldbody>": '<include file="absent.xml"/><worldbody>'}, "absent.xml"),
    ],
)
def test_a_scene_that_cannot_work_is_explained(edited, changes, message):
    with pytest.raises(ConfigError, match=message):
        edited(changes)


class Lost(Task):
    def outcome(self, world):
        return world.data.body("cup").xpos[2] > 0.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SimBackend(model=SCENE.with_name("absent.xml")), "no file at"),
        (lambda: SimBackend(model=SCENE, cameras=["wrist"]), "Valid choices: front, overview"),
        (lambda: SimBackend(Push(), model=SCENE), "only in its own scene"),
        (lambda: SimBackend(Lost(), model=SCENE), "Lost does not fit.*cup.*forearm"),
        (lambda: python_task("t", partial(Lost), {}, None), "has no scene"),
        (lambda: python_task("t", partial(Lost), {"size": 1}, SCENE), "size"),
        (lambda: python_task("t", partial(Task), {}, SCENE), "needs a method outcome"),
        (lambda: python_task("t", partial(dict), {}, SCENE), "subclass of policyloop.sim.tasks.Task"),
    ],
)
def test_bad_input_is_explained(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


@pytest.mark.slow
def test_the_example_task_runs_from_its_file(tmp_path):
    usage = runpy.run_path(EXAMPLES / "own_task.py")["__doc__"]
    policyloop(*usage.split("policyloop ")[1].split(), f"out={tmp_path}", cwd=EXAMPLES.parent)
    assert results(tmp_path)["summary"]["successes"] == 5
