"""All that the page knows before it loads an episode's trace."""

from collections.abc import Sequence
from itertools import permutations

from msgspec import Struct

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.evaluation.comparison import Comparison, compare
from policyloop.robot.evaluation.report.evidence import Evidence, Finding, Outcome, outcome
from policyloop.robot.evaluation.report.findings import find
from policyloop.robot.evaluation.report.sources import Sources, SweepCells
from policyloop.robot.evaluation.results import Setup, Summary
from policyloop.robot.evaluation.statistics import wilson_interval

MOST_COMPARED = 24
"""With more runs than this, each has a verdict against the first alone."""


class Row(Struct):
    outcome: Outcome
    result: EpisodeResult
    number: int | None
    """In the results and the dataset. A fault that was not kept, or an attempt that was redone, has none."""
    flags: dict[str, str] | None
    """None if there is no trace."""


class Run(Struct, kw_only=True):
    name: str
    setup: Setup
    summary: Summary
    successes: int
    """Without a takeover."""
    interval: tuple[float, float]
    config: dict[str, str]
    findings: list[Finding]
    rows: list[Row]


class Verdict(Struct):
    words: str
    comparison: Comparison
    intervals: dict[str, tuple[float, float]]
    """Of each side's successes among the pairs."""


class Content(Struct, kw_only=True):
    title: str
    written: str
    runs: list[Run]
    sweeps: list[SweepCells]
    verdicts: dict[str, Verdict]
    """By the numbers of two runs, as in "0-1"."""
    left_out: list[str]


def describe_run(name: str, run: Evidence) -> Run:
    results = run.results
    rows = [Row(outcome(e), e, n, run.recording.flags.get(n)) for n, e in enumerate(results.episodes)]
    return Run(
        name=name,
        setup=results.setup,
        summary=results.summary,
        successes=run.successes,
        interval=run.interval,
        config={key: "null" if value is None else str(value) for key, value in run.config.items()},
        findings=find(run),
        rows=rows + [Row(outcome(e), e, None, None) for e in (*results.faults, *results.redone)],
    )


def verdicts(sources: Sources) -> dict[str, Verdict]:
    episodes: Sequence[Sequence[EpisodeResult]] = [run.results.episodes for run in sources.runs]
    found = {}
    for a, b in permutations(range(len(episodes)), 2):
        # A trial is judged by the rule that was fixed before it began, whichever way round it is shown.
        if trial := sources.verdicts.get((a, b)) or sources.verdicts.get((b, a)):
            comparison = compare(episodes[a], episodes[b], trial.alpha, trial.by)
        elif len(episodes) <= MOST_COMPARED or 0 in (a, b):
            comparison = compare(episodes[a], episodes[b])
        else:
            continue
        intervals = {
            str(side): wilson_interval(n, comparison.pairs) for side, n in comparison.successes.items()
        }
        found[f"{a}-{b}"] = Verdict(comparison.verdict, comparison, intervals)
    return found
