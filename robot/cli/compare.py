"""Say which of two runs did better on the same seeds, or that this is still undecided.

The test stays valid however often you look, so compare runs in progress and stop them once it decides.

Examples:
  policyloop compare runs/old runs/new
  policyloop compare runs/old runs/new gate=true && cp -r runs/new_model deployed
  policyloop compare runs/trial/a runs/trial/b by=milestones
"""

import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.display import console
from policyloop.robot.config.compose import settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.comparison import (
    SIDES,
    VOID_PAIRS,
    Comparison,
    Measure,
    Side,
    compare_runs,
    setting_differences,
    task_difference,
)
from policyloop.robot.evaluation.folder import StoredRun
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.statistics import share

NOT_PROMOTED = 3


class _Keys(Struct):
    words: list[str]
    alpha: Annotated[float, Meta(gt=0, lt=1)]
    by: Measure
    gate: bool
    json: bool


def main(config: DictConfig) -> int:
    keys = settings(config, _Keys)
    if len(keys.words) != 2:
        raise ConfigError("Name two runs, as in: policyloop compare runs/old runs/new")
    a, b = (StoredRun(Path(word)) for word in keys.words)
    found = compare_runs(a, b, keys.alpha, keys.by)
    # A person may want to compare two tasks. A gate must not promote B for having had the easier one.
    if difference := task_difference(a, b):
        if keys.gate:
            raise ConfigError(f"{difference} Evaluate both alike, or leave out gate=true.")
        print(f"Warning: {difference}", file=sys.stderr)
    if keys.json:
        if found.seeds_ignored:  # The verdict, which says so otherwise, is not printed.
            print(f"Warning: {VOID_PAIRS}", file=sys.stderr)
        print(msgspec.json.encode(found).decode())
    else:
        for key, (first, second) in setting_differences(a, b).items():
            console.print(f"{key}: A has {first}, B has {second}")
        show(found, [str(a.root), str(b.root)], {"A": a.results, "B": b.results})
    return NOT_PROMOTED if keys.gate and found.winner != "B" else 0


def show(found: Comparison, names: list[str], runs: Mapping[Side, Results]) -> None:
    table = Table("", "", "success", "pairs won")
    for side, name in zip(SIDES, names, strict=True):
        table.add_row(side, name, share(found.successes[side], found.pairs), str(found.wins[side]))
    console.print(table)
    lead = 100 * (found.successes["B"] - found.successes["A"]) / max(found.pairs, 1)
    console.print(f"B against A: {lead:+.1f} points on {found.pairs} pairs.")
    if found.unpaired:
        console.print(f"{found.unpaired} episodes have no partner, and are left out.")
    for side, results in runs.items():
        if dropped := Counter(episode.stop_reason for episode in (*results.redone, *results.faults)):
            counts = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
            console.print(f"Attempts of {side} that are not counted: {counts}.")
    if any(episode.taken_over for results in runs.values() for episode in results.episodes):
        console.print("Episodes with a takeover count as failures here.")
    console.print(found.verdict, style="bold")
