import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ConfigError
from policyloop.sim import so101
from policyloop.sim.kinematics import MujocoKinematics, MujocoModels
from tests.arms import PAIR, READY, SO101


def test_the_model_agrees_with_the_closed_form():
    kinematics = MujocoKinematics()
    assert kinematics.joints == ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
    for angles in np.random.default_rng(0).uniform(-1.5, 1.5, (20, 5)):
        pose, closed = (
            kinematics.forward(dict(zip(kinematics.joints, angles, strict=True))),
            so101.forward(angles),
        )
        # The site is on the fixed jaw, 8 mm from the roll axis.
        assert np.linalg.norm(pose.position - closed[:3]) == pytest.approx(0.008, abs=0.001)
        assert pose.orientation[2, 0] == pytest.approx(-np.cos(closed.tilt), abs=1e-3)


def test_a_wrong_site_or_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="gripperframe"):
        MujocoKinematics(site="tool")
    with pytest.raises(ConfigError, match="cannot load"):
        MujocoKinematics(tmp_path / "none.xml")


def test_the_robots_name_chooses_the_model():
    def tool(name, model=None):
        (arm,) = MujocoModels(model).arms(replace(SO101, name=name), "key")
        return arm.pose(READY[:5]).position.tolist()

    assert tool("sim") == tool("so101") == tool("so100", "so101") != tool("koch")
    pair = MujocoModels().arms(replace(PAIR, name="koch+so101"), "key")
    assert {arm.prefix: arm.pose(READY[:5]).position.tolist() for arm in pair} == {
        "left_": tool("koch"),
        "right_": tool("so101"),
    }
    with pytest.raises(ConfigError, match=r"fit 'so100'. Set key\.model"):
        tool("so100")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("so102", "so101, koch, fr3, .* or an MJCF file"),
        ({"lft": "so101"}, "Did you mean 'left'"),
        ({}, "names no arm"),
    ],
)
def test_a_wrong_model_is_refused(model, message):
    with pytest.raises(ConfigError, match=message):
        MujocoModels(model).arms(PAIR, "key")


@pytest.mark.parametrize("model", ["so101", "koch"])
def test_the_inverse_finds_poses_near_its_seed(model):
    (arm,), rng = MujocoModels(model).arms(SO101, "key"), np.random.default_rng(0)
    for angles in rng.uniform(-1.3, 1.3, (30, 5)):
        goal = arm.pose(angles)
        found = arm.pose(arm.solve(goal, angles + rng.uniform(-0.2, 0.2, 5)))
        assert found.position == pytest.approx(goal.position, abs=1e-4)
        assert found.orientation == pytest.approx(goal.orientation, abs=0.02)
