"""VLA-Corrector's score and trigger (arXiv 2607.01804), with the constants of its reference code."""

import math
from collections import deque
from statistics import median

import numpy as np

from policyloop.robot.spec import Array

_SMOOTHING = 0.35
_WINDOW = 15
_FLOOR = 0.25
_JUMP = 0.06
_MARGIN, _PATIENCE = 0.02, 5
_HARD_MARGIN, _HARD_PATIENCE = 0.08, 3


def cosine_score(predicted: Array, real: Array, tiny: float) -> float:
    """From 0, if two changes point the same way, to 2. NaN if both are so short that they are only noise."""
    lengths = np.linalg.norm(predicted), np.linalg.norm(real)
    if max(lengths) < tiny:
        return math.nan
    return float(1 - predicted @ real / max(lengths[0] * lengths[1], 1e-12))


class RollingMedian:
    """Fires when the smoothed score jumps, or stays, well above its recent median. It needs no calibration.

    For `cooldown` scores after firing, only a score that stays far above fires again.
    """

    def __init__(self, cooldown: int = 10) -> None:
        self._cooldown = cooldown
        self._history: deque[float] = deque(maxlen=_WINDOW)
        self._level = 0.0
        self._alert = False
        self._cooling = self._over = self._hard = self._under = 0

    def fires(self, score: float) -> bool:
        """Take the next score. One that is not finite is skipped."""
        if not math.isfinite(score):
            return False
        change = _SMOOTHING * (score - self._level) if self._history else score
        self._level += change
        if len(self._history) < _WINDOW:
            self._history.append(self._level)
            return False
        on, off = self._thresholds()
        self._count_runs(on, off)
        fired = self._decide(jumped=abs(change) > _JUMP and self._level > on)
        # An event is kept out of the history, or it would raise the threshold that is to judge it.
        self._history.append(min(self._level, on) if self._alert else self._level)
        return fired

    def _thresholds(self) -> tuple[float, float]:
        middle = median(self._history)
        spread = max(median(abs(level - middle) for level in self._history), 1e-6)
        return max(_FLOOR, middle + 3 * spread), max(_FLOOR, middle + 2 * spread)

    def _count_runs(self, on: float, off: float) -> None:
        self._over = self._over + 1 if self._level > on + _MARGIN else 0
        self._hard = self._hard + 1 if self._level > on + _HARD_MARGIN else 0
        self._under = self._under + 1 if self._level < off else 0
        if self._under >= _PATIENCE:
            self._alert = False

    def _decide(self, jumped: bool) -> bool:
        if self._cooling:
            self._cooling -= 1
            fired = self._hard >= _HARD_PATIENCE
        else:
            fired = jumped or self._over >= _PATIENCE
        if fired:
            self._alert, self._cooling = True, self._cooldown
            self._over = self._hard = self._under = 0
        return fired
