"""Spending a budget of episodes on candidates, and testing the winner against the default. It does no I/O.

The search is sequential halving (Karnin, Koren and Somekh, ICML 2013), with the same seeds for all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import bdtrc

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.evaluation.results import summarise

Episodes = Sequence[EpisodeResult]
RollOut = Callable[[Sequence[int], int, bool], Sequence[Episodes]]
"""From candidates' indices, a count, and whether the seeds are the fresh ones, to that many episodes each."""
Gain = Literal["success", "time"]

DEFAULT = 0
"""The default's index."""
_CONFIRMING_SHARE = 0.25
_FIRST_ROUND = 3
"""With fewer episodes than this, half of the candidates would be dropped by chance."""
_LEAST_BUDGET = 8
_ALPHA_FOR_TIME = 0.2
"""The share of alpha that goes to the claim of being sooner. The rest is for succeeding more often."""


@dataclass(frozen=True)
class Budget:
    episodes: int
    calls: float = math.inf
    calls_per_100_ticks: float = math.inf
    """The most that the chosen settings may make."""

    def __post_init__(self) -> None:
        if self.episodes < _LEAST_BUDGET:
            raise ConfigError(
                f"{argument('episodes')} is the whole budget, and must be {_LEAST_BUDGET} or more."
            )

    def room(self, candidates: int) -> int:
        """How many of so many candidates can be given a fair first round."""
        searching = self.episodes * (1 - _CONFIRMING_SHARE)
        fitting = (n for n in range(candidates, 1, -1) if n * _rounds(n) * _FIRST_ROUND <= searching)
        return next(fitting, 1)

    def allows(self, episodes: Episodes) -> bool:
        return summarise(episodes).calls_per_100_ticks <= self.calls_per_100_ticks


class Search:
    def __init__(self, candidates: int, budget: Budget, roll_out: RollOut) -> None:
        self.searched: list[Episodes] = [() for _ in range(candidates)]
        self.confirmed: dict[int, Episodes] = {}
        """The winner's and the default's episodes on fresh seeds."""
        self._budget, self._roll_out = budget, roll_out

    @property
    def spent(self) -> tuple[int, int]:
        """Episodes, and policy calls."""
        runs = [*self.searched, *self.confirmed.values()]
        return sum(map(len, runs)), sum(episode.policy_calls for run in runs for episode in run)

    def find_winner(self) -> int:
        alive = list(range(len(self.searched)))
        if self._budget.calls < math.inf:
            alive = self._price(alive)
        for rounds_left in range(_rounds(len(alive)), 0, -1):
            more = self._affordable(alive, _CONFIRMING_SHARE) // rounds_left
            self._extend(alive, max(len(self.searched[alive[0]]) + more, 1))
            alive = sorted(alive, key=self.rank)[: math.ceil(len(alive) / 2)]
        return alive[0]

    def rank(self, index: int) -> tuple[float, ...]:
        """Lower is better. Ties in success go to the sooner, then the smoother, then the cheaper."""
        summary = summarise(episodes := self.searched[index])
        return (
            not self._budget.allows(episodes),
            -summary.success_rate,
            summary.mean_ticks_to_success or 0.0,
            summary.join_second_difference or 0.0,
            summary.calls_per_100_ticks,
        )

    def confirm(self, winner: int, alpha: float) -> Gain | None:
        """What the winner gains over the default on fresh seeds, with all that is left of the budget."""
        pair = [winner, DEFAULT]
        if winner == DEFAULT or not (count := self._affordable(pair, 0.0)):
            return None
        self.confirmed = dict(zip(pair, self._roll_out(pair, count, True), strict=True))
        return gain(self.confirmed[winner], self.confirmed[DEFAULT], alpha)

    def _price(self, alive: list[int]) -> list[int]:
        """Roll out one episode each, to learn what one costs, for as many as the calls can pay for."""
        for index in alive:
            self._extend([index], 1)
            if self.spent[1] * _FIRST_ROUND * _rounds(index + 2) > self._budget.calls:
                return alive[: index + 1]
        return alive

    def _extend(self, indices: list[int], count: int) -> None:
        for index, episodes in zip(indices, self._roll_out(indices, count, False), strict=True):
            self.searched[index] = episodes

    def _affordable(self, indices: list[int], reserved: float) -> int:
        """How many more episodes each can have, if none of them costs more than its dearest so far."""
        (episodes, calls), share = self.spent, 1 - reserved
        by_episodes = (share * self._budget.episodes - episodes) / len(indices)
        price = sum(max((each.policy_calls for each in self.searched[i]), default=0) for i in indices)
        return max(0, int(min(by_episodes, (share * self._budget.calls - calls) / max(price, 1))))


def gain(winner: Episodes, default: Episodes, alpha: float) -> Gain | None:
    """Two one-sided sign tests on the pairs. For equal candidates, either holds with a chance of `alpha`."""
    pairs = list(zip(winner, default, strict=True))
    successes = [first.success - second.success for first, second in pairs]
    if _is_ahead(successes, alpha * (1 - _ALPHA_FOR_TIME)):
        return "success"
    saved_ticks = [second.ticks - first.ticks for first, second in pairs if first.success and second.success]
    return "time" if sum(successes) >= 0 and _is_ahead(saved_ticks, alpha * _ALPHA_FOR_TIME) else None


def _is_ahead(leads: Sequence[int], alpha: float) -> bool:
    wins, untied = sum(lead > 0 for lead in leads), sum(lead != 0 for lead in leads)
    return bool(untied and bdtrc(wins - 1, untied, 0.5) <= alpha)


def _rounds(candidates: int) -> int:
    return max(1, math.ceil(math.log2(candidates)))
