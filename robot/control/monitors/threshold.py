"""The score above which a monitor alarms, set from the peaks: the highest score of each good episode."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array

DEFAULT_RATE = 0.1
_CONFIDENCE = 0.9
_PRIOR_SPREAD, _PRIOR_EPISODES = 0.1, 2
"""Until a few episodes show otherwise, the logarithms of peaks are taken to spread this much."""
_LEAST_SPREAD = 0.06
"""Episodes that are all alike, as a simulator's can be, must not make the least difference an alarm."""
_RECENT_EPISODES = 30
_LONGEST_STEP, _HIGHEST_RISE = 1.08, 1.35


class Scale(NamedTuple):
    """Puts measures on one scale, by how their peaks spread, so that each gets a like share of the alarms.

    A measure's usual peak scores 1, and each standard deviation of its logarithm adds about a tenth.
    """

    centres: Array
    spreads: Array

    @classmethod
    def fit(cls, peaks: Array) -> Self:
        """`peaks` are (episode, measure)."""
        logs = np.log(np.maximum(peaks, 1e-3))
        squares = len(logs) * logs.var(0) + _PRIOR_EPISODES * _PRIOR_SPREAD**2
        spreads = np.sqrt(squares / (len(logs) - 1 + _PRIOR_EPISODES))
        return cls(np.exp(logs.mean(0)), np.maximum(spreads, _LEAST_SPREAD))

    def at(self, deviations: float) -> Array:
        """The measures that many standard deviations above their usual peaks."""
        return np.asarray(self.centres * np.exp(deviations * self.spreads))

    def scores(self, measures: Array) -> Array:
        return np.asarray((measures / self.centres) ** (_PRIOR_SPREAD / self.spreads))

    def measures(self, score: float) -> Array:
        return self.at(math.log(score) / _PRIOR_SPREAD)


def episodes_needed(false_alarm_rate: float) -> int:
    return math.ceil(1 / false_alarm_rate - 1 - 1e-9)


def conformal_threshold(peaks: Sequence[float], false_alarm_rate: float) -> float:
    """The score that a new good episode exceeds with at most this probability, on average over fits.

    `peaks` are of episodes that were not trained on and are like the new one. This is split conformal
    calibration (Angelopoulos and Bates, arXiv 2107.07511).
    """
    _check_rate(false_alarm_rate)
    if len(peaks) < (needed := episodes_needed(false_alarm_rate)):
        raise ConfigError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {needed} held-out good episodes, and "
            f"there are {len(peaks)}. Train on more episodes or with a larger validation_fraction, "
            "or ask for a higher false_alarm_rate."
        )
    rank = math.ceil((len(peaks) + 1) * (1 - false_alarm_rate) - 1e-9)
    return sorted(peaks)[rank - 1]


def tolerance_limit(peaks: Sequence[float], false_alarm_rate: float) -> float:
    """A score that keeps the rate in nine fits of ten, where `conformal_threshold` does in about half.

    With enough peaks it is one of them, whatever their distribution (Wilks, 1941). With fewer it is
    extrapolated as if they were log-normal, by Natrella's approximation of the tolerance factor.
    """
    _check_rate(false_alarm_rate)
    count, ranked = len(peaks), sorted(peaks, reverse=True)
    # The chances that at most 0, 1, ... of the peaks lie above the true quantile.
    risks = itertools.accumulate(_binomial(above, count, false_alarm_rate) for above in range(count))
    if safe := sum(risk <= 1 - _CONFIDENCE for risk in risks):
        return ranked[safe - 1]
    z, sure = -NormalDist().inv_cdf(false_alarm_rate), NormalDist().inv_cdf(_CONFIDENCE)
    a, b = 1 - sure**2 / (2 * (count - 1 + _PRIOR_EPISODES)), z**2 - sure**2 / count
    spreads = (z + math.sqrt(z**2 - a * b)) / a
    return max(ranked[0], float(Scale.fit(np.array(peaks)).at(spreads)))


def episode_rate(alarms_per_minute: float, episode_s: float) -> float:
    """The share of episodes with an alarm, if alarms come independently at this rate."""
    return min(-math.expm1(-alarms_per_minute * episode_s / 60), 0.999)


class Calibration:
    """A tolerance limit that can follow a run's own successes, as they replace the oldest peaks."""

    def __init__(self, peaks: Sequence[float], false_alarm_rate: float) -> None:
        self._peaks, self._rate = deque(peaks, max(len(peaks), _RECENT_EPISODES)), false_alarm_rate
        self.limit = tolerance_limit(peaks, false_alarm_rate)
        self._highest = _HIGHEST_RISE * self.limit

    @property
    def is_exhausted(self) -> bool:
        """Whether the limit would have to rise further than leaves the monitor of use."""
        return self.limit >= self._highest

    def add(self, peak: float) -> None:
        # A success may hold real trouble that a replan mended. One such episode must not blunt the monitor.
        self._peaks.append(min(peak, _LONGEST_STEP * self.limit))
        wanted = tolerance_limit(self._peaks, self._rate)
        self.limit = min(wanted, _LONGEST_STEP * self.limit, self._highest)


def _binomial(hits: int, count: int, chance: float) -> float:
    ways = math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(count - hits + 1)
    return math.exp(ways + hits * math.log(chance) + (count - hits) * math.log1p(-chance))


def _check_rate(false_alarm_rate: float) -> None:
    if not isinstance(false_alarm_rate, int | float) or not 0 < false_alarm_rate < 1:
        raise ConfigError(f"false_alarm_rate must lie between 0 and 1, such as 0.1, not {false_alarm_rate}.")
