"""A sweep's progress while it runs, and its table on the terminal and on disk."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.table import Column, Table

from policyloop.robot.cli.display import episode_line, progress_bar
from policyloop.robot.cli.episodes import offer_report, say
from policyloop.robot.config.grid import label
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.sweep import SWEEP, SWEEP_CSV, Sweep, write_sweep

log = logging.getLogger(__name__)
_SAVE_EVERY_S = 2.0
"""Within a cell the files may lag by this much. A resume reads the cells' own folders."""


class Scoreboard:
    def __init__(self, root: Path, sweep: Sweep) -> None:
        self._root, self._sweep = root, sweep
        self._cells = {cell.folder: cell for cell in sweep.cells}
        self._wanted: dict[str, int] = {}
        self._done: dict[str, int] = {}
        self._previews: dict[str, Preview] = {}
        self._results: dict[str, Results] = {}
        self._started = self._saved = time.monotonic()
        self._played = 0

    def expect(self, folder: str, episodes: int, preview: Preview, earlier: Results | None) -> None:
        self._wanted[folder], self._previews[folder], self._done[folder] = episodes, preview, 0
        if earlier is not None:
            self._note(folder, earlier)

    @contextmanager
    def showing(self) -> Iterator[None]:
        """The table is given for whatever was finished, however the sweep ends."""
        write_sweep(self._root, self._sweep)
        total = sum(self._wanted.values())
        say(f"{len(self._cells)} cells, {self._left()} of {total} episodes to play, in {self._root}")
        # On the wall clock a live bar would fight with the operator's prompts.
        virtual = all(preview.setup.clock == "virtual" for preview in self._previews.values())
        try:
            with progress_bar(visible=virtual) as self._progress:
                self._bar = self._progress.add_task("", total=total, completed=total - self._left())
                yield
        finally:
            if self._results:
                say(self._table())
            write_sweep(self._root, self._sweep)
            say(f"Table: {self._root / SWEEP_CSV} and {self._root / SWEEP}")
            offer_report(self._root)
        notes = (self._previews[folder].latency_warning(results) for folder, results in self._results.items())
        if note := next(filter(None, notes), None):
            log.info(note)

    def update(self, out: Path, results: Results) -> None:
        folder, before = out.name, self._done[out.name]
        self._note(folder, results)
        self._played += (gained := max(0, self._done[folder] - before))
        name = label(self._cells[folder].values) or folder
        unfinished = (self._cells[each] for each, wanted in self._wanted.items() if self._done[each] < wanted)
        current = next((label(cell.values) for cell in unfinished), self._root.name)
        self._progress.update(self._bar, completed=sum(self._done.values()), description=current)
        if gained and results.setup.clock == "wall":
            say(f"{name}, {episode_line(results.episodes[-1])}")
        finished = gained and self._done[folder] == self._wanted[folder]
        if finished:
            say(f"{name}: {share(results.summary.successes, results.summary.episodes)}{self._outlook()}")
        if finished or time.monotonic() - self._saved > _SAVE_EVERY_S:
            write_sweep(self._root, self._sweep)
            self._saved = time.monotonic()

    def _note(self, folder: str, results: Results) -> None:
        self._done[folder] = min(len(results.episodes), self._wanted[folder])
        self._cells[folder].summary = results.summary if results.episodes else None
        if results.episodes:
            self._results[folder] = results

    def _left(self) -> int:
        return sum(self._wanted.values()) - sum(self._done.values())

    def _outlook(self) -> str:
        seconds = (time.monotonic() - self._started) / self._played * self._left()
        return f". {self._left()} episodes and about {timedelta(seconds=round(seconds))} left" * (seconds > 0)

    def _table(self) -> Table:
        rows = [
            (cell, _figures(self._results[name]) if name in self._results else {})
            for name, cell in self._cells.items()
        ]
        headings = list(dict.fromkeys(heading for _, figures in rows for heading in figures))
        table = Table(
            *(Column(key, overflow="fold") for key in self._sweep.keys),
            *(Column(heading, overflow="fold") for heading in headings),
            caption="Brackets hold 95% intervals. Calls are per 100 ticks.",
            caption_justify="left",
        )
        for cell, figures in rows:
            table.add_row(*cell.values.values(), *(figures.get(heading, "-") for heading in headings))
        return table


def _figures(results: Results) -> dict[str, str]:
    summary, ticks = results.summary, results.summary.mean_ticks_to_success
    figures = {
        "success": share(summary.successes, summary.episodes),
        "ticks to\nsuccess": "-" if ticks is None else f"{ticks:.1f}",
        "calls": f"{summary.calls_per_100_ticks:.1f}",
        "stalled": f"{summary.stalled_ticks / max(summary.ticks, 1):.0%}",
    }
    if any(episode.taken_over for episode in results.episodes):
        figures["without\ntakeover"] = share(summary.successes - summary.aided_successes, summary.episodes)
    if results.setup.monitored:
        figures["alarms"] = str(summary.alarms)
    if results.faults:
        figures["faults"] = str(len(results.faults))
    return figures
