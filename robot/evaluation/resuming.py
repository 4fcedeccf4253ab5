"""A run carries on with the shipped checkpoints and the strategy that it began with, not with newer ones."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from policyloop.robot import checkpoints
from policyloop.robot.config.compose import keep_when_amended, to_plain
from policyloop.robot.config.userfile import target_of
from policyloop.robot.control.strategies import Async, Auto
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.evaluation.folder import (
    CONFIG,
    RESULTS,
    StoredRun,
    flatten,
    read_config,
    read_shipped_uses,
)
from policyloop.robot.evaluation.shipped_use import ShippedUse, current_uses

log = logging.getLogger(__name__)
_NEWER_KEYS = {
    "policyloop.robot.control.strategies.Async": "strategy.adaptive",
    "policyloop.robot.control.strategies.Auto": "strategy.smooth",
}
"""Each of these strategies behaves as it did before it had the key, if that is None."""


def keep_checkpoints(config: DictConfig) -> None:
    """If `config` resumes a run, make it name the released checkpoints which that run used."""
    if config.get("resume") is not True or config.get("out") is None:
        return
    out = Path(str(config.out)).expanduser()
    has_views = "console" in config and not (out / CONFIG).is_file()
    runs = sorted(file.parent for file in out.glob(f"*/{CONFIG}")) if has_views else [out]
    names = {key: name for root in runs for key, name in pin_run(config, root).items()}
    # A trial's candidates are made from the command line, and then each follows its own run.
    if names and not (config.get("trial") and config.trial.b):
        keep_when_amended(config, [f"{key}={name}" for key, name in names.items()])
        announce(out, names.values())


def pin_run(config: DictConfig, root: Path) -> dict[str, str]:
    """Set the keys of `config` that would take other files than the run in `root` had, and return them."""
    wanted, names = current_uses(flatten(to_plain(config))), {}
    strategy = target_of(to_plain(config).get("strategy"))
    if (newer := _NEWER_KEYS.get(strategy or "")) and _began_before(newer, root):
        OmegaConf.update(config, newer, None, force_add=True)
    for key, use in _outdated(root).items():
        # A study has not yet decided whether it trains, and so whether it needs this key.
        is_implied = key == "training.checkpoint" and OmegaConf.select(config, key, default="") is None
        if is_implied or (key in wanted and (wanted[key].kind, wanted[key].task) == (use.kind, use.task)):
            names[key] = _name(use, root)
    return _set(config, names)


def pin_cell(config: DictConfig, root: Path, others: Iterable[Path]) -> dict[str, str]:
    """As `pin_run`. A cell that a resume adds to a sweep takes the release that the `others` have."""
    if (root / CONFIG).is_file():
        return pin_run(config, root)
    wanted = current_uses(flatten(to_plain(config)))
    earlier = (
        _name(use, other) for other in others for key, use in _outdated(other).items() if key in wanted
    )
    if (example := next(earlier, None)) is None:
        return {}
    return _set(config, {key: f"{use.task}@{example.partition('@')[2]}" for key, use in wanted.items()})


def pin_parts(parts: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """The arguments of `evaluate`, with shipped names replaced by those that the run in `root` used."""
    names = {
        use.kind: _name(use, root)
        for key, use in _outdated(root).items()
        if key == f"{use.kind}.folder" and _is_shipped(parts[use.kind], use.task)
    }
    if (root / RESULTS).is_file():  # Such a run stores only its policy's fingerprint.
        name = checkpoints.released_policy(StoredRun(root).results.setup.fingerprint)
        if name is not None and _is_shipped(parts["policy"], task := name.partition("@")[0]):
            files = checkpoints.digest(checkpoints.released("policy")[name], "policy")
            if not ShippedUse("policy", task, files).is_current:
                names["policy"] = name
    announce(root, names.values())
    if type(strategy := parts["strategy"]) is Async and _began_before("strategy.adaptive", root):
        return {**parts, **names, "strategy": Async(strategy.fade, None)}
    if type(strategy) is Auto and _began_before("strategy.smooth", root):
        return {**parts, **names, "strategy": Auto(None)}
    return {**parts, **names}


def _began_before(key: str, root: Path) -> bool:
    return (root / CONFIG).is_file() and read_config(root).get(key) is None


def announce(root: Path, names: Iterable[str]) -> None:
    if listed := ", ".join(sorted(set(names))):
        log.warning(f"{root} began with the released checkpoints {listed}, and carries on with them.")


def _outdated(root: Path) -> dict[str, ShippedUse]:
    uses = read_shipped_uses(root) if (root / CONFIG).is_file() else {}
    return {key: use for key, use in uses.items() if not use.is_current}


def _name(use: ShippedUse, root: Path) -> str:
    if (name := use.released_name) is None:
        raise ConfigError(
            f"The run in {root} used {use}. Carry it on with the version of policyloop that began it, "
            f"or choose another {argument('out')}."
        )
    return name


def _set(config: DictConfig, names: dict[str, str]) -> dict[str, str]:
    for key, name in names.items():
        OmegaConf.update(config, key, name)
    return names


def _is_shipped(part: object, task: str) -> bool:
    if not isinstance(part, str | Path):
        return False
    return part == task or Path(part).resolve() == (checkpoints.SHIPPED / task).resolve()
