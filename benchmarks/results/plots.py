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


def draw(path: Path, panels: dict[str, list[Curve]], x_label: str, spread: float = 0.0) -> None:
    """`spread` moves curves apart along x, so that their intervals can be told apart."""
    figure = Figure((4.2 + 3.6 * len(panels), 4.2), layout="constrained")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for index, curve in enumerate(curves):
            _plot(axes, curve, spread * (index - len(curves) / 2), _MARKERS[index % len(_MARKERS)])
        axes.set(title=title, xlabel=x_label, ylabel="Success, % (95% interval)")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _plot(axes: Axes, curve: Curve, shift: float, marker: str) -> None:
    summaries = [results.summary for _, results in curve.points]
    rates = [100 * summary.success_rate for summary in summaries]
    errors = [
        [100 * abs(summary.ci95[side] - summary.success_rate) for summary in summaries] for side in (0, 1)
    ]
    x = [x + shift for x, _ in curve.points]
    # Lone points are hollow, so that two at one place both show.
    style = {"marker": "o", "ms": 5} if len(x) > 1 else {"marker": marker, "ms": 10, "fillstyle": "none"}
    axes.errorbar(x, rates, errors, elinewidth=0.8, label=curve.name, **style)
