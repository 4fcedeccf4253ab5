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
from policyloop.robot.evaluation.comparison import SIDES, Comparison, Measure, Side, compare
from policyloop.robot.evaluation.folder import StoredRun
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.statistics import share

NOT_PROMOTED = 3
_TASK_KEYS = ("task", "backend", "disturbance", "max_ticks", "teleop")
_WIRING_KEYS = ("backend.port", "backend.calibration", "backend.cameras", "backend.image_size", "teleop.port")
"""Those of the task's keys that make it no easier or harder."""
_UNINTERESTING = ("out", "resume", "record", "episodes", "seed", "workers", "executor", "trial", "link")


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
    found = compare(a.results.episodes, b.results.episodes, keys.alpha, keys.by)
    if not found.pairs:
        raise ConfigError(
            f"The runs have no finished seed in common: {_seeds(a)}, and {_seeds(b)}. "
            "Evaluate both with the same seed=."
        )
    _require_same_task(a, b, keys.gate)
    if keys.json:
        print(msgspec.json.encode(found).decode())
    else:
        _show_differences(a, b)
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


def _require_same_task(a: StoredRun, b: StoredRun, gate: bool) -> None:
    """A person may want to compare two tasks. A gate must not promote B for having had the easier one."""
    groups = {key.split(".")[0] for key in a.differences(b) if not key.startswith(_WIRING_KEYS)}
    if unequal := ", ".join(key for key in _TASK_KEYS if key in groups):
        news = f"The runs were not set the same task: they differ in {unequal}."
        if gate:
            raise ConfigError(f"{news} Evaluate both alike, or leave out gate=true.")
        print(f"Warning: {news}", file=sys.stderr)


def _show_differences(a: StoredRun, b: StoredRun) -> None:
    for key, (first, second) in a.differences(b).items():
        if key.split(".")[0] not in _UNINTERESTING:
            console.print(f"{key}: A has {first}, B has {second}")


def _seeds(run: StoredRun) -> str:
    seeds = [episode.seed for episode in run.results.episodes]
    return f"{run.root} has seeds {min(seeds)} to {max(seeds)}" if seeds else f"{run.root} has no episodes"
