import os
import re
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from policyloop import Dataset, Finding, LinkFault, Monitor, StopReason
from policyloop.hw.keyboard import Keyboard
from policyloop.robot.cli.terminal import TerminalOperator
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.monitors.supervisor import Supervisor
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.errors import Stopped
from policyloop.robot.evaluation.folder import open_log
from policyloop.robot.evaluation.runner import Runner, describe
from policyloop.robot.link import Reply
from tests.fakes import ARM, PointArm, Scripted, creeping, make_loop


class Leaning(Keyboard):
    """The down arrow is held."""

    def steer(self, observation):
        self.press("down")
        return super().steer(observation)


def operated(operator, **keys):
    loop = make_loop(creeping(robot=ARM), backend=PointArm(), max_ticks=20, **keys)
    loop.operator = operator
    return loop


def evaluate(loop, folder, episodes):
    with open_log(folder, describe(loop), loop.spec, record=True) as log:
        list(Runner(loop, log, scored=True, on_step=loop.operator.see).roll_out(0, episodes))
    return log.results


def test_a_pause_holds_records_nothing_and_ends_with_a_fresh_plan():
    loop = operated(operator := Scripted({3: Signal.PAUSE}, [Signal.PAUSE]))
    result = Episode(loop, 0, operator.see).run()
    held = np.array(loop.backend.commands[3:9])
    assert operator.questions == [Question.PAUSED]
    assert (held == held[0]).all()
    assert [step.tick for step in operator.steps] == list(range(20)) and result.ticks == 20
    assert (operator.steps[3].chunk, operator.steps[4].chunk, operator.steps[4].row) == (0, 1, 0)


def test_a_takeover_starts_without_a_jump_is_recorded_and_hands_back_with_a_fresh_plan(tmp_path):
    signals = {3: Signal.TAKE_OVER, 9: Signal.TAKE_OVER}
    loop = operated(
        operator := Scripted(signals, [Signal.GO, Signal.SUCCESS]), teleoperator=Leaning(step=0.002)
    )
    results = evaluate(loop, tmp_path, 1)
    columns = Dataset(tmp_path).columns(0)
    assert np.flatnonzero(columns["intervention"]).tolist() == [4, 5, 6, 7, 8, 9]
    assert results.episodes[0].intervention_ticks == 6 and results.episodes[0].stalled_ticks == 0
    assert np.diff(columns["action"][:, 0]) == pytest.approx(
        [0.01] * 3 + [-0.008] * 6 + [0.01] * 10, abs=1e-5
    )
    assert (operator.steps[10].row, operator.steps[10].observation_age) == (0, 0)


def test_an_evaluation_waits_for_the_scene_asks_for_the_outcome_and_redoes_on_request(tmp_path):
    go = Signal.GO
    answers = [go, Signal.SUCCESS, go, Signal.REDO, go, Signal.FAILURE, go, Signal.STOP]
    loop = operated(operator := Scripted({65: Signal.SUCCESS}, answers))
    results = evaluate(loop, tmp_path, 5)
    assert [(episode.seed, episode.stop_reason, episode.ticks) for episode in results.episodes] == [
        (0, StopReason.SUCCESS, 20),
        (1, StopReason.TIMEOUT, 20),
        (2, StopReason.SUCCESS, 6),
    ]
    assert [episode.seed for episode in results.redone] == [1]
    assert operator.questions == [Question.READY, Question.OUTCOME] * 3 + [Question.READY] * 2
    assert [Dataset(tmp_path).columns(index)["next.success"][-1] for index in range(3)] == [True, False, True]


def test_a_deployment_that_nobody_judges_is_no_failure(tmp_path):
    loop = operated(Scripted({}, []))
    with open_log(tmp_path, describe(loop), loop.spec, record=False) as log:
        [episode] = Runner(loop, log, scored=False).roll_out(0, 1)
    assert (episode.stop_reason, log.results.summary.episodes) == (StopReason.TIMEOUT, 0)


def test_teleoperation_needs_no_policy(tmp_path):
    loop = make_loop(None, backend=PointArm(), teleoperator=Leaning())
    loop.operator = Scripted({8: Signal.SUCCESS}, [Signal.GO])
    (episode,) = evaluate(loop, tmp_path, 1).episodes
    assert (episode.success, episode.ticks, episode.intervention_ticks, episode.policy_calls) == (1, 9, 9, 0)
    assert (np.diff(Dataset(tmp_path).columns(0)["action"][:, 0]) < 0).all()


def test_taking_over_with_nothing_leaves_a_paused_arm_paused():
    loop = operated(operator := Scripted({3: Signal.PAUSE}))
    operator.ask = lambda question: operator.queue.extend([Signal.TAKE_OVER, None, None, Signal.STOP])
    assert Episode(loop, 0, operator.see).run().ticks == 4


@pytest.mark.parametrize(("signal", "parks"), [(Signal.STOP, True), (Signal.PAUSE, False)])
def test_a_key_ends_the_move_to_the_start_pose_and_after_a_pause_nothing_moves(signal, parks):
    arm = PointArm(start_pose={"a": -1.0}, park_pose={"a": 1.5})
    with make_loop(creeping(robot=ARM), backend=arm, motion=MotionSettings(on_exit="park")) as loop:
        loop.operator = Scripted()
        loop.operator.queue = [None] * 5 + [signal]
        assert Episode(loop, 0).run().ticks == 0
        assert len(arm.commands) == 6 and (arm.commands[5] == arm.commands[4]).all()  # It brakes.
    assert (arm.powered, len(arm.commands) > 6) == (not parks, parks)


