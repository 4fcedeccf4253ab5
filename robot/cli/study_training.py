"""The policies of `study horizon`, made by `collect` and `train`. Finished steps are not repeated."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from omegaconf import DictConfig, OmegaConf

from robot.cli import train
from robot.cli.config import build, compose
from robot.cli.display import console
from robot.cli.episodes import play
from robot.cli.text import escape
from robot.cli.wiring import make_loop, open_ends
from robot.errors import ConfigError
from robot.evaluation.statistics import share
from robot.evaluation.studies.horizon import history_of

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


def derive(
    command: str,
    config: DictConfig,
    shared: Collection[str] | None,
    changes: Mapping[str, object],
    *arguments: str,
) -> DictConfig:
    """Another command's configuration, with the study's values for the `shared` keys (None is all)."""
    run = OmegaConf.to_container(compose(command, arguments), resolve=False)
    ours = OmegaConf.to_container(config, resolve=False)
    if not (isinstance(run, dict) and isinstance(ours, dict)):
        raise ConfigError("A configuration must be a mapping.")
    derived = DictConfig(run | {key: ours[key] for key in shared or run if key in ours})
    for key, value in changes.items():
        OmegaConf.update(derived, key, escape(str(value)) if isinstance(value, Path | str) else value)
    return derived


def _collect(config: DictConfig, training: Training, expert: str, out: Path) -> None:
    pausing = ["policy=pausing_expert", f"policy.pause_ticks={training.pause_ticks}"]
    keys = [*(pausing if expert == "pausing" else []), f"policy.rows={_ROWS}", f"horizon={_ROWS}"]
    changes = {"episodes": training.demonstrations, "resume": True}
    if "varied_starts" in config.task:
        changes["task.varied_starts"] = True
    run = derive("collect", config, ("backend", "task", "task_name", "link"), changes, *keys)
    with open_ends(run) as ends, make_loop(run, ends) as loop:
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
