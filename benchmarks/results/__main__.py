"""Run every cell, and fill page.md in."""

import os
from pathlib import Path

from benchmarks.results import monitor, plots, strategies
from benchmarks.results.bench import EPISODES, FIRST_SEED, open_bench

DOCS = Path("docs")


def main() -> None:
    policies = [task + release for task in monitor.TASKS for release in ("", strategies.RELEASE)]
    with open_bench(policies, workers=os.cpu_count() or 1) as bench:
        monitor.start(bench)
        comparison = monitor.comparison(bench)
        strategies.start(bench)
        sweep = strategies.sweep(bench)
        plots.draw(DOCS / "images/latency.png", {"conveyor": sweep}, "Latency, ms", spread=2)
        costs = {"pick_place, shoved, 110 ticks": monitor.cost_curves(bench)}
        plots.draw(DOCS / "images/calls.png", costs, "Policy calls per 100 ticks")
        page = Path(__file__).with_name("page.md").read_text()
        (DOCS / "results.md").write_text(
            page.format(
                episodes=EPISODES,
                first_seed=FIRST_SEED,
                sweep=strategies.sweep_table(sweep),
                leads=strategies.conveyor_leads(bench),
                long_belt=strategies.long_belt(bench),
                comparison=comparison,
                detection=monitor.detection(bench),
                webcam=monitor.webcam(bench),
                variants=monitor.variants(bench),
                **{task: strategies.details(bench, task) for task in strategies.DETAILS},
            )
        )


main()
