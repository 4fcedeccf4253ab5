import mujoco
import numpy as np
import pytest

from policyloop.robot.spec import names
from policyloop.sim import so101
from policyloop.sim.world import MODELS, World

# Joint angles, and where the maker's own model (so101_new_calib.xml) puts `gripperframe` for them.
MAKERS_POSES = [
    ([0.53, -0.8, -1.55, -1.6, 1.8], [-0.17062, 0.11356, 0.19116]),
    ([0.41, 0.8, 0.15, 1.44, 1.81], [0.12574, -0.04638, -0.04173]),
    ([1.37, -1.63, 0.78, -1.08, 2.08], [0.02026, 0.05536, 0.39043]),
    ([-0.77, -0.27, -1.59, -1.25, 1.0], [-0.08219, -0.12673, 0.36981]),
    ([0.44, -0.41, 1.68, 1.59, 1.08], [-0.05274, 0.0353, 0.06317]),
]


@pytest.fixture
def arm():
    return World(MODELS / "so101.xml")


@pytest.mark.parametrize(("joints", "tool"), MAKERS_POSES)
def test_the_tool_is_where_the_maker_puts_it(arm, joints, tool):
    arm.pose_arm(np.append(joints, 0.5))
    assert arm.data.site("gripperframe").xpos == pytest.approx(tool, abs=1e-4)


def test_names_and_mass_are_the_makers(arm):
    joints = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
    assert names(arm.spec.action) == joints
    assert arm.model.body_mass.sum() == pytest.approx(0.632006)


@pytest.mark.parametrize(("opening", "angle"), [(0, -0.17453), (1, 1.74533)])
def test_the_opening_spans_the_jaws_range(arm, opening, angle):
    arm.pose_arm(np.append(np.zeros(5), opening))
    assert arm.data.joint("gripper").qpos[0] == pytest.approx(angle, abs=1e-4)


def test_every_link_touches_its_parent(arm):
    model = arm.model
    for body in range(2, model.nbody):
        own, parents = (np.flatnonzero(model.geom_bodyid == b) for b in (body, model.body_parentid[body]))
        gaps = [mujoco.mj_geomDistance(model, arm.data, a, b, 0.1, None) for a in own for b in parents]
        assert min(gaps) < 0.0005, model.body(body).name


def test_closed_form_kinematics_agree_with_mujoco(arm):
    rng = np.random.default_rng(0)
    for _ in range(50):
        pose = so101.working_pose(*rng.uniform([0.13, -0.13, 0.0], [0.25, 0.13, 0.1]))
        joints = so101.inverse(pose)
        arm.pose_arm(np.append(joints, 0))
        hand = arm.data.body("gripper")
        jaw_axis, _, roll_axis = hand.xmat.reshape(3, 3).T
        assert hand.xpos - 0.0981274 * roll_axis == pytest.approx(pose[:3], abs=3e-4)
        assert roll_axis[2] == pytest.approx(np.cos(pose.tilt), abs=1e-4)
        assert jaw_axis[1] < -0.9
        assert so101.forward(joints) == pytest.approx(pose, abs=1e-9)
