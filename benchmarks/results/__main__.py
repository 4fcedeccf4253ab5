"""Run every cell and fill page.md in, or run only the cells of the named sections."""

import argparse
import os
from pathlib import Path

from benchmarks.results import corrector, monitor, strategies, tuning, unshipped
from benchmarks.results.bench import EPISODES, FIRST_SEED, open_bench

SECTIONS = {
    "go1": strategies.go1,
    "metaworld": strategies.metaworld,
    "metaworld_latency": strategies.metaworld_latency,
    "metaworld_monitor": monitor.metaworld,
    "conveyor": strategies.conveyor,
    "auto": strategies.auto,
    "tune_go1": tuning.go1,
    "tune_conveyor": tuning.conveyor,
    "corrector": corrector.through_openpi,
    "monitor": monitor.ours,
    "unshipped": unshipped.trials,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="print these, and leave the page alone")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    parts = {}
    with open_bench(arguments.workers) as bench:
        for name in arguments.only or SECTIONS:
            parts |= SECTIONS[name](bench)
    if arguments.only:
        print(*parts.values(), sep="\n\n")
        return
    page = Path(__file__).with_name("page.md").read_text()
    Path("docs/results.md").write_text(page.format(episodes=EPISODES, first_seed=FIRST_SEED, **parts))


main()
