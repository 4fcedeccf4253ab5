"""Measure the named benchmarks, or all of them, and print a table for each. Keep the machine quiet."""

import argparse
import os
from importlib import import_module

BENCHMARKS = (
    "round_trip",
    "slow_link",
    "reaction",
    "steadiness",
    "models",
    "batching",
    "evaluation",
    "footprint",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.performance", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--quick", action="store_true", help="few samples, to see that it runs")
    given = parser.parse_args()
    if unknown := set(given.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {', '.join(unknown)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from benchmarks.performance.figures import as_table

    for name in given.names or BENCHMARKS:
        figures = import_module(f"benchmarks.performance.{name}").measure(given.quick)
        print(f"### {name}\n\n{as_table(figures)}\n", flush=True)


if __name__ == "__main__":
    main()
