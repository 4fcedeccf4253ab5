"""Figures as they are written in the tables."""

import math
import statistics
from collections.abc import Iterable, Sequence

from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.statistics import wilson_interval


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def percent(count: int, total: int) -> str:
    low, high = wilson_interval(count, total)
    return f"{100 * count / total:.1f} ({100 * low:.0f}-{100 * high:.0f})" if total else "-"


def success(results: Results) -> str:
    return percent(results.summary.successes, results.summary.episodes)


def flagged(results: Results) -> str:
    return percent(results.summary.disturbances_flagged, results.summary.disturbances)


def calls(results: Results) -> str:
    return f"{results.summary.calls_per_100_ticks:.1f}"


def ticks_to_success(results: Results) -> str:
    ticks = [episode.ticks for episode in results.episodes if episode.success]
    return f"{statistics.mean(ticks):.0f}" if ticks else "-"


def lead(first: Results, second: Results) -> str:
    """The difference in points on the same seeds, with Agresti and Min's 95% interval for pairs."""
    outcomes = ([episode.success for episode in run.episodes] for run in (first, second))
    pairs = list(zip(*outcomes, strict=True))
    wins, losses, total = pairs.count((True, False)), pairs.count((False, True)), len(pairs) + 2
    margin = 1.96 * math.sqrt(wins + losses + 1 - (wins - losses) ** 2 / total) / total
    low, high = (100 * ((wins - losses) / total + sign * margin) for sign in (-1, 1))
    return f"{100 * (wins - losses) / len(pairs):+.1f} ({low:+.0f} to {high:+.0f})"
