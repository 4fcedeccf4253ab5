"""The report's folder: the page, its data as scripts, and the episode list as CSV."""

import json
import logging
import shutil
import time
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path

import msgspec
from msgspec import Struct

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.comparison import (
    Comparison,
    compare_episodes,
    ignores_seeds,
    setting_differences,
    task_difference,
)
from policyloop.robot.evaluation.folder import RESULTS, StoredRun
from policyloop.robot.evaluation.report import videos
from policyloop.robot.evaluation.report.findings import Evidence, Finding, Outcome, find, outcome
from policyloop.robot.evaluation.report.sources import Sources, SweepCells, find_sources, readable
from policyloop.robot.evaluation.report.traces import Trace, read_traces
from policyloop.robot.evaluation.results import Setup, Summary
from policyloop.robot.evaluation.spreadsheet import as_csv
from policyloop.robot.evaluation.statistics import wilson_interval

log = logging.getLogger(__name__)
_MOST_COMPARED = 24
"""With more runs than this, each has a verdict against the first alone."""
PAGE = "index.html"
_SIGNATURE = b'<meta name="generator" content="policyloop report'
_CSV_FIELDS = ("seed", "stop_reason", "cause", "instruction", "milestone", "ticks", "policy_calls")
_CSV_TICKS = ("stalled_ticks", "clipped_ticks", "intervention_ticks")
STATIC = Path(__file__).parent / "static"


class Row(Struct):
    """A line of the episode list."""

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
    differences: dict[str, tuple[str, str]]
    warning: str | None
    """That the two were not set the same task."""


class Content(Struct, kw_only=True):
    """All that the page knows before it loads an episode's trace."""

    title: str
    written: str
    runs: list[Run]
    sweeps: list[SweepCells]
    verdicts: dict[str, Verdict]
    """By the numbers of two runs, as in "0-1"."""
    left_out: list[str]


def write_report(runs: Sequence[Path], out: Path | None = None) -> Path:
    """Write the report on runs, sweeps, trials or folders of those, and return the path of its page.

    It goes to the folder `out`, by default `report` in the first of `runs`, and replaces an earlier report.
    Videos that every browser plays stay in their datasets, and the page refers to them by relative paths.
    """
    if not runs:
        raise ConfigError("Name a run, as in: policyloop report runs/mine")
    folders = [path.parent if path.name == RESULTS else path for path in map(Path.expanduser, runs)]
    library, out = plot_library(), (out or folders[0] / "report").resolve()
    try:
        sources = find_sources(folders)
        for note in sources.left_out:
            log.warning(note)
        _prepare(out, library)
        urls: set[str] = set()
        described = [
            _write_run(number, name, run, out, urls)
            for number, (name, run) in enumerate(zip(sources.names, sources.runs, strict=True))
        ]
        content = Content(
            title=", ".join(dict.fromkeys(readable(folder.resolve().name) for folder in folders)),
            written=time.strftime("%Y-%m-%d %H:%M"),
            runs=described,
            sweeps=sources.sweeps,
            verdicts=_verdicts(sources),
            left_out=sources.left_out,
        )
        _write_script(out / "content.js", "report.content", content)
        (out / "episodes.csv").write_bytes(as_csv(_table(described)).encode("utf-8-sig"))
        (out / "runs.csv").write_bytes(as_csv(_runs_table(content)).encode("utf-8-sig"))
        for stale in {*(out / videos.FOLDER).glob("*")} - {out / url for url in urls}:
            stale.unlink()
    except OSError as error:
        raise ConfigError(f"Cannot write the report: {error}. If need be, choose another out=.") from error
    return out / PAGE


