"""Say which of two runs did better on the same seeds, or that this is still undecided.

The test stays valid however often you look, so compare runs in progress and stop them once it decides.

Examples:
  policyloop compare runs/old runs/new
  policyloop compare runs/old runs/new gate=true && cp -r runs/new_model deployed
  policyloop compare runs/trial/a runs/trial/b by=milestones
"""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.table import Table

from robot.cli.config import settings
from robot.cli.display import console
from robot.errors import ConfigError
from robot.evaluation.betting import SIDES
from robot.evaluation.comparison import Comparison, Measure, compare
from robot.evaluation.statistics import share
from robot.evaluation.stored import StoredRun

NOT_PROMOTED = 3
_SCENE_KEYS = ("task", "backend", "disturbance", "max_ticks")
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
    if keys.json:
        print(msgspec.json.encode(found).decode())
    else:
        _show_differences(a, b)
        show(found, [str(a.root), str(b.root)])
    return NOT_PROMOTED if keys.gate and found.winner != "B" else 0


def show(found: Comparison, names: list[str]) -> None:
    table = Table("", "", "success", "pairs won")
    for side, name in zip(SIDES, names, strict=True):
        table.add_row(side, name, share(found.successes[side], found.pairs), str(found.wins[side]))
    console.print(table)
    lead = 100 * (found.successes["B"] - found.successes["A"]) / max(found.pairs, 1)
    console.print(f"B against A: {lead:+.1f} points on {found.pairs} pairs.")
    if found.unpaired:
        console.print(f"{found.unpaired} episodes have no partner, and are left out.")
    console.print(found.verdict, style="bold")


def _show_differences(a: StoredRun, b: StoredRun) -> None:
    differences = {
        key: values for key, values in a.differences(b).items() if key.split(".")[0] not in _UNINTERESTING
    }
    for key, (first, second) in differences.items():
        console.print(f"{key}: A has {first}, B has {second}")
    if any(key.split(".")[0] in _SCENE_KEYS for key in differences):
        console.print("Warning: the runs were not set the same task.", style="yellow")
    if any(episode.taken_over for run in (a, b) for episode in run.results.episodes):
        console.print("Episodes with a takeover count as failures here.")


def _seeds(run: StoredRun) -> str:
    seeds = [episode.seed for episode in run.results.episodes]
    return f"{run.root} has seeds {min(seeds)} to {max(seeds)}" if seeds else f"{run.root} has no episodes"
