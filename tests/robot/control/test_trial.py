from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from robot import ConfigError
from robot.cli.main import main
from robot.control.operator import Question, Signal
from robot.evaluation.folder import open_log
from robot.evaluation.runner import Runner, describe
from robot.evaluation.trial import Trial, TrialSettings
from tests.commands import results
from tests.fakes import ARM, Planned, PointArm, Scripted, make_loop

pytestmark = pytest.mark.usefixtures("no_waiting")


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
    loops = {"A": first, "B": make_loop(towards(0.02), backend=arm, max_ticks=10, beside=first)}
    with ExitStack() as stack:
        runners = {}
        for side, loop in loops.items():
            loop.operator = Judge(arm)
            log = stack.enter_context(open_log(root / side, describe(loop), loop.spec, record=False))
            runners[side] = Runner(loop, log, scored=True)
        yield Trial(root, runners, TrialSettings(**settings), 0, pairs)


def finish(trial):
    while (turn := trial.next_turn()) is not None:
        trial.play(turn)


def test_a_trial_stops_once_milestones_decide_it_and_the_arm_never_jumps_between_candidates(tmp_path):
    with trial_on(arm := PointArm(), tmp_path, 50, milestones=["rose"], instructions=["x", "y"]) as trial:
        finish(trial)
    assert (trial.comparison.winner, trial.comparison.pairs) == ("B", 8)
    assert [episode["instruction"] for episode in results(tmp_path / "B")["episodes"]] == ["x", "y"] * 4
    assert np.abs(np.diff(arm.commands, axis=0)).max() < 0.021


def test_the_order_is_shuffled_and_survives_a_stop_in_mid_pair(tmp_path):
    with trial_on(arm := PointArm(), tmp_path, 40, milestones=["rose"], stop_early=False) as trial:
        for _ in range(3):
            trial.play(trial.next_turn())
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
