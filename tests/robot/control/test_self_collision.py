"""An FR3 is never folded into itself. MuJoCo is the judge, on the meshes of Menagerie's model."""

import shutil
from itertools import combinations

import mujoco
import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.control.limits import Limiter
from policyloop.robot.control.loop import take_robot
from policyloop.robot.control.self_collision import CLEARANCE_M, FR3_LINKS, Fr3Shape
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.spec import names
from policyloop.sim.kinematics import MujocoModels
from tests.fakes import FakeTime, PointArm
from tests.frankas import FRANKA

LOW = np.array([-2.7, -1.7, -2.9, -3.0, -2.8, 0.55, -3.0, 0])
HIGH = np.array([2.7, 1.7, 2.9, -0.2, 2.8, 4.5, 3.0, 1])
HOME = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785, 1])
FOLDED = np.array([-1.51, -1.3, 0.89, -2.95, -1.45, 0.69, 0.56, 1])
REFLEX_M = 0.05
"""franka-sim stops at this gap between two of the arm's links."""


def fr3(*prefixes):
    channels = []
    for prefix in prefixes or [""]:
        ranges = zip(FR3_LINKS, LOW, HIGH, strict=False)
        channels += [pl.Channel(prefix + name, "rad", low, high, 1.5, 5.0) for name, low, high in ranges]
        channels.append(pl.Channel(f"{prefix}gripper", "opening", 0.0, 1.0, 10.0))
    return pl.RobotSpec(name="fr3", rate_hz=30, state=tuple(channels), action=tuple(channels))


@pytest.fixture(scope="module")
def gap_m(tmp_path_factory):
    """Between any two links that are three or more apart. The hand counts as part of the last."""
    folder = tmp_path_factory.mktemp("fr3")
    shutil.copytree(FRANKA / "meshes", folder / "assets")
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(shutil.copy(FRANKA / "fr3.xml", folder)))
    links = {f"fr3_link{number}": number for number in range(8)}
    solid = np.flatnonzero(model.geom_contype)
    geoms = [(links.get(model.body(model.geom_bodyid[geom]).name, 7), geom) for geom in solid]
    pairs = [(a, b) for (i, a), (j, b) in combinations(geoms, 2) if j - i >= 3 and min(i, j) != 4]

    def measure(joints):
        data.qpos[:9] = *joints[:7], 0.04, 0.04
        mujoco.mj_kinematics(model, data)
        return min(mujoco.mj_geomDistance(model, data, a, b, 0.1, None) for a, b in pairs)

    return measure


def drive(targets, start=HOME, robot=None, workspace=None, clearance_m=CLEARANCE_M):
    limiter = Limiter(robot or fr3(), workspace, self_clearance_m=clearance_m)
    limiter.start(start)
    return np.array([start, start, *(limiter.limit(target) for target in targets)])


def test_the_capsules_hold_the_real_links(gap_m):
    poses = np.random.default_rng(0).uniform(LOW, HIGH, (6000, 8))[:, :7]
    clearances = Fr3Shape().clearance_m(poses)
    barely_allowed = poses[(clearances >= CLEARANCE_M) & (clearances < CLEARANCE_M + 0.02)]
    assert len(barely_allowed) > 100 and min(map(gap_m, barely_allowed)) > REFLEX_M + 0.01
    assert (clearances >= CLEARANCE_M).mean() > 0.85


@pytest.mark.parametrize("floor", [None, 0.1])
@pytest.mark.parametrize("seed", range(2))
def test_no_targets_fold_it_or_break_a_joint_limit(gap_m, seed, floor):
    rng = np.random.default_rng(seed)
    targets = np.repeat(FOLDED + rng.normal(0, 0.6, (12, 8)), rng.integers(5, 60, 12), axis=0)
    workspace = floor and Workspace(MujocoModels(), floor=floor)
    assert min(map(gap_m, drive(targets, workspace=workspace, clearance_m=None)[::4])) < REFLEX_M
    sent = drive(targets, workspace=workspace)[:, :7]
    assert min(map(gap_m, sent[::4])) > REFLEX_M
    assert Fr3Shape().clearance_m(sent).min() >= CLEARANCE_M - 0.001
    assert np.abs(np.diff(sent, 2, axis=0)).max() * 30**2 <= 5 + 1e-6
    if workspace:
        [arm] = workspace.arms(fr3())
        assert min(arm.pose(joints).position[2] for joints in sent) >= floor - 1e-8


