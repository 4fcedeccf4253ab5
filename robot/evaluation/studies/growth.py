"""Whether an error grows or dies away, after arXiv 2610.01626. The cut-offs are ours."""

import math
from enum import StrEnum

import numpy as np
from msgspec import Struct
from scipy import stats

from policyloop.robot.spec import Array

FLOOR_M = 1e-6
"""Shorter distances count as this one, so that rounding noise has no slope."""


class Label(StrEnum):
    CONTRACTING = "contracting"
    UNRESOLVED = "unresolved"
    EXPANDING = "expanding"


class Growth(Struct):
    window: int
    """K, in ticks."""
    rate: float
    """λ for each tick: the mean over the branches."""
    ci95: tuple[float, float]
    label: Label


def fit_growth(distances_m: Array, window: int) -> Growth:
    """Fit log d_j = b + λj over j = 1..`window` to each row of (branch, tick) distances.

    A label needs an interval that leaves out 0, and an error that doubles or halves within the window.
    """
    logs = np.log(np.maximum(distances_m[:, :window], FLOOR_M))
    slopes = np.polyfit(np.arange(window), (logs - logs[:, :1]).T, 1)[0]
    rate, margin = float(slopes.mean()), mean_margin(slopes)
    label = Label.UNRESOLVED
    if abs(rate) > margin and abs(rate) * window >= math.log(2):
        label = Label.EXPANDING if rate > 0 else Label.CONTRACTING
    return Growth(window, rate, (rate - margin, rate + margin), label)


def mean_margin(samples: Array) -> float:
    """Half the width of Student's 95% interval for the mean, or NaN for fewer than two samples."""
    if len(samples) < 2:
        return math.nan
    return float(stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples))
