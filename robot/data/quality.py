"""Flags for episodes that would teach a policy badly, from their columns and result alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from policyloop.robot.data.columns import REPEATED, STATE
from policyloop.robot.spec import Array

FLAGS = ("stale", "repeated", "skew", "overruns", "stalls", "clipping", "short")

MAX_SHARE, MAX_STRETCH_S = 0.1, 0.25
"""A symptom is flagged on more than this share of an episode's ticks, or for longer than this on end."""
MIN_DURATION_S = 1.0
MOVING_SPEED = 0.2
"""In a state channel's unit a second. A slower arm may well give the same picture twice."""


@dataclass(frozen=True, slots=True)
class Quality:
    flags: dict[str, str]
    """Those of `FLAGS` that were raised, each with its evidence in words."""
    unjudged: tuple[str, ...]
    """Those for which the episode holds no record, as when another program recorded it."""


def assess(columns: Mapping[str, Array], result: Mapping[str, Any] | None, rate_hz: float) -> Quality:
    """Judge an episode by `Dataset.columns` and `Episode.result`. No video is needed."""
    found = {name: _evidence(ticks, rate_hz) for name, ticks in _symptoms(columns, rate_hz).items()}
    length = len(next(iter(columns.values())))
    if result and (overruns := result.get("overruns")) is not None:
        found["overruns"] = f"{overruns} of {length} ticks a whole period late" if overruns else ""
    found["short"] = f"{length / rate_hz:.2f} s" if length < MIN_DURATION_S * rate_hz else ""
    return Quality(
        {name: found[name] for name in FLAGS if found.get(name)},
        tuple(name for name in FLAGS if name not in found),
    )


def _symptoms(columns: Mapping[str, Array], rate_hz: float) -> dict[str, Array]:
    """For each flag whose columns are there, the ticks that show it."""
    symptoms = {}
    if (capture_ns := columns.get("trace.capture_ns")) is not None:
        symptoms["stale"] = np.diff(capture_ns, prepend=capture_ns[:1] - 1) <= 0
    if REPEATED in columns and (state := columns.get(STATE)) is not None:
        speed = np.abs(np.diff(state, axis=0, prepend=state[:1])).max(axis=1) * rate_hz
        symptoms["repeated"] = columns[REPEATED] & (speed > MOVING_SPEED)
    if (skew_ns := columns.get("trace.skew_ns")) is not None:
        symptoms["skew"] = skew_ns > 1e9 / rate_hz
    if (stalled := columns.get("trace.stalled")) is not None:
        # Every episode waits for its first chunk. That is a stall only if none ever came.
        symptoms["stalls"] = stalled if stalled.all() else stalled & np.logical_or.accumulate(~stalled)
    if (clipped := columns.get("trace.clipped")) is not None:
        symptoms["clipping"] = clipped
    return symptoms


def _evidence(ticks: Array, rate_hz: float) -> str:
    """Empty where the symptom is rare and brief."""
    edges = np.flatnonzero(np.diff(ticks, prepend=False, append=False))
    count, longest = int(ticks.sum()), int((edges[1::2] - edges[::2]).max(initial=0))
    if count <= MAX_SHARE * len(ticks) and longest <= MAX_STRETCH_S * rate_hz:
        return ""
    return f"{count} of {len(ticks)} ticks, up to {longest} in a row"
