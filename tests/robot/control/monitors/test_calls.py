"""A monitor's call for the operator."""

import numpy as np
import pytest

from policyloop import Controller, Finding, StopReason, Verdict, evaluate
from policyloop.hw.keyboard import Keyboard
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.monitors.supervisor import Supervisor
from policyloop.robot.control.operator import Question, Signal
from tests import surprises
from tests.commands import Terminal, results
from tests.consoles import arm_keys
from tests.fakes import ARM, DirectLink, PointArm, Scripted, creeping, make_loop, play
from tests.robot.control.monitors.test_interface import Noting

CALL = Finding(Verdict.STOP, cause="The cup fell.", calls_operator=True)


def called(operator, monitor=None, **keys):
    monitor = monitor or Noting({5: CALL})
    loop = make_loop(creeping(robot=ARM), backend=PointArm(), max_ticks=12, monitor=monitor, **keys)
    loop.operator = operator
    return Episode(loop, 0, operator.see).run(), np.array(loop.backend.commands)[:, 0]


def test_the_arm_holds_until_the_go_ahead_and_a_late_pause_is_none(caplog):
    operator, monitor = Scripted(), Noting({5: CALL})

    def ask(question):
        operator.questions.append(question)
        operator.queue += [Signal.PAUSE, *[None] * 20, Signal.GO]

    operator.ask = ask
    operator.signals = {5: Signal.GO}  # Pressed before the call, so it is no answer to it.
    result, sent = called(operator, monitor)
    assert operator.questions == [Question.CALLED] and "The cup fell." in caplog.text
    assert np.ptp(sent[5:27]) == 0 and sent[-1] > sent[5] + 0.04
    assert (result.stop_reason, result.ticks, result.alarm_ticks) == (StopReason.TIMEOUT, 12, [5])
    assert monitor.resumed_at == [6] and monitor.scenes[6].plan_age == 0


@pytest.mark.parametrize(
    ("answer", "reason", "ticks", "taken"),
    [
        (Signal.TAKE_OVER, StopReason.TIMEOUT, 12, 6),
        (Signal.FAILURE, StopReason.FAILURE, 6, 0),
        (Signal.STOP, StopReason.INTERRUPTED, 6, 0),
    ],
)
def test_the_operator_can_take_over_or_end_the_episode(answer, reason, ticks, taken):
    result, sent = called(Scripted(answers=[answer]), teleoperator=Keyboard())
    assert (result.stop_reason, result.ticks, result.intervention_ticks) == (reason, ticks, taken)
    assert np.ptp(sent[5:]) == 0


def test_a_teleoperator_that_wants_a_physical_arm_waits_for_the_go_ahead_too():
    class Eager(Keyboard):
        def wants_arm(self, step, has_arm):
            return has_arm or step.alarm

    result, _ = called(operator := Scripted(answers=[Signal.STOP]), teleoperator=Eager())
    assert (operator.questions, result.intervention_ticks) == ([Question.CALLED], 0)


def test_another_monitors_plain_stop_wins():
    both = Supervisor(a=Noting({5: CALL}), b=Noting({5: Finding(Verdict.STOP, cause="Smoke.")}))
    result, _ = called(Scripted(), both)
    assert (result.stop_reason, result.cause) == (StopReason.MONITOR, "Smoke.")


def test_with_nobody_there_it_is_a_plain_stop():
    result, steps = play(creeping(robot=ARM), backend=PointArm(), monitor=Supervisor(a=Noting({5: CALL})))
    assert (result.stop_reason, result.cause, result.ticks) == (StopReason.MONITOR, "The cup fell.", 6)
    assert [step.tick for step in steps if step.calls_operator] == [5]


def test_a_judging_function_is_nobody_to_call(tmp_path):
    arm, monitor = PointArm(), Noting({5: CALL})
    keys = {"reset_scene": lambda: None, "judge": lambda: False, "clock": arm.time, "record": False}
    found = evaluate(
        arm, creeping(robot=ARM), episodes=1, max_ticks=900, monitor=monitor, out=tmp_path, **keys
    )
    assert [(each.stop_reason, each.ticks) for each in found.episodes] == [(StopReason.MONITOR, 6)]
    assert monitor.outcomes == [False]


def test_a_callers_own_loop_holds_until_resume():
    arm, monitor = PointArm(powered=True), Noting({5: CALL})
    with Controller(ARM, DirectLink(creeping(robot=ARM)), monitor=monitor, clock=arm.time) as controller:

        def run(ticks):
            for _ in range(ticks):
                arm.act(controller.step(arm.observe()).command)
                arm.time.sleep(ARM.period_s)
            return arm.state[0]

        controller.reset()
        held = run(8)
        assert run(20) == held and controller.hold_reason == "The cup fell."
        controller.resume()
        assert run(5) > held and not controller.hold_reason and monitor.resumed_at == [6]
        controller.pause()
        run(5)


@pytest.mark.slow
def test_a_terminal_rings_and_says_why(tmp_path):
    (tmp_path / "calls.py").write_text(
        "from policyloop import Finding, Verdict\n"
        "def check(scene):\n"
        f"    return Finding(Verdict.STOP, cause={surprises.CAUSE!r}, calls_operator=True) "
        "if scene.tick in (3, 6) else Verdict.CONTINUE\n"
    )
    keys = ["monitor=python", f"monitor.target={tmp_path}/calls.py:check", "confirm=false", "record=false"]
    keys += ["safety.stale_after_ms=60000", "link.request_timeout_s=60", "episodes=1", f"out={tmp_path}/run"]
    with Terminal("run", *arm_keys(tmp_path), *keys) as terminal:
        for key in ("\n", "f"):
            terminal.expect(surprises.CAUSE)
            terminal.expect("\a", then=key)
        assert terminal.child.wait(60) == 0
    (episode,) = results(tmp_path / "run")["episodes"]
    assert (episode["stop_reason"], episode["alarm_ticks"]) == ("failure", [3, 6])
