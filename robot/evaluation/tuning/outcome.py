"""What tuning found: the content of `tune.json`, its words and its plot."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from policyloop.robot.config.grid import label
from policyloop.robot.evaluation.results import Summary
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.tuning.candidates import Candidate
from policyloop.robot.evaluation.tuning.search import Gain

FORMAT = 1
GIVEN = "_strategy"
"""The attribute for a Python caller's own strategy, which cannot be stored."""


class Score(Struct):
    candidate: Candidate
    summary: Summary


class Tuning(Struct, kw_only=True, dict=True):
    """What `tune` found. `verdict` says it in words, and `options` are the settings to pass to `evaluate`."""

    format: int = FORMAT
    best: Candidate
    """The search's winner if fresh seeds confirmed its gain, and otherwise the default."""
    default: Candidate
    gain: Gain | None = None
    """Whether `best` has more "success" than the default, needs less "time", or is no better."""
    alpha: float
    searched: list[Score] = []
    """Best first. These figures flatter the winner, which was chosen by them."""
    confirmed: list[Score] = []
    """The winner and then the default, on fresh seeds."""
    episodes: int = 0
    calls: int = 0
    proposed: Candidate | None = None
    """On a physical arm, nothing is rolled out. This is what to try against the default in a trial."""

    @property
    def options(self) -> dict[str, Any]:
        """`strategy` and `horizon`. Pass your monitor too if `best.monitor` is true."""
        return {"strategy": vars(self).get(GIVEN) or self.best.build(), "horizon": self.best.horizon}

    @property
    def verdict(self) -> str:
        default = f"the default ({label(self.default.values)})"
        if self.proposed is not None:
            return (
                "A search would take hundreds of episodes on an arm, so nothing has moved. "
                f"Try {label(self.proposed.values)} against {default} in a short blinded trial."
            )
        if self.searched and not any(score.summary.successes for score in self.searched + self.confirmed):
            return f"No candidate ever succeeded, so none is better than {default}. Is `max_ticks` enough?"
        if not self.confirmed:
            if self.best != self.default:
                return f"{label(self.best.values)} keeps to the rate of calls, and {default} does not."
            if len(self.searched) == 1:
                return f"The budget was too small to try anything but {default}."
            if self.searched[0].candidate != self.default:
                return f"The budget was too small to confirm a winner, so {default} stays."
            return f"The other candidates are no better than {default}, which stays."
        winner, (ours, theirs) = (
            label(self.confirmed[0].candidate.values),
            (s.summary for s in self.confirmed),
        )
        rates = f"{share(ours.successes, ours.episodes)} against {share(theirs.successes, theirs.episodes)}"
        calls = f"{ours.calls_per_100_ticks:.1f} against {theirs.calls_per_100_ticks:.1f}"
        cost = f"Its calls per 100 ticks are {calls}."
        if self.gain == "success":
            return f"{winner} succeeds more often than {default}: {rates} on fresh seeds. {cost}"
        if self.gain == "time":
            ticks = f"{ours.mean_ticks_to_success:.1f} ticks against {theirs.mean_ticks_to_success:.1f}"
            return f"{winner} succeeds sooner than {default}: {ticks}, and {rates}, on fresh seeds. {cost}"
        fate = "The default stays." if self.best == self.default else "Only it keeps to the rate of calls."
        return f"{winner} won the search, but on fresh seeds it is no better than {default}: {rates}. {fate}"


def plot(tuning: Tuning, path: Path) -> None:
    from matplotlib.figure import Figure  # It is slow to import.

    panels = {"On fresh seeds": tuning.confirmed, "In the search, best first": tuning.searched}
    panels = {title: scores for title, scores in panels.items() if scores}
    heights = [len(scores) + 1 for scores in panels.values()]
    figure = Figure((10.5, 1.2 + 0.22 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, scores) in zip(grid[:, 0], panels.items(), strict=True):
        for row, score in enumerate(scores):
            colour, summary = "tab:blue" if score.candidate == tuning.best else "0.45", score.summary
            axes.plot([100 * end for end in summary.ci95], [row, row], color=colour, linewidth=1)
            axes.plot(100 * summary.success_rate, row, "o", color=colour, markersize=5)
            cost = f"{summary.episodes} episodes, {summary.calls_per_100_ticks:.1f} calls per 100 ticks"
            if summary.mean_ticks_to_success is not None:
                cost += f", {summary.mean_ticks_to_success:.0f} ticks to success"
            axes.text(1.01, row, cost, transform=axes.get_yaxis_transform(), va="center", fontsize=7)
        names = [label(s.candidate.values) + " (default)" * (s.candidate == tuning.default) for s in scores]
        axes.set_yticks(range(len(scores)), names, fontsize=8)
        axes.set(ylim=(len(scores) - 0.4, -0.6), xlim=(-2, 102))
        axes.set_title(title, loc="left", fontsize=10)
        axes.grid(axis="x", alpha=0.25)
    figure.supxlabel("Success, % (95% interval). Blue is what best.yaml holds.", fontsize=9)
    figure.savefig(path, dpi=110, metadata={"Software": None})
