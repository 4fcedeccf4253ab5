"""The search and its claims, on candidates whose true chances are known."""

import numpy as np
import pytest

from policyloop import ConfigError, EpisodeResult, StopReason
from policyloop.robot.evaluation.tuning.search import DEFAULT, Budget, Search


def searched(chances, budget, seed=0, slowness=None, calls=None):
    """A scene's difficulty is shared by all candidates, and each adds luck of its own."""

    def episodes(index, count, is_fresh):
        scenes = np.random.default_rng([seed, is_fresh]).random(count)
        own, mix, ticks = np.random.default_rng([seed, is_fresh, index + 1]).random((count, 3)).T
        return [
            EpisodeResult(
                seed=number,
                success=(success := bool(draw < chances[index])),
                stop_reason=StopReason.SUCCESS if success else StopReason.TIMEOUT,
                ticks=int(50 + 20 * ticks[number] + (slowness[index] if slowness else 0)),
                policy_calls=calls[index] if calls else 5,
            )
            for number, draw in enumerate(np.where(mix < 0.5, scenes, own))
        ]

    search = Search(len(chances), budget, lambda indices, *rest: [episodes(i, *rest) for i in indices])
    winner = search.find_winner()
    return search, winner, search.confirm(winner, alpha=0.05)


@pytest.mark.parametrize("chance", [0.5, 1.0])
def test_between_equal_candidates_a_gain_is_claimed_no_more_often_than_alpha(chance):
    claims = [searched([chance] * 6, Budget(240), seed)[2] is not None for seed in range(600)]
    print(f"A gain was claimed in {sum(claims)} of {len(claims)} searches.")
    assert 0 < np.mean(claims) <= 0.05


def test_the_best_is_found_and_losers_are_dropped_early():
    found = [searched([0.5, 0.2, 0.3, 0.4, 0.5, 0.85, 0.1, 0.55], Budget(800), seed) for seed in range(20)]
    assert {(winner, gain) for _, winner, gain in found} == {(5, "success")}
    search = found[0][0]
    assert len(search.searched[6]) < len(search.searched[5]) / 5
    assert 780 < search.spent[0] <= 800


def test_a_tie_in_success_goes_to_the_sooner():
    assert searched([1, 1, 1], Budget(200), slowness=[20, 0, 10])[1:] == (1, "time")


def test_a_default_that_wins_is_not_confirmed_against_itself():
    search, winner, gain = searched([0.9, 0.1], Budget(100))
    assert (winner, gain, search.confirmed) == (DEFAULT, None, {})


@pytest.mark.parametrize("most", [300, 2000])
def test_a_budget_of_calls_is_kept(most):
    search, _, _ = searched([0.2, 0.9, 0.5, 0.4], Budget(1000, calls=most), calls=[5, 20, 3, 10])
    assert most / 2 < search.spent[1] <= most


def test_a_candidate_that_asks_too_often_cannot_win():
    assert searched([0.2, 0.95, 0.7], Budget(300, calls_per_100_ticks=10), calls=[5, 20, 3])[1] == 2


def test_a_budget_too_small_to_compare_anything_is_refused():
    with pytest.raises(ConfigError, match="whole budget"):
        Budget(3)