def plot_library() -> Path:
    """The `plotly.min.js` in Plotly's Python package, which is not itself imported."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
    return Path(spec.origin).parent / "package_data/plotly.min.js"


def _prepare(out: Path, library: Path) -> None:
    if out.exists() and any(out.iterdir()):
        if not (out / PAGE).is_file() or _SIGNATURE not in (out / PAGE).read_bytes():
            raise ConfigError(f"{out} holds something other than a report. Choose another out=.")
        # Should writing be cut short, no list is better than one that points to other episodes' traces.
        for stale in (out / "content.js", *out.glob("traces/*-*.js"), *out.glob("traces/*-*-*.mp4")):
            stale.unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    for path in (STATIC / PAGE, library, *STATIC.glob("*.js"), *STATIC.glob("*.css")):
        shutil.copyfile(path, out / path.name)
    (out / "traces").mkdir(exist_ok=True)


def _write_run(number: int, name: str, run: StoredRun, out: Path, urls: set[str]) -> Run:
    """`urls` gains those of its videos."""

    def keep(episode: int, trace: Trace) -> None:
        urls.update(video.url for video in trace.videos)
        _write_script(out / f"traces/{number}-{episode}.js", f'report.traces["{number}-{episode}"]', trace)

    dataset = read_traces(run, out, keep, f"traces/{number}")
    return _describe_run(name, Evidence(run.results, run.config, dataset))


def _describe_run(name: str, run: Evidence) -> Run:
    results = run.results
    rows = [Row(outcome(e), e, n, run.dataset.flags.get(n)) for n, e in enumerate(results.episodes)]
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


def _verdicts(sources: Sources) -> dict[str, Verdict]:
    episodes: Sequence[Sequence[EpisodeResult]] = [run.results.episodes for run in sources.runs]
    found = {}
    for a, b in permutations(range(len(episodes)), 2):
        # A trial is judged by the rule that was fixed before it began, whichever way round it is shown.
        if trial := sources.verdicts.get((a, b)) or sources.verdicts.get((b, a)):
            comparison = compare_episodes(episodes[a], episodes[b], trial.alpha, trial.by)
        elif len(episodes) <= _MOST_COMPARED or 0 in (a, b):
            comparison = compare_episodes(episodes[a], episodes[b])
        else:
            continue
        pair = sources.runs[a], sources.runs[b]
        comparison.seeds_ignored = any(map(ignores_seeds, pair))
        intervals = {
            str(side): wilson_interval(n, comparison.pairs) for side, n in comparison.successes.items()
        }
        found[f"{a}-{b}"] = Verdict(
            comparison.verdict, comparison, intervals, setting_differences(*pair), task_difference(*pair)
        )
    return found


def _write_script(path: Path, variable: str, value: object) -> None:
    """A page on disk may load scripts, but not JSON. ASCII reads the same whatever a server says of it."""
    path.write_text(f"{variable} = JSON.parse({json.dumps(msgspec.json.encode(value).decode())});\n", "utf-8")


def _runs_table(content: Content) -> list[dict[str, str]]:
    """The summary's table, with each cell of a sweep under its values."""
    swept = {number: values for sweep in content.sweeps for number, values in sweep.cells}
    rows = []
    for number, run in enumerate(content.runs):
        summary, ticks = run.summary, run.summary.mean_ticks_to_success
        figures = {
            "scored_episodes": summary.episodes,
            "successes_without_takeover": run.successes,
            "ci95_low": round(run.interval[0], 4),
            "ci95_high": round(run.interval[1], 4),
            "seconds_to_success": "" if ticks is None else round(ticks / run.setup.rate_hz, 3),
            "calls_per_100_ticks": round(summary.calls_per_100_ticks, 3),
            "ticks": summary.ticks,
            "stalled_ticks": summary.stalled_ticks,
            "alarms": summary.alarms,
            "faults": sum(row.outcome == "fault" for row in run.rows),
        }
        rows.append({"run": run.name} | swept.get(number, {}) | {key: str(n) for key, n in figures.items()})
    return rows


def _table(runs: Sequence[Run]) -> list[dict[str, str]]:
    return [
        {"run": run.name, "episode": "" if row.number is None else str(row.number), "outcome": row.outcome}
        | {name: str(getattr(row.result, name)) for name in (*_CSV_FIELDS, *_CSV_TICKS)}
        | {
            "alarms": str(len(row.result.alarm_ticks)),
            "disturbances": str(len(row.result.disturbance_ticks)),
            "flags": " ".join(row.flags or ()),
            "reward": "" if row.result.reward is None else str(row.result.reward),
            "ending": "terminated" if row.result.terminated else "truncated" if row.result.truncated else "",
        }
        for run in runs
        for row in run.rows
    ]
