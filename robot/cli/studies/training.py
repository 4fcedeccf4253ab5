"""The policies of `study horizon`, made by `collect` and `train`. Finished steps are not repeated."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.cli import train
from policyloop.robot.cli.display import console
from policyloop.robot.cli.episodes import play
from policyloop.robot.config.compose import build, compose
from policyloop.robot.config.wiring import make_loop, open_devices
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.studies.horizon import history_of

Count = Annotated[int, Meta(ge=1)]
_ROWS = 12
"""What an expert plans, and plays, at a time."""


class Training(Struct, forbid_unknown_fields=True):
    experts: Annotated[list[Literal["memoryless", "pausing"]], Meta(min_length=1)]
    contexts: Annotated[list[Annotated[int, Meta(ge=1, le=64)]], Meta(min_length=1)]
    demonstrations: Annotated[int, Meta(ge=2)]
    pause_ticks: Count
    steps: Count
    checkpoint: str | None
    seed: Annotated[int, Meta(ge=0)]
    device: str
    threads: Count | None


def trained_policies(config: DictConfig, training: Training, out: Path) -> Iterator[tuple[str, Path, Path]]:
    """Each policy's expert, its own folder, and its checkpoint."""
    for expert in dict.fromkeys(training.experts):
        demos = out / expert / "demos"
        _collect(config, training, expert, demos)
        for context in sorted(set(training.contexts)):
            folder = out / expert / f"context_{context}"
            console.print(f"The {expert} expert's policy with a context of {context}:")
            _train(config, training, demos, history_of(context), folder)
            yield expert, folder, folder / "policy"


def _collect(config: DictConfig, training: Training, expert: str, out: Path) -> None:
    pausing = ["policy=pausing_expert", f"policy.pause_ticks={training.pause_ticks}"]
    keys = [*(pausing if expert == "pausing" else []), f"policy.rows={_ROWS}", f"horizon={_ROWS}"]
    run = compose("collect", [*keys, f"episodes={training.demonstrations}", "resume=true"])
    for key, node in config.items_ex(resolve=False, keys=("backend", "task", "task_name", "link")):
        run[key] = node
    if "varied_starts" in run.task:
        run.task.varied_starts = True
    with open_devices(run) as ends, make_loop(run, ends) as loop:
        summary = play(run, loop, out, scored=True).summary
    console.print(f"The {expert} expert succeeded in {share(summary.successes, summary.episodes)}.")


def _train(config: DictConfig, training: Training, demos: Path, history: list[int], folder: Path) -> None:
    starter = folder / "starter"
    if not (folder / "policy").exists():
        build(config.starter)(training.checkpoint, config.task_name, demos, history, training.seed, starter)
    keys = {
        "dataset": demos,
        "checkpoint": starter,
        "fit": "policy",
        "steps.flow": training.steps,
        "seed": training.seed,
        "device": training.device,
        "threads": training.threads or "null",
        "out": folder / "policy",
        "resume": "true",
    }
    train.main(compose("train", [f"{key}={value}" for key, value in keys.items()]))
