import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ConfigError, StopReason
from policyloop.robot.control.monitors.rules import FrozenCamera, KeepOut, NoProgress, TrackingError
from policyloop.robot.kinematics import ToolPose, matching_arms
from policyloop.robot.spec import ActionKind
from tests.fakes import SPEC, Planned, PointRobot, play

KINDS = [ActionKind.JOINT_POSITION, ActionKind.JOINT_DELTA, ActionKind.JOINT_VELOCITY]


class Servos(PointRobot):
    """Four ticks behind its targets. `a` cannot pass `wall`, and the gripper holds something."""

    def __init__(self, kind=ActionKind.JOINT_POSITION, wall=np.inf):
        super().__init__(replace(SPEC, action_kind=kind))
        self.wall = wall

    def act(self, action):
        self.commands.append(action)
        played = np.array([np.zeros(3), *self.commands[:-4]])
        steps = {ActionKind.JOINT_DELTA: played.sum(0), ActionKind.JOINT_VELOCITY: played.sum(0) / 30}
        self.state = np.array([min(steps.get(self.spec.action_kind, played[-1])[0], self.wall), 0, 0.6])


class Gantry:
    joints = ("a", "b")

    def forward(self, joints):
        return ToolPose(np.array([joints["a"], joints["b"], 0.0]), np.eye(3))

    def arms(self, robot, key):
        return matching_arms(self, robot, key)


def watch(rule, robot, speed=0.05, **keys):
    """Moves `a` by `speed` a tick, with the gripper told to close."""

    def plan(request):
        steps = {ActionKind.JOINT_DELTA: np.ones(16), ActionKind.JOINT_VELOCITY: np.full(16, 30)}
        return np.outer(steps.get(robot.spec.action_kind, request.tick + np.arange(1, 17)), [speed, 0, 0])

    keys = {"horizon": 16, "max_ticks": 90, **keys}
    return play(Planned(plan, robot.spec), backend=robot, monitor=rule, **keys)


@pytest.mark.parametrize("kind", KINDS)
def test_tracking_allows_for_lag_and_a_grasp_but_not_for_a_wall(kind):
    assert watch(TrackingError("stop"), Servos(kind))[0].stop_reason is StopReason.TIMEOUT
    result, steps = watch(TrackingError("stop"), Servos(kind, wall=1.0))
    assert result.cause.startswith("'a' is 0.15 rad from")
    assert steps[-1].tick == 28


def test_no_progress_fires_for_a_stuck_arm_but_not_for_one_that_awaits_a_plan():
    assert "hardly moved for 2 s" in watch(NoProgress("stop"), PointRobot(), speed=0)[0].cause
    assert watch(NoProgress("stop"), PointRobot())[0].stop_reason is StopReason.TIMEOUT
    assert watch(NoProgress("stop"), PointRobot(), latency_ms=2800)[0].stop_reason is StopReason.TIMEOUT


@pytest.mark.parametrize(
    ("ticks_a_frame", "brightest", "speed", "cause"),
    [(3, 255, 0.05, ""), (999, 255, 0, ""), (999, 255, 0.05, "repeats"), (1, 5, 0.05, "blank")],
    ids=["slow", "still", "frozen", "covered"],
)
def test_the_camera_rule(ticks_a_frame, brightest, speed, cause):
    class Filming(PointRobot):
        def observe(self):
            rng = np.random.default_rng(len(self.commands) // ticks_a_frame)
            image = rng.integers(0, brightest, (8, 8, 3), np.uint8)
            return dataclasses.replace(super().observe(), images={"eye": image})

    result, _ = watch(FrozenCamera(), Filming(), speed)
    assert result.stop_reason is (StopReason.MONITOR if cause else StopReason.TIMEOUT)
    assert cause in (result.cause or "")


@pytest.mark.parametrize("kind", KINDS)
def test_a_box_thinner_than_a_step_is_seen_coming(kind):
    robot = Servos(kind)
    result, _ = watch(KeepOut(Gantry(), [0.51, -1, -1], [0.52, 1, 1]), robot)
    assert "would take the end effector into" in result.cause
    assert robot.state[0] < 0.51
    beside = KeepOut(Gantry(), [0.51, 0.1, -1], [0.52, 1, 1])
    assert watch(beside, Servos(kind))[0].stop_reason is StopReason.TIMEOUT


def test_replanning_cannot_creep_through_the_box():
    result, _ = watch(KeepOut(Gantry(), [0.51, -1, -1], [0.9, 1, 1], "replan"), PointRobot())
    assert result.cause == "The end effector is inside the keep-out box."


def test_bad_rules_are_refused():
    with pytest.raises(ConfigError, match="replan, recover, stop"):
        NoProgress("halt")
    with pytest.raises(ConfigError, match="must be below"):
        KeepOut(Gantry(), [0, 0, 0], [1, -1, 1])
    with pytest.raises(ConfigError, match=r"high must be \[x,y,z\]"):
        KeepOut(Gantry(), [0, 0, 0], [1, float("nan"), 1])
    with pytest.raises(ConfigError, match="takes ee_delta"):
        TrackingError().attach(replace(SPEC, action_kind=ActionKind.EE_DELTA))