@pytest.mark.parametrize(
    "pose",
    [[0, -0.628, 0, -2.513, 0, 1.885, 0, 1], [0, -0.1, 0, -2.9, 0, 2.8, 0.785, 0]],
    ids=["DROID's start", "a grasp from the table, close to the base"],
)
def test_ordinary_motion_is_left_alone(pose, caplog):
    targets = np.tile(pose, (60, 1))
    np.testing.assert_allclose(drive(targets), drive(targets, clearance_m=None), atol=1e-9)
    assert not caplog.messages


def test_a_folded_arm_can_unfold():
    np.testing.assert_allclose(drive([HOME] * 90, start=FOLDED)[-1], HOME)


def test_in_your_own_loop_only_the_folding_arm_stops_and_it_is_named_once(caplog):
    robot, state, elsewhere = fr3("left_", "right_"), np.tile(HOME, 2), HOME + np.eye(8)[0]
    with pl.Controller(robot, None, clock=(clock := FakeTime())) as controller:
        controller.reset()
        for _ in range(90):
            observation = pl.Observation(state, {}, clock.monotonic_ns())
            state = (step := controller.step(observation, takeover=np.append(elsewhere, FOLDED))).command
            clock.sleep(robot.period_s)
    np.testing.assert_allclose(state[:8], elsewhere)
    assert step.clipped and Fr3Shape().clearance_m(state[None, 8:15]) == pytest.approx(0.105, abs=0.005)
    assert len(caplog.messages) == 1 and "'right_fr3' is stopped short of folding" in caplog.text


def test_a_stopped_arm_comes_back_whenever_the_straight_way_is_clear():
    poses, shape, returns = np.random.default_rng(1).uniform(LOW, HIGH, (300, 8)), Fr3Shape(), 0
    for folded in poses[shape.clearance_m(poses[:, :7]) < 0.08]:
        sent = drive([folded] * 120 + [HOME] * 160)
        if shape.clearance_m(np.linspace(sent[121], HOME, 400)[:, :7]).min() >= CLEARANCE_M - 1e-4:
            returns += 1
            np.testing.assert_allclose(sent[-1], HOME, atol=1e-6)
    assert returns > 10


def go_to_start(pose, start, tmp_path, **options):
    arm = PointArm(robot := fr3(), start_pose=dict(zip(names(robot.action), map(float, start), strict=True)))
    arm.state = np.array(pose, float)
    with take_robot(arm, clock=arm.time, stop=tmp_path / "STOP", **options) as controller:
        controller.engage()
        controller.prepare(0, True, lambda: False)
    return np.array(arm.commands)[:, :7]


def test_a_slow_move_that_would_fold_it_is_named(tmp_path):
    with pytest.raises(pl.BackendFault, match="would fold the arm into itself"):
        go_to_start(HOME, FOLDED, tmp_path)
    nearer = pl.SafetySettings(self_clearance_m=0.001)
    np.testing.assert_allclose(go_to_start(HOME, FOLDED, tmp_path, safety=nearer)[-1], FOLDED[:7])


def test_a_slow_move_stays_slow_after_a_fence_has_held_it_back(tmp_path, monkeypatch):
    limit, ticks = Limiter.limit, iter(range(10**6))
    monkeypatch.setattr(
        Limiter, "limit", lambda self, to: limit(self, self.held if 60 < next(ticks) < 150 else to)
    )
    sent = go_to_start(HOME, start := HOME + 2 * np.eye(8)[0], tmp_path)
    assert np.abs(np.diff(sent, axis=0)).max() * 30 <= 0.3 + 1e-6
    np.testing.assert_allclose(sent[-1], start[:7])


def test_a_joint_that_was_pushed_into_the_clearance_is_relieved(caplog):
    held = np.array([-0.18, 0.74, 2.5, -2.7, 0.91, 0.8, 0.22, 0.2])
    pushed = held - 0.1 * np.eye(8)[3]
    assert Fr3Shape().clearance_m(pushed[None, :7]) < CLEARANCE_M
    with pl.Controller(fr3(), None, clock=(clock := FakeTime())) as controller:
        controller.reset()
        for state in [held] * 5 + [pushed] * 5:
            last = controller.step(pl.Observation(state, {}, clock.monotonic_ns()), takeover=held).command
            clock.sleep(1 / 30)
        while (command := controller.stop(pl.Observation(pushed, {}, clock.monotonic_ns()))) is not None:
            last = command
            clock.sleep(1 / 30)
    np.testing.assert_allclose(last, pushed)
    assert not caplog.messages
