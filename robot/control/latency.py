"""Latency: the kind that is injected, the forecast of the real kind, and where a request's time went."""

import math
import re
import statistics
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, astuple

from policyloop.robot.errors import ConfigError
from policyloop.robot.link import Reply

MEASURED = "measured"
"""In place of a latency: as long as the policy takes in the warm-up."""
ROUNDING_TICKS = 1e-6
_NUMBER = r"\s*(\d+(?:\.\d+)?)\s*"


@dataclass(frozen=True)
class Latency:
    """The least time from a request to its reply: `centre_ms`, plus a uniform or normal deviation."""

    centre_ms: float = 0.0
    half_range_ms: float = 0.0
    sigma_ms: float = 0.0
    is_to_be_measured: bool = False

    @classmethod
    def parse(cls, value: float | str) -> "Latency":
        """From `100` (fixed), `50..200` (uniform), `100+-30` (normal) or `measured`."""
        if is_measured(text := str(value)):
            return cls(is_to_be_measured=True)
        if match := re.fullmatch(_NUMBER, text):
            return cls(float(match[1]))
        if match := re.fullmatch(rf"{_NUMBER}\+-{_NUMBER}", text):
            return cls(float(match[1]), sigma_ms=float(match[2]))
        if (match := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text)) and float(match[1]) <= float(match[2]):
            low, high = float(match[1]), float(match[2])
            return cls((low + high) / 2, half_range_ms=(high - low) / 2)
        raise ConfigError(
            f"'{value}' is not a latency. Give milliseconds, 0 or more: "
            f"100 (fixed), 50..200 (uniform) or 100+-30 (normal). Or say {MEASURED}."
        )

    @property
    def p90_s(self) -> float:
        return (self.centre_ms + 0.8 * self.half_range_ms + 1.2816 * self.sigma_ms) / 1000

    def draw_s(self, rng: np.random.Generator) -> float:
        deviation_ms = self.half_range_ms * rng.uniform(-1, 1) + self.sigma_ms * rng.standard_normal()
        return max(0.0, self.centre_ms + deviation_ms) / 1000


def is_measured(latency_ms: object) -> bool:
    return str(latency_ms).strip().lower() == MEASURED


def to_ticks(duration_s: float, rate_hz: float) -> int:
    """Rounded up, but not by rounding error: 100 ms is 3 ticks at 30 Hz."""
    return math.ceil(duration_s * rate_hz - ROUNDING_TICKS)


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


class Timing(Struct, frozen=True):
    """Real milliseconds, without injected latency. Each was measured on one machine's clock."""

    capture_ms: float
    """From the oldest reading until the request was begun: a camera's delay, rendering, and the monitor."""
    encode_ms: float
    """Resizing, packing and handing over to the socket."""
    transfer_ms: float
    """There and back: the round trip less the server's own time."""
    queue_ms: float
    model_ms: float

    @property
    def round_trip_ms(self) -> float:
        return self.encode_ms + self.transfer_ms + self.queue_ms + self.model_ms

    @classmethod
    def of(cls, capture_s: float, encode_s: float, reply: Reply) -> Self:
        transfer_s = max(0.0, reply.round_trip_s - reply.queue_s - reply.model_s)
        parts_s = capture_s, encode_s, transfer_s, reply.queue_s, reply.model_s
        return cls(*(1000 * part for part in parts_s))

    @classmethod
    def median(cls, timings: Collection[Self]) -> Self | None:
        """Of each part by itself."""
        parts = zip(*map(astuple, timings), strict=True)
        return cls(*(round(statistics.median(part), 3) for part in parts)) if timings else None

    def describe(self) -> str:
        return ", ".join(f"{name.removesuffix('_ms')} {ms:.1f}" for name, ms in asdict(self).items())
