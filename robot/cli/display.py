"""What the commands print."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import quoted
from policyloop.robot.evaluation.folder import DATASET, RESULTS
from policyloop.robot.evaluation.results import DETECTION_TICKS, Results, unaided_score
from policyloop.robot.evaluation.statistics import share

console = Console(markup=False, highlight=False, soft_wrap=True, emoji=False)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = ("Warning: " if warning else "") + self.format(record)
        with suppress(OSError):  # After a hang-up there is no terminal, and the arm must still be parked.
            console.print(text, style="yellow" if warning else None)


@contextmanager
def show_log() -> Iterator[None]:
    """Print the stack's own notices within the block. Logging is otherwise left alone."""
    logger = logging.getLogger("policyloop")
    handlers, level, logger.handlers = logger.handlers, logger.level, [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)


def progress_bar(visible: bool = True) -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    return Progress(
        *columns, TimeRemainingColumn(elapsed_when_finished=True), console=console, disable=not visible
    )


def episode_line(episode: EpisodeResult) -> str:
    rate = f" at {episode.rate_hz:.2f} Hz" if episode.rate_hz else ""
    return (
        f"seed {episode.seed}: {episode.stop_reason} after {episode.ticks} ticks{rate}, "
        f"{episode.policy_calls} policy calls, {episode.stalled_ticks} stalled ticks, "
        f"{len(episode.alarm_ticks)} alarms"
    )


def results_table(runs: Mapping[str, Results]) -> Table:
    """One column a run. Rows that apply to none of them are left out."""
    table = Table("", *runs, caption="Brackets hold 95% intervals.", caption_justify="left")
    figures = [_figures(results) for results in runs.values()]
    for label in figures[0]:
        if any(cells := [column[label] for column in figures]):
            table.add_row(label, *(cell or "-" for cell in cells))
    return table


def _figures(results: Results) -> dict[str, str]:
    summary, setup = results.summary, results.setup
    ticks, join = summary.mean_ticks_to_success, summary.join_second_difference
    faults = Counter(str(episode.stop_reason) for episode in results.faults)
    paced = [(episode.ticks, episode.rate_hz) for episode in results.episodes if episode.rate_hz]
    seconds = sum(ticks / rate for ticks, rate in paced)
    overruns = sum(episode.overruns for episode in results.episodes)
    watched = setup.monitored
    unreachable = sum(episode.unreachable_ticks for episode in results.episodes)
    taken_over = sum(episode.intervention_ticks for episode in results.episodes)
    recovered = sum((Counter(episode.device_counts) for episode in results.episodes), Counter[str]())
    return {
        "strategy": f"{setup.strategy}, horizon {setup.horizon}",
        "success": share(summary.successes, summary.episodes),
        "success without takeover": (
            share(unaided_score(summary)[0], summary.episodes) if summary.aided_successes else ""
        ),
        "faults, not counted": ", ".join(f"{count} {reason}" for reason, count in faults.items()),
        "mean time to success": f"{ticks:.1f} ticks, {ticks / setup.rate_hz:.2f} s" if ticks else "",
        "mean reward": "" if summary.mean_reward is None else f"{summary.mean_reward:.4g}",
        "policy calls per 100 ticks": f"{summary.calls_per_100_ticks:.1f}",
        "stalled ticks": f"{summary.stalled_ticks} of {summary.ticks}",
        "clipped ticks": f"{summary.clipped_ticks} of {summary.ticks}",
        "second difference at joins": "" if join is None else f"{join:.3f}",
        "ticks out of reach": f"{unreachable} of {summary.ticks}" if unreachable else "",
        "ticks taken over": f"{taken_over} of {summary.ticks}" if taken_over else "",
        "attempts redone": str(len(results.redone) or ""),
        "devices": ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in recovered.items()),
        "alarms": str(summary.alarms) if watched else "",
        f"flagged within {DETECTION_TICKS} ticks": (
            share(summary.disturbances_flagged, summary.disturbances)
            if watched and summary.disturbances
            else ""
        ),
        "ticks to the next alarm": _delays(summary.ticks_to_alarm) if watched else "",
        "calm successes with an alarm": (
            share(summary.calm_successes_alarmed, summary.calm_successes)
            if watched and summary.calm_successes
            else ""
        ),
        "rate": f"{sum(ticks for ticks, _ in paced) / seconds:.2f} Hz, {overruns} overruns" if paced else "",
        "a request's time, ms": "" if summary.timing is None else summary.timing.describe(),
    }


def _delays(ticks_to_alarm: list[int | None]) -> str:
    if not (known := [ticks for ticks in ticks_to_alarm if ticks is not None]):
        return ""
    missed = len(ticks_to_alarm) - len(known)
    return f"median {median(known):g}, at most {max(known)}" + (f", none after {missed}" if missed else "")


def report_run(results: Results, out: Path) -> None:
    if results.episodes:
        say(results_table({out.name: results}))
    say(f"Results: {out / RESULTS}")
    if (out / DATASET).exists():
        say(f"Dataset: {out / DATASET}")
    offer_report(out)


def offer_report(out: Path) -> None:
    say(f"Report: policyloop report {quoted(out)}")


def offer_stop_file(path: Path) -> None:
    create = "echo stop >" if sys.platform == "win32" else "touch"
    say(f"To stop the arm from another terminal: {create} {quoted(path)}")


def say(text: object) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal, which must not hide why the run ended.
        console.print(text)
