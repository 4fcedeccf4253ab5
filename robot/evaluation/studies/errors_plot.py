"""The picture of an error study."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from policyloop.robot.evaluation.studies.errors import LOOPS, ErrorStudy
from policyloop.robot.evaluation.studies.growth import FLOOR_M, Label

_LOOP_COLOURS = {"open": "tab:purple", "closed": "tab:green"}
_LABEL_COLOURS = {Label.CONTRACTING: "tab:blue", Label.UNRESOLVED: "0.8", Label.EXPANDING: "tab:orange"}


def draw(study: ErrorStudy, path: Path) -> None:
    figure = Figure((12, 3.7), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 3), (_distances, _rates, _labels), strict=True):
        panel(axes, study)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def _distances(axes: Axes, study: ErrorStudy) -> None:
    for loop in LOOPS:
        if curves := [spread.distances_mm for _, spread in study.spreads(loop)]:
            low, median, high = np.maximum(np.quantile(curves, [0.25, 0.5, 0.75], axis=0), 1000 * FLOOR_M)
            ticks = 1 + np.arange(len(median))
            axes.plot(ticks, median, color=_LOOP_COLOURS[loop], label=f"{loop} loop")
            axes.fill_between(ticks, low, high, color=_LOOP_COLOURS[loop], alpha=0.15, linewidth=0)
    axes.set(xlabel=f"Ticks after an error of {study.design.error_mm:g} mm", yscale="log")
    axes.set_ylabel("Distance, mm (median, quartiles)")


def _rates(axes: Axes, study: ErrorStudy) -> None:
    for loop in LOOPS:
        if points := [(tick, spread.growth[-1].rate) for tick, spread in study.spreads(loop)]:
            ticks, rates = zip(*points, strict=True)
            axes.scatter(ticks, rates, s=14, color=_LOOP_COLOURS[loop], alpha=0.7, label=f"{loop} loop")
    axes.axhline(0, color="0.5", linewidth=0.8)
    axes.set(xlabel="Tick of the error", ylabel=f"λ per tick, K = {study.design.windows[-1]}")


def _labels(axes: Axes, study: ErrorStudy) -> None:
    names = [f"{row.loop}, K = {row.window}" for row in study.summary]
    left = np.zeros(len(names))
    for label, colour in _LABEL_COLOURS.items():
        shares = np.array([100 * row.counts[label] / sum(row.counts.values()) for row in study.summary])
        axes.barh(names, shares, left=left, color=colour, label=label)
        left = left + shares
    axes.set(xlabel="States, %", xlim=(0, 100))
    axes.invert_yaxis()
