"""Compare a dataset's stored statistics with those of its frames."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from policyloop.robot.data.census import Census
from policyloop.robot.data.stats import QUANTILES, Stats
from policyloop.robot.spec import Array

RANK_TOLERANCE = 0.06
"""A recording that was never closed has quantiles from a sample. This is five of its standard errors."""
PIXEL_TOLERANCE = 0.05
"""Stored image statistics come from before compression, and LeRobot's from some of the frames."""
_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
"""Nothing normalises these, and LeRobot's editing tools leave their statistics out of date."""


@dataclass
class Findings:
    damage: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Worth knowing, but normal for the program that wrote the dataset."""


def compare_stats(where: str, stored: Any, census: Census, is_ours: bool, found: Findings) -> None:
    averaged = []
    for key, actual in census.stats().items():
        if key in _NUMBERING or not (key in stored or key.startswith(("observation", "action"))):
            continue
        try:
            wrong = _wrong_names(stored[key], actual, census, key)
            is_averaged = not is_ours and all(_may_be_average(name, stored[key], actual) for name in wrong)
        except (KeyError, TypeError, ValueError, AttributeError):
            found.damage.append(f"{where} has no usable statistics of {key}.")
            continue
        if wrong and is_averaged:
            averaged.append(key)
        elif wrong:
            pair = _shown(stored[key][wrong[0]]), _shown(actual[wrong[0]])
            found.damage.append(
                f"{where} has a wrong {', '.join(wrong)} of {key}: {wrong[0]} is {pair[0]}, not {pair[1]}."
            )
    if averaged:
        found.notes.append(
            f"{where} has inexact quantiles of {', '.join(averaged)}, as when LeRobot averages those of "
            "the episodes. A copy made with `dataset filter` has true ones."
        )


def _wrong_names(stored: Stats, actual: Stats, census: Census, key: str) -> list[str]:
    def within(name: str, low: Array, high: Array) -> bool:
        values = np.array(stored[name], np.float64).reshape(low.shape)
        return bool(((low <= values) & (values <= high)).all())

    true = {name: np.ravel(values) for name, values in actual.items()}
    if np.ndim(actual["mean"]) == 3:
        return (
            [] if within("mean", true["mean"] - PIXEL_TOLERANCE, true["mean"] + PIXEL_TOLERANCE) else ["mean"]
        )
    # LeRobot sums squares in float32, whose error grows with the size of the values.
    slack = 0.01 * true["std"] + 2e-3 * np.maximum(abs(true["min"]), abs(true["max"])) + 1e-6
    bounds = {name: (true[name], true[name]) for name in ("mean", "std", "min", "max")}
    rows = census.finite_rows(key)
    for name in (name for name in QUANTILES if name in stored):
        low, high = np.quantile(
            rows, np.clip(QUANTILES[name] + np.array([-1, 1]) * RANK_TOLERANCE, 0, 1), axis=0
        )
        bounds[name] = low, high
    return [name for name, (low, high) in bounds.items() if not within(name, low - slack, high + slack)]


def _may_be_average(name: str, stored: Stats, actual: Stats) -> bool:
    """An average of the episodes' quantiles at least lies among the values."""
    values = np.ravel(stored[name])
    return name in QUANTILES and np.allclose(values, values.clip(actual["min"], actual["max"]), rtol=1e-3)


def _shown(values: Any) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in np.array(values, np.float64).ravel())}]"
