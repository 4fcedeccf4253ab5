"""Measuring a physical backend without moving it."""

import statistics
import time
from dataclasses import dataclass

from robot.backend import Backend, Observation
from robot.control.safety import SafetySettings
from robot.errors import ConfigError


@dataclass(frozen=True)
class Survey:
    """Durations are medians."""

    observation: Observation
    read_ms: float
    age_ms: float
    camera_rates_hz: dict[str, float]
    """New frames a second that the loop would see, for cameras that stamp them."""


def survey(backend: Backend, ticks: int = 7) -> Survey:
    reads_ms, ages_ms = [], []
    stamps: dict[str, set[int]] = {}
    for _ in range(ticks):
        began_ns = time.monotonic_ns()
        observation = backend.observe()
        reads_ms.append((time.monotonic_ns() - began_ns) / 1e6)
        ages_ms.append(max(0, began_ns - observation.capture_ns) / 1e6)
        for name, stamp_ns in observation.image_ns.items():
            stamps.setdefault(name, set()).add(stamp_ns)
        time.sleep(max(0.0, backend.spec.period_s - reads_ms[-1] / 1000))
    rates_hz = {name: (len(ns) - 1) * 1e9 / max(1, max(ns) - min(ns)) for name, ns in stamps.items()}
    return Survey(observation, statistics.median(reads_ms), statistics.median(ages_ms), rates_hz)


def require_fresh(found: Survey, rate_hz: float, safety: SafetySettings) -> None:
    if found.read_ms > 1000 / rate_hz:
        raise ConfigError(
            f"Reading the robot takes {found.read_ms:.0f} ms, longer than a tick at {rate_hz:g} Hz. Check "
            "the cable and the USB adapter's latency timer, and what else this computer is running."
        )
    if found.age_ms > safety.stale_after_ms:
        raise ConfigError(
            f"Observations are {found.age_ms:.0f} ms old when they arrive, so the arm would only hold. "
            f"Check the cameras, or raise safety.stale_after_ms from {safety.stale_after_ms:g}."
        )
