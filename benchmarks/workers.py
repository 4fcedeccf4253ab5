"""How much faster `eval` is with several workers than with one: whole commands, start-up included.

Runs are interleaved, so that a change in the machine's load falls on both sides. Use a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def run(workers: int, keys: list[str]) -> tuple[float, list[dict[str, object]]]:
    """The seconds that one command took, and its episodes without their measured times."""
    with TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-P",
            "-m",
            "policyloop.robot.cli",
            "eval",
            *keys,
            f"workers={workers}",
            f"out={out}",
        ]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        episodes = json.loads(Path(out, "results.json").read_text())["episodes"]
    return seconds, [episode | {"timing": None} for episode in episodes]


def measure(workers: int, rounds: int, keys: list[str]) -> str:
    seconds: dict[int, list[float]] = {1: [], workers: []}
    outcomes = []
    for turn in range(rounds):
        for count in sorted(seconds, reverse=turn % 2 == 1):
            taken, episodes = run(count, keys)
            seconds[count].append(taken)
            outcomes.append(episodes)
    if any(episodes != outcomes[0] for episodes in outcomes):
        raise SystemExit(f"The runs with {' '.join(keys)} gave different results.")
    ratios = [one / many for one, many in zip(seconds[1], seconds[workers], strict=True)]
    return (
        f"{statistics.median(seconds[1]):.1f} s | {statistics.median(seconds[workers]):.1f} s | "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("keys", nargs="*", help="more keys for eval, such as task=push")
    given = parser.parse_args()
    if given.workers < 2 or given.rounds < 1:
        parser.error("It takes at least 2 workers and 1 round.")
    print(f"| {given.episodes} episodes | 1 worker | {given.workers} workers | Speed-up: median (range) |")
    print("|---|---|---|---|", flush=True)
    for record in ("record=false", "record=true"):
        keys = [*given.keys, f"episodes={given.episodes}", record]
        print(f"| `{record}` | {measure(given.workers, given.rounds, keys)} |", flush=True)


if __name__ == "__main__":
    main()
