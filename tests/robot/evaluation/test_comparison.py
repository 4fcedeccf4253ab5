import json

import numpy as np
import pytest

from policyloop.robot.cli.main import main
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.comparison import BettingTest, compare_episodes
from policyloop.robot.evaluation.results import Results, Setup, summarise
from policyloop.robot.files import write_json


def episodes(outcomes, first_seed=0, **more):
    reasons = {True: StopReason.SUCCESS, False: StopReason.TIMEOUT, None: StopReason.INTERRUPTED}
    return [
        EpisodeResult(seed=seed, success=bool(won), stop_reason=reasons[won], policy_calls=1, **more)
        for seed, won in enumerate(outcomes, first_seed)
    ]


def stored(folder, played, **more):
    names = dict.fromkeys(("policyloop", "robot", "policy", "fingerprint", "strategy", "clock"), "x")
    setup = Setup(horizon=1, monitored=False, **names)
    results = Results(setup=setup, summary=summarise(played), episodes=played, **more)
    write_json(folder / "results.json", results)
    return str(folder)


def winner(rng, rate_a, rate_b, pairs, alpha):
    test = BettingTest(alpha)
    for a, b in (rng.random((pairs, 2)) < (rate_a, rate_b)).tolist():
        test.add(None if a == b else "A" if a else "B")
    return test.winner


def test_straight_wins_grow_the_stake_as_worked_out_by_hand_and_ties_leave_it():
    test, stakes = BettingTest(alpha=0.1), []
    for _ in range(7):
        assert test.winner is None
        test.add(None)
        test.add("B")
        stakes.append(test.evidence["B"])
    assert stakes == pytest.approx([4 / 3, 2, 3.2, 16 / 3, 64 / 7, 16, 256 / 9])
    assert (test.winner, test.decided_at) == ("B", 14)


def test_equal_policies_get_a_winner_no_more_often_than_alpha_when_looked_at_after_every_pair():
    rng = np.random.default_rng(0)
    named = sum(winner(rng, 0.5, 0.5, 500, 0.05) is not None for _ in range(2000))
    print(f"{named} of 2000 comparisons named a winner")
    assert 0 < named <= 0.05 * 2000


def test_a_better_policy_is_found_on_either_side():
    rng = np.random.default_rng(1)
    assert {winner(rng, 0.5, 0.8, 300, 0.05) for _ in range(50)} == {"B"}
    assert {winner(rng, 0.8, 0.5, 300, 0.05) for _ in range(50)} == {"A"}


def test_pairs_are_made_by_seed_and_unfinished_episodes_are_left_out():
    found = compare_episodes(
        episodes([True, False, None, False]), episodes([True, True, True, True], first_seed=1)
    )
    assert (found.pairs, found.unpaired, found.wins, found.winner) == (2, 4, {"A": 0, "B": 2}, None)


def test_a_success_that_needed_a_takeover_wins_nothing():
    found = compare_episodes(episodes([False] * 20), episodes([True] * 20, intervention_ticks=5))
    assert (found.winner, found.successes["B"]) == (None, 0)


def test_milestones_break_ties_between_failures_only():
    a, b = episodes([False] * 10 + [True], milestone=1), episodes([False] * 10 + [True], milestone=2)
    assert compare_episodes(a, b).wins == {"A": 0, "B": 0}
    assert compare_episodes(a, b, by="milestones").wins == {"A": 0, "B": 10}


def test_the_gate_opens_only_for_a_better_b(tmp_path, capsys):
    weak, strong = (stored(tmp_path / str(won), episodes([won] * 12)) for won in (False, True))
    assert main(["compare", weak, strong, "gate=true"]) == 0
    assert "B is better" in capsys.readouterr().out
    assert main(["compare", strong, weak, "gate=true", "json=true"]) == 3
    assert json.loads(capsys.readouterr().out)["winner"] == "A"
    assert main(["compare", strong, strong, "gate=true"]) == 3
    assert main(["compare", strong, strong]) == 0
    assert "Undecided" in capsys.readouterr().out


def test_runs_that_cannot_be_compared_are_refused(tmp_path, capsys):
    a, b = stored(tmp_path / "a", episodes([True])), stored(tmp_path / "b", episodes([True], first_seed=9))
    for words, hint in [([a], "two runs"), ([a, b], "no finished seed"), ([a, str(tmp_path)], "within it")]:
        assert main(["compare", *words]) == 2
        assert hint in capsys.readouterr().err


def test_a_winner_who_has_lost_the_lead_is_no_longer_named():
    a, b = episodes([False] * 8 + [True] * 20), episodes([True] * 8 + [False] * 20)
    assert (compare_episodes(a[:15], b[:15]).winner, compare_episodes(a, b).winner) == ("B", None)


@pytest.mark.parametrize(
    ("config", "status"), [("max_ticks: 900", 2), ("teleop: {stall_s: 1}", 2), ("backend: {port: b}", 0)]
)
def test_the_gate_stays_shut_for_a_b_that_had_another_task(tmp_path, capsys, config, status):
    weak, strong = (stored(tmp_path / str(won), episodes([won] * 12)) for won in (False, True))
    (tmp_path / "True/config.yaml").write_text(config)
    assert main(["compare", weak, strong, "gate=true"]) == status
    capsys.readouterr()
    assert main(["compare", weak, strong, "json=true"]) == 0
    assert ("not set the same task" in capsys.readouterr().err) == bool(status)


def test_attempts_that_were_thrown_away_are_shown(tmp_path, capsys):
    redone = [EpisodeResult(seed=0, stop_reason=StopReason.REDO)] * 3
    a, b = stored(tmp_path / "a", episodes([False])), stored(tmp_path / "b", episodes([True]), redone=redone)
    assert main(["compare", a, b]) == 0
    assert "Attempts of B that are not counted: 3 redo" in capsys.readouterr().out
