"""A run: what is rolled out, and the folder that it is stored in."""

import time
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import at_default, choices_of, to_plain, to_yaml
from policyloop.robot.config.targets import join
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import CONFIG, read_config

_EXECUTION_KEYS = ("workers", "executor", "ray")


class RunKeys(Struct):
    episodes: Annotated[int, Meta(ge=1)] | None
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    record: bool
    resume: bool
    confirm: bool


def choose_out(config: DictConfig, command: str) -> Path:
    """The folder that `out` names, or else a new one under runs/."""
    if config.out is not None:
        return Path(config.out)
    if config.get("resume"):
        raise ConfigError("resume=true needs out=, the folder of the run to carry on.")
    stem = f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(path for n in count(1) if not (path := Path(stem if n == 1 else f"{stem}-{n}")).exists())


def stored_config(config: DictConfig, out: Path) -> str:
    """Who plays the episodes changes no result, so that is left out."""
    left_out = _EXECUTION_KEYS if "executor" in config else ("console",)
    values = {key: item for key, item in to_plain(config).items() if key not in left_out} | {"out": str(out)}
    if (out / CONFIG).is_file():
        _forget_later_keys(values, list(read_config(out)), config)
    return to_yaml(values, choices_of(config))


def _forget_later_keys(node: dict[str, Any], stored: list[str], config: DictConfig, parent: str = "") -> None:
    """A key that is newer than the run, and left at its default, must not stop the run from resuming."""
    for name, item in list(node.items()):
        key = join(parent, name)
        if isinstance(item, dict) and any(known.startswith(f"{key}.") for known in stored):
            _forget_later_keys(item, stored, config, key)
        elif key not in stored and item != {} and at_default(config, key):
            del node[name]
