"""Success over open-loop horizon and context length: the content of `horizon.json`, and its picture."""

import math
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from msgspec import Struct

from policyloop.robot.evaluation.results import Results, Summary
from policyloop.robot.evaluation.studies.growth import mean_margin

FORMAT = 1
Estimate = tuple[float, float, float]
"""A value, and the ends of its 95% interval."""


class Cell(Struct, kw_only=True):
    expert: str | None
    """Whose demonstrations the policy learned from. None for a policy that the study did not train."""
    context: int
    """Ticks from the oldest observation that the policy reads to the newest, both included."""
    horizon: int
    policy: str
    fingerprint: str
    summary: Summary
    successes: list[bool]
    """For each seed in order, so that cells can be compared in pairs."""
    ticks: list[int]
    """Likewise. A policy that lingers shows here before it shows in the success rate."""

    @classmethod
    def of(cls, expert: str | None, context: int, results: Results) -> Self:
        return cls(
            expert=expert,
            context=context,
            horizon=results.setup.horizon,
            policy=results.setup.policy,
            fingerprint=results.setup.fingerprint,
            summary=results.summary,
            successes=[episode.success for episode in results.episodes],
            ticks=[episode.ticks for episode in results.episodes],
        )

    @property
    def success_percent(self) -> Estimate:
        low, high = self.summary.ci95
        return 100 * self.summary.success_rate, 100 * low, 100 * high

    @property
    def ticks_to_success(self) -> Estimate:
        """The mean, with Student's interval. NaN where there are too few successes."""
        wins = list(compress(self.ticks, self.successes))
        mean, margin = float(np.mean(wins or math.nan)), mean_margin(np.array(wins))
        return mean, mean - margin, mean + margin

    @property
    def title(self) -> str:
        return self.policy if self.expert is None else f"{self.expert} expert"


class HorizonStudy(Struct, kw_only=True):
    format: int = FORMAT
    first_seed: int
    cells: list[Cell] = []


def history_of(context: int) -> list[int]:
    """The ticks t - context + 1 to t, as offsets from t."""
    return list(range(1 - context, 1))


def draw(study: HorizonStudy, path: Path) -> None:
    titles = list(dict.fromkeys(cell.title for cell in study.cells))
    figure = Figure((1 + 4.2 * len(titles), 5.4), layout="constrained")
    grid = figure.subplots(2, len(titles), squeeze=False, sharex=True, sharey="row")
    for (top, bottom), title in zip(grid.T, titles, strict=True):
        cells = [cell for cell in study.cells if cell.title == title]
        _panel(top, cells, lambda cell: cell.success_percent)
        _panel(bottom, cells, lambda cell: cell.ticks_to_success)
        top.set(title=title, ylim=(-3, 103))
        bottom.set_xlabel("Horizon, rows played between plans")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    grid[0, 0].set_ylabel("Success, % (95% interval)")
    grid[1, 0].set_ylabel("Mean ticks to success")
    figure.savefig(path, dpi=100, metadata={"Software": None})


def _panel(axes: Axes, cells: list[Cell], measure: Callable[[Cell], Estimate]) -> None:
    contexts = sorted({cell.context for cell in cells})
    for index, context in enumerate(contexts):
        curve = [cell for cell in cells if cell.context == context]
        apart = 1.07 ** (index - (len(contexts) - 1) / 2)  # So that the intervals do not hide each other.
        value, *ends = np.array([measure(cell) for cell in curve]).T
        x, errors = [cell.horizon * apart for cell in curve], np.abs(np.array(ends) - value)
        axes.errorbar(x, value, errors, marker="o", elinewidth=0.8, label=f"context {context}")
    horizons = sorted({cell.horizon for cell in cells})
    axes.set_xscale("log")
    axes.set_xticks(horizons, list(map(str, horizons)))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
