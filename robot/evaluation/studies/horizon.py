"""Success over open-loop horizon and context length: the content of `horizon.json`, and its picture."""

from pathlib import Path
from typing import Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from msgspec import Struct

from robot.evaluation.results import Results, Summary

FORMAT = 1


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
        )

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
    figure = Figure((1 + 4.4 * len(titles), 3.9), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True):
        _panel(axes, [cell for cell in study.cells if cell.title == title])
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _panel(axes: Axes, cells: list[Cell]) -> None:
    contexts = sorted({cell.context for cell in cells})
    for index, context in enumerate(contexts):
        curve = sorted((cell for cell in cells if cell.context == context), key=lambda cell: cell.horizon)
        apart = 1.05 ** (index - (len(contexts) - 1) / 2)  # So that the intervals do not hide each other.
        summaries = [cell.summary for cell in curve]
        axes.errorbar(
            [cell.horizon * apart for cell in curve],
            [100 * summary.success_rate for summary in summaries],
            [[100 * abs(s.ci95[side] - s.success_rate) for s in summaries] for side in (0, 1)],
            marker="o",
            elinewidth=0.8,
            label=f"context {context}",
        )
    horizons = sorted({cell.horizon for cell in cells})
    axes.set(title=cells[0].title, xscale="log", ylim=(-3, 103))
    axes.set(xlabel="Horizon, rows played between plans", ylabel="Success, % (95% interval)")
    axes.set_xticks(horizons, list(map(str, horizons)))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
