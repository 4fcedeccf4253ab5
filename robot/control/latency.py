"""Latency: the kind that is injected, and the forecast of the kind that is measured."""

import math
import re
from collections import deque
from dataclasses import dataclass

import numpy as np

from policyloop.robot.errors import ConfigError

_NUMBER = r"\s*(\d+(?:\.\d+)?)\s*"


@dataclass(frozen=True)
class Latency:
    """The least time from a request to its reply: `centre_ms`, plus a uniform or normal deviation."""

    centre_ms: float = 0.0
    half_range_ms: float = 0.0
    sigma_ms: float = 0.0

    @classmethod
    def parse(cls, value: float | str) -> "Latency":
        """From `100` (fixed), `50..200` (uniform) or `100+-30` (normal)."""
        text = str(value)
        if match := re.fullmatch(_NUMBER, text):
            return cls(float(match[1]))
        if match := re.fullmatch(rf"{_NUMBER}\+-{_NUMBER}", text):
            return cls(float(match[1]), sigma_ms=float(match[2]))
        if (match := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text)) and float(match[1]) <= float(match[2]):
            low, high = float(match[1]), float(match[2])
            return cls((low + high) / 2, half_range_ms=(high - low) / 2)
        raise ConfigError(
            f"'{value}' is not a latency. Give milliseconds, 0 or more: "
            "100 (fixed), 50..200 (uniform) or 100+-30 (normal)."
        )

    @property
    def p90_s(self) -> float:
        return (self.centre_ms + 0.8 * self.half_range_ms + 1.2816 * self.sigma_ms) / 1000

    def draw_s(self, rng: np.random.Generator) -> float:
        deviation_ms = self.half_range_ms * rng.uniform(-1, 1) + self.sigma_ms * rng.standard_normal()
        return max(0.0, self.centre_ms + deviation_ms) / 1000


def to_ticks(duration_s: float, rate_hz: float) -> int:
    """Rounded up, but not by rounding error: 100 ms is 3 ticks at 30 Hz."""
    return math.ceil(duration_s * rate_hz - 1e-6)


class DelayForecast:
    """How many ticks the next reply will take, from the last 20. Spikes and the first guess are forgotten."""

    def __init__(self, initial: int) -> None:
        self._recent: deque[int] = deque([initial] * 10, maxlen=20)
        self.likely = initial
        """The 90th percentile."""
        self.worst = initial

    def record(self, delay: int) -> None:
        self._recent.append(delay)
        ordered = sorted(self._recent)
        self.likely = ordered[math.ceil(0.9 * len(ordered)) - 1]
        self.worst = ordered[-1]
