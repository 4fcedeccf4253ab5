from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from policyloop import ConfigError, PolicyFault
from policyloop.robot.cli.main import main
from policyloop.robot.control.operator import Question, Signal
from policyloop.robot.evaluation.folder import open_log
from policyloop.robot.evaluation.runner import Runner, describe
from policyloop.robot.evaluation.trial import Trial, TrialSettings
from tests.commands import results
from tests.fakes import ARM, Planned, PointArm, Scripted, creeping, make_loop
from tests.toys import toy_keys


class Judge(Scripted):
    """Sees only the arm. Every episode fails, and one that ends on the way up has reached a milestone."""

    def __init__(self, arm):
        super().__init__()
        self.arm = arm

    def ask(self, question):
        self.answers = [Signal.GO if question is Question.READY else Signal.FAILURE]
        if question is Question.OUTCOME and self.arm.commands[-1][0] > self.arm.commands[-3][0]:
            self.milestone = 1
        super().ask(question)


@contextmanager
def trial_on(arm, root, pairs, **settings):
    def towards(step):
        return Planned(lambda request: request.state + np.outer(np.arange(1, 17), [step, 0, 0]), robot=ARM)

    first = make_loop(towards(-0.02), backend=arm, max_ticks=10)
    loops = {"A": first, "B": make_loop(towards(0.02), max_ticks=10, robot=first.robot)}
    with ExitStack() as stack:
        runners = {}
        for side, loop in loops.items():
            loop.operator = Judge(arm)
            log = stack.enter_context(open_log(root / side, describe(loop), loop.spec, record=False))
            runners[side] = Runner(loop, log, scored=True)
        yield Trial(root, runners, TrialSettings(**settings), 0, pairs)


def finish(trial):
    while (turn := trial.next_turn()) is not None:
        trial.roll_out(turn)


def test_a_trial_stops_once_milestones_decide_it_and_the_arm_never_jumps_between_candidates(tmp_path):
    with trial_on(arm := PointArm(), tmp_path, 50, milestones=["rose"], instructions=["x", "y"]) as trial:
        finish(trial)
    assert (trial.comparison.winner, trial.comparison.pairs) == ("B", 8)
    assert [episode["instruction"] for episode in results(tmp_path / "B")["episodes"]] == ["x", "y"] * 4
    assert np.abs(np.diff(arm.commands, axis=0)).max() < 0.021


def test_the_order_is_shuffled_and_survives_a_stop_in_mid_pair(tmp_path):
    with trial_on(arm := PointArm(), tmp_path, 40, milestones=["rose"], stop_early=False) as trial:
        for _ in range(3):
            trial.roll_out(trial.next_turn())
        before = [result.milestone for _, result in trial.history()]
    assert '"comparison": null' in (tmp_path / "trial.json").read_text()
    with trial_on(arm, tmp_path, 40, milestones=["rose"], stop_early=False) as trial:
        finish(trial)
    reached = [result.milestone for _, result in trial.history()]
    assert reached[:3] == before and len(reached) == 80
    assert set(zip(reached[::2], reached[1::2], strict=True)) == {(0, 1), (1, 0)}


def test_loops_with_separate_safety_stages_are_refused(tmp_path):
    arm, policy = PointArm(), Planned(None, robot=ARM)
    runners = {side: Runner(make_loop(policy, backend=arm), None, True) for side in "AB"}
    with pytest.raises(ConfigError, match="one safety stage"):
        Trial(tmp_path, runners, TrialSettings(), 0, 1)


@pytest.mark.parametrize(
    ("key", "hint"),
    [("trial.b=max_ticks=500", "not be fair"), ("trial.a=horizon=4", "second"), ("trial.b='", "In trial.b")],
)
def test_a_trial_that_cannot_work_is_refused(key, hint, tmp_path, capsys):
    assert main(["eval", key, f"out={tmp_path}"]) == 2
    assert hint in capsys.readouterr().err


def test_a_fault_does_not_name_the_candidate_and_its_turn_is_played_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise PolicyFault("The policy 'newer' failed.")

    with trial_on(PointArm(), tmp_path, 1) as trial:
        turn = trial.next_turn()
        monkeypatch.setattr("policyloop.robot.control.inference.Inference.send", refuse)
        with pytest.raises(PolicyFault, match="policy_fault") as raised:
            trial.roll_out(turn)
    assert "newer" not in str(raised.value) and trial.next_turn() == turn
    (fault,) = [fault for side in "AB" for fault in results(tmp_path / side)["faults"]]
    assert "newer" in fault["cause"]


def test_the_command_gives_no_stop_reason_and_takes_no_milestones_that_nobody_can_mark(tmp_path, capsys):
    keys = ["eval", *toy_keys(tmp_path), "trial.b=horizon=4", "episodes=1", "max_ticks=2", "record=false"]
    assert main([*keys, "trial.milestones=[near]", f"out={tmp_path}/out"]) == 2
    assert "by hand" in capsys.readouterr().err
    assert main([*keys, f"out={tmp_path}/out"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("Counted as a failure") == 2 and "timeout" not in printed


def test_a_resume_says_so_if_the_same_keys_now_give_another_loop(tmp_path, caplog):
    for horizon in (4, 4, 8):
        assert "rolled out otherwise" not in caplog.text
        loop = make_loop(creeping(), horizon=horizon, max_ticks=3)
        with open_log(tmp_path, describe(loop), loop.spec, record=False) as log:
            list(Runner(loop, log, scored=True).roll_out(0, 1))
    assert "horizon was 4 and is now 8" in caplog.text


def test_what_a_candidate_prints_does_not_reach_the_operator(tmp_path, capfd):
    (tmp_path / "chatty.py").write_text(
        "def plan(request):\n"
        "    print('warming up' if request.tick == 0 else 'giveaway', flush=True)\n"
        "    return request.state[None].repeat(8, 0)\n"
    )
    policy = ["policy=python", f"policy.target={tmp_path}/chatty.py:plan", "trial.b=horizon=4"]
    keys = [key for key in toy_keys(tmp_path) if not key.startswith("policy=")]
    assert main(["eval", *keys, *policy, "episodes=1", "record=false", f"out={tmp_path}/out"]) == 0
    printed = capfd.readouterr().out
    assert "warming up" in printed and "giveaway" not in printed
