"""Each action space drives the simulated arm, closed loop."""

import numpy as np
import pytest

from policyloop import ConfigError, Dataset, StopReason, Verdict
from policyloop.robot.control.monitors.function import FunctionMonitor
from policyloop.robot.control.monitors.rules import KeepOut, TrackingError
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.control.spaces.end_effector import EeDelta, EePose
from policyloop.robot.control.spaces.joint import JointDelta, JointVelocity
from policyloop.sim.backend import SimBackend
from policyloop.sim.kinematics import MujocoModels
from policyloop.sim.tasks.pick_place import PickPlace
from tests.arms import SO101, SpeakingExpert, tool
from tests.commands import in_process, results
from tests.fakes import Planned, play

SPACES = {
    "joint_delta": JointDelta,
    "joint_velocity": JointVelocity,
    "pose_quaternion": lambda: EePose(MujocoModels(), "quaternion"),
    "pose_euler": lambda: EePose(MujocoModels(), "euler"),
    "pose_none": lambda: EePose(MujocoModels(), "none"),
    "delta_rotvec": lambda: EeDelta(MujocoModels()),
    "delta_6d_tool": lambda: EeDelta(MujocoModels(), "tool", "6d"),
}

SINKING = """
import numpy as np
from policyloop import ActionKind, Channel, Policy, PolicySpec

class Sink(Policy):
    spec = PolicySpec(
        name="sink", rate_hz=30, chunk_rows=8, action_kind=ActionKind.EE_DELTA,
        state=(Channel("ee_z", "mm"),),
        action=(*(Channel(f"ee_d{axis}", "mm") for axis in "xyz"), Channel("gripper", "opening")),
    )

    def plan(self, request):
        return np.tile([0, 1, -4, 0.5], (8, 1))
"""


def drive(space, policy=None, strategy="sync", max_ticks=300, **keys):
    policy = policy or SpeakingExpert(SPACES[space]())
    with SimBackend(PickPlace(), cameras=()) as backend:
        return play(
            policy, strategy, backend=backend, action_space=SPACES[space](), max_ticks=max_ticks, **keys
        )


def repeating(space, action):
    return Planned(lambda request: np.tile(action, (16, 1)), SPACES[space]().attach(SO101))


@pytest.mark.parametrize(("strategy", "latency_ms"), [("sync", 0), ("async", 100)])
@pytest.mark.parametrize("space", SPACES)
def test_the_expert_succeeds_in_every_space(space, strategy, latency_ms):
    result, _ = drive(space, strategy=strategy, latency_ms=latency_ms, horizon=10)
    assert (result.success, result.unreachable_ticks) == (True, 0)


def test_an_unreachable_target_holds_and_is_counted():
    result, steps = drive("pose_none", repeating("pose_none", [0.7, 0, 0.1, 1]), max_ticks=5)
    assert result.unreachable_ticks == 5
    assert all(np.array_equal(step.command, steps[0].observation.state[:6]) for step in steps)


@pytest.mark.parametrize("space", ["joint_velocity", "pose_quaternion", "delta_rotvec"])
def test_the_rules_and_a_retrace_work_in_these_spaces(space):
    alarm = FunctionMonitor(lambda scene: Verdict.RECOVER if scene.tick == 12 else Verdict.CONTINUE)
    result, steps = drive(
        space, monitor=Supervisor(Recovery(15), tracking=TrackingError("stop"), alarm=alarm)
    )
    start, furthest = tool(steps[0].command)[0], tool(steps[11].command)[0]
    back = tool([step for step in steps[12:] if step.chunk == -1][-1].command)[0]
    assert np.linalg.norm(back - start) < 0.01 < 0.03 < np.linalg.norm(furthest - start)
    assert result.success

    result, steps = drive(space, monitor=KeepOut(MujocoModels(), [0, -1, -1], [1, 1, 0.03]))
    assert "would take the end effector into" in result.cause
    assert tool(steps[-1].observation.state)[0][2] > 0.03


def test_tracking_notices_a_tool_that_presses_on_the_table():
    policy = repeating("delta_rotvec", [0, 0, -0.004, 0, 0, 0, 0])
    result, _ = drive("delta_rotvec", policy, monitor=TrackingError("stop"), max_ticks=80)
    assert result.stop_reason is StopReason.MONITOR
    assert result.cause.startswith("'ee_z' is")


@pytest.mark.parametrize(
    ("space", "part", "message"),
    [
        ("delta_6d_tool", TrackingError(), "in the base frame.*Set it to null"),
        ("delta_6d_tool", Recovery(), "retrace=0"),
        ("pose_euler", Recovery(pose={"elbow_flex": 0}), "needs joint actions"),
    ],
)
def test_a_rule_that_cannot_read_a_space_refuses_it(space, part, message):
    with pytest.raises(ConfigError, match=message):
        part.attach(SPACES[space]().attach(SO101))


@pytest.mark.slow
def test_a_policy_from_a_file_slides_along_the_floor(tmp_path):
    (tmp_path / "mine.py").write_text(SINKING)
    (tmp_path / "mine.yaml").write_text("policy:\n  _target_: mine.py:Sink\n")
    in_process(
        *("eval", "--config", "mine.yaml", "action_space=ee_delta", "action_space.rotation=none"),
        *(
            "workspace=box",
            "workspace.floor=0.04",
            "backend.cameras=[]",
            "episodes=1",
            "max_ticks=50",
            "out=run",
        ),
        cwd=tmp_path,
    )
    columns = Dataset(tmp_path / "run").columns(0)
    assert results(tmp_path / "run")["episodes"][0]["unreachable_ticks"] == 0
    assert columns["action"][-1] == pytest.approx([0, 0.001, 0, 0.5], abs=1e-4)
    assert columns["observation.state"][-1, -1] == pytest.approx(0.041, abs=0.002)