def test_a_held_space_bar_does_not_end_a_pause(monkeypatch):
    now_s, (keys, finger) = 100.0, os.pipe()
    monkeypatch.setattr("policyloop.robot.cli.terminal.time", SimpleNamespace(monotonic=lambda: now_s))
    operator, heard = TerminalOperator(keys, None), []
    for wait_s in (0, 0.5, 0.03, 0.5, 1, 0.1):
        now_s += wait_s
        os.write(finger, b" ")
        heard.append(operator.poll() is Signal.PAUSE)
        if len(heard) == 1:
            operator.ask(Question.PAUSED)
    os.close(keys), os.close(finger)
    assert heard == [True, False, False, False, True, True]


def test_a_countdown_precedes_a_demonstration_and_space_calls_it_off(monkeypatch, capsys):
    now_s, (keys, finger) = 100.0, os.pipe()
    monkeypatch.setattr("policyloop.robot.cli.terminal.time", SimpleNamespace(monotonic=lambda: now_s))
    operator, heard = TerminalOperator(keys, None, countdown_s=2), []
    operator.ask(Question.READY)
    for wait_s, key in ((0, b"\n"), (1, b" "), (5, b""), (0, b"\n"), (1, b"\n"), (1, b""), (1, b"")):
        now_s += wait_s
        os.write(finger, key)
        heard.append(operator.poll())
    os.close(keys), os.close(finger)
    assert heard == [None] * 5 + [Signal.GO, None]
    assert re.findall(r"Recording in (\d)", capsys.readouterr().out) == ["2", "2", "1"]


def cut_off(loop, requests):
    """Has the link lose these requests, counted from 1."""
    send = loop.link.send

    def lossy(request):
        request_id = send(request)
        if request_id in requests:
            loop.link.replies[-1] = Reply(request_id, None, 0.0)
        return request_id

    loop.link.send, loop.max_ticks = lossy, 70
    return loop


def test_after_an_outage_an_arm_waits_for_the_go_ahead_and_a_short_one_needs_none():
    Episode(cut_off(operated(unasked := Scripted()), range(2, 20)), 0).run()
    loop = cut_off(operated(operator := Scripted(answers=[Signal.GO])), range(2, 42))
    Episode(loop, 0, operator.see).run()
    assert (unasked.questions, operator.questions) == ([], [Question.PAUSED])
    assert (
        next(step.chunk for step in operator.steps if step.chunk > 0) == 42
    )  # The 41st reply is not played.


def test_with_nobody_to_ask_an_outage_ends_the_run_before_the_arm_moves_again():
    loop = cut_off(operated(Operator()), range(2, 42))
    with pytest.raises(LinkFault, match="go-ahead"):
        Episode(loop, 0).run()
    assert np.ptp(loop.backend.commands[-30:], axis=0).max() == 0


def test_neither_the_policy_nor_a_monitor_sees_history_from_before_a_pause():
    class Remembering(Monitor):
        def reset(self):
            self.ticks = []

        def check(self, scene):
            self.ticks.append(scene.tick)
            return Finding()

    policy, monitor = creeping(robot=ARM, history=(-3, 0)), Remembering()
    loop = make_loop(policy, backend=PointArm(), max_ticks=12, horizon=2, monitor=Supervisor(own=monitor))
    loop.operator = Scripted({5: Signal.PAUSE}, [Signal.GO])
    Episode(loop, 0, loop.operator.see).run()
    assert [[frame.tick for frame in request.history] for request in policy.requests[2:]] == [
        [1, 4],
        [6, 6],
        [6, 8],
        [7, 10],
    ]
    assert monitor.ticks == list(range(6, 12))


@pytest.mark.parametrize(("frozen_s", "questions"), [(0.1, []), (0.6, []), (3, [Question.PAUSED])])
def test_after_a_freeze_the_old_chunk_is_dropped_and_a_long_one_needs_a_go_ahead(frozen_s, questions):
    loop = operated(operator := Scripted(answers=[Signal.GO]), horizon=16)

    def see(step):
        operator.see(step)
        loop.backend.time.sleep(frozen_s * (step.tick == 3))

    Episode(loop, 0, see).run()
    assert operator.questions == questions
    assert operator.steps[7].chunk == (frozen_s > 0.25)


def test_the_stop_input_is_heeded_while_an_episode_is_stored(tmp_path):
    loop, is_halted = operated(Operator(), stop=tmp_path / "STOP"), threading.Event()
    halt = loop.robot.halt
    loop.robot.halt = lambda error: (halt(error), is_halted.set())
    with open_log(tmp_path, describe(loop), loop.spec, record=False) as log:
        add = log.add
        log.add = lambda result: ((tmp_path / "STOP").touch(), is_halted.wait(60) and add(result))
        with pytest.raises(Stopped):
            list(Runner(loop, log, scored=False).roll_out(0, 2))
    assert [episode.ticks for episode in log.results.episodes] == [20]
