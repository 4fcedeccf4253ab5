"""`eval -m`: a sweep's progress while it runs, and its table."""

import time
from collections.abc import Sequence
from datetime import timedelta

from rich.table import Column, Table

from policyloop.robot.cli.display import episode_line, offer_report, progress_bar, say
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.grid import expand, label
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runs import Run
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.sweep import SWEEP, SWEEP_CSV, SweepRunner, open_sweep


def main(arguments: Sequence[str]) -> None:
    with open_sweep(expand(arguments), Terminal()) as sweep:
        try:
            _roll_out(sweep)
        finally:  # The table is given for whatever was finished, however the sweep ends.
            if sweep.results:
                say(_table(sweep))
            say(f"Table: {sweep.root / SWEEP_CSV} and {sweep.root / SWEEP}")
            offer_report(sweep.root)


def _roll_out(sweep: SweepRunner) -> None:
    shown, total, started_s = dict(sweep.done), sum(sweep.wanted.values()), time.monotonic()
    earlier = sum(shown.values())

    def show(run: Run, results: Results) -> None:
        folder, done = run.out.name, sum(sweep.done.values())
        has_gained, shown[folder] = sweep.done[folder] > shown[folder], sweep.done[folder]
        name = label(run.values) or folder
        unfinished = (sweep.cells[each] for each, wanted in sweep.wanted.items() if sweep.done[each] < wanted)
        current = next((label(cell.values) for cell in unfinished), sweep.root.name)
        progress.update(bar, completed=done, description=current)
        if has_gained and results.setup.clock == "wall":
            say(f"{name}, {episode_line(results.episodes[-1])}")
        if has_gained and sweep.done[folder] == sweep.wanted[folder]:
            seconds = (time.monotonic() - started_s) / max(done - earlier, 1) * (total - done)
            left = f". {total - done} episodes and about {timedelta(seconds=round(seconds))} left"
            say(
                f"{name}: {share(results.summary.successes, results.summary.episodes)}{left * (done < total)}"
            )

    say(f"{len(sweep.cells)} cells, {total - earlier} of {total} episodes to roll out, in {sweep.root}")
    # On the wall clock a live bar would fight with the operator's prompts.
    with progress_bar(all(each.setup.clock == "virtual" for each in sweep.previews.values())) as progress:
        bar = progress.add_task("", total=total, completed=earlier)
        sweep.roll_out(show)


def _table(sweep: SweepRunner) -> Table:
    rows = [
        (cell, _figures(sweep.results[name]) if name in sweep.results else {})
        for name, cell in sweep.cells.items()
    ]
    headings = list(dict.fromkeys(heading for _, figures in rows for heading in figures))
    table = Table(
        *(Column(key, overflow="fold") for key in sweep.sweep.keys),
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
    if summary.mean_reward is not None:
        figures["reward"] = f"{summary.mean_reward:.4g}"
    if results.setup.monitored:
        figures["alarms"] = str(summary.alarms)
    if results.faults:
        figures["faults"] = str(len(results.faults))
    return figures
