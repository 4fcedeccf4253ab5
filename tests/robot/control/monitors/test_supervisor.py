import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import ConfigError, Finding, StopReason, Verdict
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.monitors import Caution
from policyloop.robot.control.monitors.function import FunctionMonitor, MonitorFault
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.spec import ActionKind
from tests.fakes import SPEC, Planned, PointRobot, creeping, make_loop, play, ticking


def at(answer, *ticks):
    return FunctionMonitor(lambda scene: answer if scene.tick in ticks else Verdict.CONTINUE)


class Integrating(PointRobot):
    def act(self, action):
        per_tick = self.spec.period_s if self.spec.action_kind is ActionKind.JOINT_VELOCITY else 1
        self.state = np.append(self.state[:2] + per_tick * action[:2], action[2])


@pytest.mark.parametrize("strategy", ["sync", "naive", "async", "ensemble"])
def test_no_stale_row_is_sent_after_a_stop(strategy):
    robot, monitor = PointRobot(), Supervisor(rule=at(Finding(Verdict.STOP, cause="Smoke."), 9))
    result, _ = play(ticking(), strategy, backend=robot, horizon=4, latency_ms=60, monitor=monitor)
    assert (result.stop_reason, result.cause) == (StopReason.MONITOR, "Smoke.")
    assert len(robot.commands) == 10
    assert robot.commands[8][0] > 0
    assert np.array_equal(robot.commands[9], robot.commands[8])


def test_a_recovery_plays_and_then_a_fresh_plan_follows():
    policy, monitor = creeping(), Supervisor(Recovery(retrace=4), rule=at(Verdict.RECOVER, 8, 10))
    _, steps = play(policy, horizon=16, monitor=monitor, max_ticks=16)
    assert [round(100 * step.sent[0]) for step in steps[6:]] == [7, 8, 8, 8, 7, 6, 5, 6, 7, 8]
    assert {round(100 * step.sent[2]) for step in steps[8:13]} == {8}, "The gripper keeps its hold."
    assert [request.tick for request in policy.requests] == [0, 13]
    assert [step.tick for step in steps if step.alarm] == [8]


@pytest.mark.parametrize("kind", [ActionKind.JOINT_DELTA, ActionKind.JOINT_VELOCITY])
@pytest.mark.parametrize("pose", [None, {"a": -0.2}])
def test_a_recovery_in_increments_reopens_and_then_retreats(kind, pose):
    spec = replace(SPEC, action_kind=kind)
    policy = Planned(lambda request: np.full((16, 3), 0.1), spec)
    monitor = Supervisor(Recovery(6, pose, pose_s=0.2, reopen=True), rule=at(Verdict.RECOVER, 8))
    _, steps = play(policy, backend=Integrating(spec), horizon=16, monitor=monitor)
    states = np.array([step.observation.state for step in steps])
    assert states[17] == pytest.approx([*states[8, :2], 1])
    assert states[23, :2] == pytest.approx([-0.2, states[8, 1]] if pose else states[2, :2])
    assert policy.requests[1].tick == 23


def test_recoveries_run_out_in_each_episode():
    monitor = Supervisor(Recovery(retrace=2, limit=2), rule=at(Verdict.RECOVER, *range(5, 40)))
    for _ in range(2):
        result, steps = play(creeping(), monitor=monitor)
        assert [step.tick for step in steps if step.alarm] == [5, 8, 9]
        assert result.stop_reason is StopReason.MONITOR
        assert "said recover. No recovery is left" in result.cause


def test_the_most_severe_verdict_wins_even_in_a_recovery_and_the_score_is_kept():
    scored = at(Finding(Verdict.REPLAN, score=0.7), 5, 7)
    monitor = Supervisor(a=scored, b=at(Verdict.RECOVER, 5), c=at(Verdict.STOP, 7), d=None)
    result, steps = play(creeping(), monitor=monitor)
    assert [step.chunk for step in steps[4:]] == [0, -1, -1, -1]
    assert (result.stop_reason, steps[5].monitor_score) == (StopReason.MONITOR, 0.7)


def test_the_caution_spell_shortens_the_horizon_and_ends():
    policy, alarm = creeping(), Finding(Verdict.REPLAN, caution=Caution(horizon=4, ticks=10))
    play(policy, horizon=16, monitor=Supervisor(rule=at(alarm, 5)), max_ticks=60)
    ticks = [request.tick for request in policy.requests]
    assert ticks[:4] == [0, 5, 9, 13]
    assert ticks[-1] - ticks[-2] == 16


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda: 1 / 0, r"ZeroDivisionError.* at tick 5 .*test_supervisor.py, line"),
        (lambda: True, "must return a Verdict"),
        (lambda: Finding(Verdict.RECOVER, motion=np.zeros((4, 2))), "each of 3 finite numbers"),
    ],
)
def test_a_broken_function_stops_the_run_with_the_arm_held(answer, message):
    robot = PointRobot()
    monitor = FunctionMonitor(lambda scene: answer() if scene.tick == 5 else Verdict.CONTINUE)
    with pytest.raises(MonitorFault, match=message):
        Episode(make_loop(creeping(), backend=robot, monitor=monitor), 0).run()
    assert [round(100 * command[0]) for command in robot.commands] == [1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize("keys", [{"pose": {"c": 0}}, {"pose": {"a": float("nan")}}, {"retrace": -1}])
def test_a_bad_recovery_is_refused_before_any_motion(keys):
    with pytest.raises(ConfigError, match=r"recovery\."):
        Recovery(**keys).attach(SPEC)
