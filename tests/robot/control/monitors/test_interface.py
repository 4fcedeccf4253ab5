"""What the loop gives a monitor and takes from it: the plan's age, maps, outcomes and notices."""

import numpy as np
import pytest

from policyloop import ConfigError, Controller, Finding, Monitor, PolicyFault, Verdict, evaluate
from policyloop.hw.keyboard import Keyboard
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.monitors.function import FunctionMonitor, MonitorFault
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.control.operator import Signal
from tests.fakes import ARM, SPEC, DirectLink, PointArm, PointRobot, Scripted, creeping, make_loop, play


class Noting(Monitor):
    """Gives `findings[tick]`, and otherwise `usual`."""

    def __init__(self, findings=(), usual=None, notice=""):
        self.findings, self.usual, self.notice = dict(findings), usual or Finding(), notice
        self.scenes, self.outcomes, self.resumed_at = [], [], []

    def check(self, scene):
        self.scenes.append(scene)
        return self.findings.get(scene.tick, self.usual)

    def resume(self):
        self.resumed_at.append(len(self.scenes))

    def end_episode(self, success):
        self.outcomes.append(success)
        self.notice = f"Heard {len(self.outcomes)}."


def test_the_plans_age_follows_from_the_step_before():
    monitor = Noting({9: Finding(Verdict.REPLAN)})
    _, steps = play(creeping(), "async", horizon=4, latency_ms=60, monitor=monitor, max_ticks=16)
    ages = [scene.plan_age for scene in monitor.scenes]
    assert ages == [0, *(step.observation_age + 1 for step in steps[:-1])]
    assert ages[:5] == [0, 0, 0, 3, 4] and ages[10:13] == [0, 0, 3]


def test_a_monitor_that_recovers_gets_the_default_recovery():
    monitor = Noting({20: Finding(Verdict.RECOVER)})
    monitor.recovers = True
    _, steps = play(creeping(), horizon=16, monitor=monitor)
    assert (np.diff([step.sent[0] for step in steps[21:36]]) < 0).all()


def test_maps_are_merged_and_outlast_a_recovery_and_its_limit():
    coarse = Noting(usual=Finding(Verdict.RECOVER, surprise={"eye": np.array([[np.nan, 1]])}))
    fine = Noting(usual=Finding(surprise={"eye": np.array([[np.nan, 0.5, 2, 0]] * 2)}))
    monitor = Supervisor(Recovery(limit=1, reopen=True), coarse=coarse, none=Noting(), fine=fine)
    _, steps = play(creeping(), monitor=monitor)
    assert len(steps) > 3 and steps[-1].alarm_cause.startswith("stop")
    for step in steps:
        np.testing.assert_array_equal(step.surprise["eye"], [[np.nan, 0.5, 2, 1]] * 2)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: Supervisor(a=m), lambda m: FunctionMonitor(m.check)])
@pytest.mark.parametrize(
    ("surprise", "words"),
    [
        (np.ones((2, 2)), "must be a dict"),
        ({"ear": np.ones((2, 2))}, "'ear', which is no camera. The robot has: eye"),
        ({"eye": [[1.0]]}, "of the type list"),
        ({"eye": np.ones((2, 2, 3))}, r"shape \(2, 2, 3\)"),
        ({"eye": np.ones((0, 2))}, "at least one row"),
        ({"eye": np.array([["1"]])}, "array of numbers"),
    ],
)
def test_a_malformed_map_is_refused(wrap, surprise, words):
    with pytest.raises(MonitorFault, match=words):
        play(creeping(), monitor=wrap(Noting({2: Finding(surprise=surprise)})))


def test_notices_are_joined_and_kept_with_the_result():
    monitor = Supervisor(a=Noting(notice="Dim."), b=Noting(), c=Noting(notice="Moved."))
    assert play(creeping(), monitor=monitor)[0].monitor_notice == "Dim. Moved."


@pytest.mark.parametrize(
    ("signals", "answers", "outcomes"),
    [
        ({}, [Signal.GO, Signal.SUCCESS], [True]),
        ({}, [Signal.GO, Signal.FAILURE], [False]),
        ({3: Signal.SUCCESS}, [], [True]),
        ({}, [], []),
        ({}, [Signal.GO, Signal.REDO], []),
        ({3: Signal.STOP}, [Signal.GO], []),
        ({3: Signal.TAKE_OVER, 5: Signal.TAKE_OVER}, [Signal.GO, Signal.SUCCESS], []),
    ],
)
def test_an_arms_monitor_hears_only_of_whole_judged_episodes(signals, answers, outcomes):
    keys = {"monitor": Supervisor(own=(monitor := Noting())), "teleoperator": Keyboard()}
    loop = make_loop(creeping(robot=ARM), backend=PointArm(), max_ticks=10, **keys)
    loop.operator = operator = Scripted(signals, answers)
    result = Episode(loop, 0, operator.see, attended=bool(answers)).run()
    assert (monitor.outcomes, result.monitor_notice) == (outcomes, "Heard 1." * len(outcomes))


def test_it_hears_from_an_unattended_arm_but_not_after_a_fault_or_in_simulation():
    def fail(step):
        raise PolicyFault("Broken.")

    monitor = Noting()
    play(creeping(), backend=PointRobot(), monitor=monitor)
    loop = make_loop(creeping(robot=ARM), backend=PointArm(unattended=True), monitor=monitor)
    Episode(loop, 0).run()
    with pytest.raises(PolicyFault):
        Episode(loop, 1, fail).run()
    assert monitor.outcomes == [False]


def test_a_seeded_evaluation_tells_it_nothing(tmp_path):
    robot, monitor = PointRobot(), Noting()
    robot.unattended = True
    evaluate(robot, creeping(), episodes=2, max_ticks=5, monitor=monitor, record=False, out=tmp_path)
    assert len(monitor.scenes) == 10 and not monitor.outcomes


def test_a_callers_own_loop_tells_it_once():
    robot, monitor = PointRobot(), Noting()
    with Controller(SPEC, DirectLink(creeping()), monitor=monitor, clock="virtual") as controller:
        with pytest.raises(ConfigError, match="reset"):
            controller.end_episode(True)
        controller.reset()
        controller.step(robot.observe())
        with pytest.raises(ConfigError, match="True or False"):
            controller.end_episode("failure")
        controller.end_episode(np.True_)
        controller.end_episode(False)
    assert monitor.outcomes == [True]


@pytest.mark.parametrize(("history", "asked_at"), [((0,), 10), ((-3, 0), 13), ((-20, 0), 10)])
def test_after_a_sudden_change_a_short_history_is_all_from_after_it(history, asked_at):
    policy, monitor = creeping(history=history), Noting({10: Finding(Verdict.REPLAN, sudden=True)})
    _, steps = play(policy, horizon=16, monitor=Supervisor(a=monitor), max_ticks=20)
    assert [request.tick for request in policy.requests] == [0, asked_at]
    assert [step.tick for step in steps if step.stalled] == list(range(10, asked_at))
