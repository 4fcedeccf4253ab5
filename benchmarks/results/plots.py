"""Success, with its interval, against something else."""

from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from policyloop.robot.evaluation.results import Results

_MARKERS = "osD^vP"


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[tuple[float, Results]]


def draw(name: str, title: str, curves: list[Curve], x_label: str, spread: float = 0.0) -> None:
    """`spread` moves curves apart along x, so that their intervals can be told apart."""
    figure = Figure((7.8, 3.8), layout="constrained")
    axes = figure.subplots()
    for index, curve in enumerate(curves):
        _plot(axes, curve, spread * (index - len(curves) / 2), _MARKERS[index % len(_MARKERS)])
    axes.set(title=title, xlabel=x_label, ylabel="Success, % (95% interval)")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    (images := Path("docs/images")).mkdir(parents=True, exist_ok=True)
    figure.savefig(images / f"{name}.png", dpi=100, metadata={"Software": None})


def _plot(axes: Axes, curve: Curve, shift: float, marker: str) -> None:
    summaries = [results.summary for _, results in curve.points]
    rates = [100 * summary.success_rate for summary in summaries]
    errors = [
        [100 * abs(summary.ci95[side] - summary.success_rate) for summary in summaries] for side in (0, 1)
    ]
    x = [x + shift for x, _ in curve.points]
    axes.errorbar(x, rates, errors, elinewidth=0.8, label=curve.name, marker=marker, markersize=5)
