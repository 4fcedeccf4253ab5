"""`study horizon`: each cell is an ordinary `eval` run, in a folder of its own."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig, open_dict
from rich.table import Table

from policyloop.robot.cli.display import console
from policyloop.robot.cli.episodes import play
from policyloop.robot.cli.studies.training import Count, Training, trained_policies
from policyloop.robot.config.compose import compose, is_given, settings
from policyloop.robot.config.overrides import escape
from policyloop.robot.config.wiring import LoadedPolicy, make_loop, open_devices
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import claim, require_usable
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runs import choose_out, stored_config
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.studies.horizon import Cell, HorizonStudy, draw
from policyloop.robot.files import write_json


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
    with LoadedPolicy() as loaded:
        # The encoder's own policy stands in for those that are yet to be trained.
        _try_out(_as_eval(config, keys.training.checkpoint), horizons, loaded)
        with claim(out, stored_config(config, out), keys.resume):
            policies = trained_policies(config, keys.training, out) if config.retrain else [(None, out, None)]
            for expert, folder, path in policies:
                for context, results in _evaluate(_as_eval(config, path), horizons, folder, loaded):
                    study.cells.append(Cell.of(expert, context, results))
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
    if not config.retrain and config.training != compose("study", []).training:
        raise ConfigError("Given a policy, this study trains nothing. Leave out policy or training.")
    if config.retrain and ("steps" not in config.policy or config.policy.get("path") is not None):
        raise ConfigError("retrain=true makes its own flow policies. Leave it out to study your policy.")


def _as_eval(config: DictConfig, policy_path: Path | str | None) -> DictConfig:
    """The configuration with which `eval` would repeat a cell, once its horizon is set."""
    run, known = deepcopy(config), compose("eval", [])
    with open_dict(run):
        for key in set(config) - set(known):
            del run[key]
    run.resume = True
    if policy_path is not None:
        run.policy.path = escape(str(policy_path))
    return run


def _try_out(run: DictConfig, horizons: list[int], loaded: LoadedPolicy) -> None:
    """Refuse now what a cell would otherwise refuse after all the training."""
    with open_devices(run, loaded=loaded) as ends:
        if not ends.backend.simulated:
            raise ConfigError("A study needs a simulator. On an arm, use `policyloop eval` for each horizon.")
        for horizon in horizons:
            run.horizon = horizon
            make_loop(run, ends)


def _evaluate(
    run: DictConfig, horizons: list[int], folder: Path, loaded: LoadedPolicy
) -> Iterator[tuple[int, Results]]:
    """The policy's context length and its results, for each horizon."""
    with open_devices(run, loaded=loaded) as ends:
        for horizon in horizons:
            run.horizon = horizon
            with make_loop(run, ends) as loop:
                results = play(run, loop, folder / f"horizon_{horizon}", scored=True)
            yield 1 - loop.link.spec.history[0], results


def _table(study: HorizonStudy) -> Table:
    caption = "Brackets hold 95% intervals. Ticks are the mean to success, and calls are for each 100 ticks."
    first = "policy" if study.cells[0].expert is None else "expert"
    table = Table(
        first, "context", "horizon", "success", "ticks", "calls", caption=caption, caption_justify="left"
    )
    for cell in study.cells:
        summary = cell.summary
        table.add_row(
            cell.expert or cell.policy,
            str(cell.context),
            str(cell.horizon),
            share(summary.successes, summary.episodes),
            f"{cell.ticks_to_success[0]:.1f}" if summary.successes else "-",
            f"{summary.calls_per_100_ticks:.1f}",
            end_section=cell.horizon == study.cells[-1].horizon,
        )
    return table
