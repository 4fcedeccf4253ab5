"""`study horizon`: each cell is an ordinary `eval` run, in a folder of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.table import Table

from robot.cli.config import is_given, settings
from robot.cli.display import console
from robot.cli.episodes import choose_out, play, stored_config
from robot.cli.study_training import Count, Training, derive, trained_policies
from robot.cli.wiring import make_loop, open_ends
from robot.errors import ConfigError
from robot.evaluation.folder import claim, require_usable
from robot.evaluation.statistics import share
from robot.evaluation.studies.horizon import Cell, HorizonStudy, draw
from robot.files import write_json


class _Keys(Struct):
    horizons: Annotated[list[Count], Meta(min_length=1)]
    retrain: bool | None
    training: Training
    episodes: Count
    seed: Annotated[int, Meta(ge=0)]
    resume: bool


def main(config: DictConfig) -> None:
    out, keys = choose_out(config, "study-horizon"), settings(config, _Keys)
    _settle(config, keys)
    require_usable(out, stored_config(config, out), keys.resume)
    horizons, study = sorted(set(keys.horizons)), HorizonStudy(first_seed=keys.seed)
    _try_out(config, keys.training.checkpoint, horizons)
    with claim(out, stored_config(config, out), keys.resume):
        policies = trained_policies(config, keys.training, out) if config.retrain else [(None, out, None)]
        for expert, folder, path in policies:
            for cell in _cells(_with_policy(config, path), expert, horizons, folder):
                study.cells.append(cell)
                write_json(out / "horizon.json", study)
        draw(study, out / "horizon.png")
    console.print(_table(study))
    console.print(f"Results: {out / 'horizon.json'}\nPlot: {out / 'horizon.png'}")


def _settle(config: DictConfig, keys: _Keys) -> None:
    """Write down what was left to be chosen, so that the stored configuration repeats the same study."""
    if is_given(config, "horizon") and config.horizon is not None:
        raise ConfigError("This study tries several horizons. List them, such as horizons=[1,8,32].")
    config.horizon = None
    if keys.retrain is None:
        config.retrain = not is_given(config, "policy")
        if not config.retrain and is_given(config, "training"):
            raise ConfigError("Given a policy, this study trains nothing. Leave out policy or training.")
    if config.retrain and ("steps" not in config.policy or config.policy.get("path") is not None):
        raise ConfigError("retrain=true makes its own flow policies. Leave it out to study your policy.")


def _try_out(config: DictConfig, checkpoint: str | None, horizons: list[int]) -> None:
    """Refuse now what a cell would refuse after the training. The encoder's own policy stands in."""
    run = _with_policy(config, checkpoint if config.retrain else None)
    with open_ends(run) as ends:
        if not ends.backend.simulated:
            raise ConfigError("A study needs backend=sim. On an arm, use `policyloop eval` for each horizon.")
        for run.horizon in horizons:
            make_loop(run, ends)


def _with_policy(config: DictConfig, path: Path | str | None) -> DictConfig:
    return derive("eval", config, shared=None, changes={} if path is None else {"policy.path": path})


def _cells(run: DictConfig, expert: str | None, horizons: list[int], folder: Path) -> Iterator[Cell]:
    run.resume = True
    with open_ends(run) as ends:
        for run.horizon in horizons:
            with make_loop(run, ends) as loop:
                results = play(run, loop, folder / f"horizon_{run.horizon}", scored=True)
            yield Cell.of(expert, 1 - loop.link.spec.history[0], results)


def _table(study: HorizonStudy) -> Table:
    table = Table("policy", "context", "horizon", "success (95% interval)", "calls per 100 ticks")
    for cell, following in zip(study.cells, [*study.cells[1:], study.cells[-1]], strict=True):
        summary = cell.summary
        success, calls = share(summary.successes, summary.episodes), f"{summary.calls_per_100_ticks:.1f}"
        last = following.horizon <= cell.horizon
        table.add_row(cell.title, str(cell.context), str(cell.horizon), success, calls, end_section=last)
    return table
