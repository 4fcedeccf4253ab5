"""Success over open-loop horizon and context length: the study that writes `horizon.json`.

Each cell is an ordinary `eval` run, in a folder of its own. Its policies are made as `collect` and `train`
would make them, and finished steps are not repeated.
"""

import logging
import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from msgspec import Meta, Struct
from omegaconf import DictConfig, open_dict

from policyloop.robot.config.compose import build, compose, is_given, settings
from policyloop.robot.config.overrides import escape
from policyloop.robot.config.wiring import LoadedPolicy, make_loop, open_devices
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import claim, require_usable
from policyloop.robot.evaluation.results import Results, Summary
from policyloop.robot.evaluation.runs import ConfiguredRun, Frontend, roll_out, stored_config
from policyloop.robot.evaluation.statistics import share
from policyloop.robot.evaluation.studies.growth import mean_margin
from policyloop.robot.files import write_json
from policyloop.robot.training import train

log = logging.getLogger(__name__)
FORMAT = 1
Estimate = tuple[float, float, float]
"""A value, and the ends of its 95% interval."""
Count = Annotated[int, Meta(ge=1)]
_EXPERT_ACTIONS = 12
"""How many an expert predicts, and executes, at a time."""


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


class _Keys(Struct):
    horizons: Annotated[list[Count], Meta(min_length=1)]
    retrain: bool | None
    training: Training
    episodes: Count
    seed: Annotated[int, Meta(ge=0)]
    resume: bool


class Cell(Struct, kw_only=True):
    expert: str | None
    """Whose demonstrations the policy learned from. None for a policy that the study did not train."""
    context: int
    """Ticks from the oldest observation that the policy reads to the newest, both included."""
    horizon: int
    policy: str
    fingerprint: str
    summary: Summary
    successes: list[bool]
    """For each seed in order, so that cells can be compared in pairs."""
    ticks: list[int]
    """Likewise. A policy that lingers shows here before it shows in the success rate."""

    @classmethod
    def of(cls, expert: str | None, context: int, results: Results) -> Self:
        return cls(
            expert=expert,
            context=context,
            horizon=results.setup.horizon,
            policy=results.setup.policy,
            fingerprint=results.setup.fingerprint,
            summary=results.summary,
            successes=[episode.success for episode in results.episodes],
            ticks=[episode.ticks for episode in results.episodes],
        )

    @property
    def success_percent(self) -> Estimate:
        low, high = self.summary.ci95
        return 100 * self.summary.success_rate, 100 * low, 100 * high

    @property
    def ticks_to_success(self) -> Estimate:
        """The mean, with Student's interval. NaN where there are too few successes."""
        wins = list(compress(self.ticks, self.successes))
        mean, margin = float(np.mean(wins or math.nan)), mean_margin(np.array(wins))
        return mean, mean - margin, mean + margin

    @property
    def title(self) -> str:
        return self.policy if self.expert is None else f"{self.expert} expert"


class HorizonStudy(Struct, kw_only=True):
    format: int = FORMAT
    first_seed: int
    cells: list[Cell] = []


def study_horizon(config: DictConfig, out: Path, frontend: Frontend) -> HorizonStudy:
    keys = settings(config, _Keys)
    _settle(config, keys)
    require_usable(out, stored_config(config, out), keys.resume)
    horizons, study = sorted(set(keys.horizons)), HorizonStudy(first_seed=keys.seed)
    with LoadedPolicy() as loaded:
        # The encoder's own policy stands in for those that are yet to be trained.
        _try_out(_as_eval(config, keys.training.checkpoint), horizons, loaded)
        with claim(out, stored_config(config, out), keys.resume):
            policies = (
                _trained_policies(config, keys.training, out, frontend)
                if config.retrain
                else [(None, out, None)]
            )
            for expert, folder, path in policies:
                for context, results in _evaluate(_as_eval(config, path), horizons, folder, loaded, frontend):
                    study.cells.append(Cell.of(expert, context, results))
                    write_json(out / "horizon.json", study)
            draw(study, out / "horizon.png")
    return study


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
    with open_devices(run, loaded=loaded) as devices:
        if not devices.backend.simulated:
            raise ConfigError("A study needs a simulator. On an arm, use `policyloop eval` for each horizon.")
        for horizon in horizons:
            run.horizon = horizon
            make_loop(run, devices)


def _evaluate(
    run: DictConfig, horizons: list[int], folder: Path, loaded: LoadedPolicy, frontend: Frontend
) -> Iterator[tuple[int, Results]]:
    """The policy's context length and its results, for each horizon."""
    with open_devices(run, loaded=loaded) as devices:
        for horizon in horizons:
            run.horizon = horizon
            with make_loop(run, devices) as loop:
                results = roll_out(ConfiguredRun(run, folder / f"horizon_{horizon}"), loop, frontend)
            yield 1 - loop.link.spec.history[0], results


def _trained_policies(
    config: DictConfig, training: Training, out: Path, frontend: Frontend
) -> Iterator[tuple[str, Path, Path]]:
    """Each policy's expert, its own folder, and its checkpoint."""
    for expert in dict.fromkeys(training.experts):
        demos = out / expert / "demos"
        _collect(config, training, expert, demos, frontend)
        for context in sorted(set(training.contexts)):
            folder = out / expert / f"context_{context}"
            log.info(f"The {expert} expert's policy with a context of {context}:")
            train(_training_config(config, training, demos, history_of(context), folder), frontend)
            yield expert, folder, folder / "policy"


def _collect(config: DictConfig, training: Training, expert: str, out: Path, frontend: Frontend) -> None:
    pausing = ["policy=pausing_expert", f"policy.pause_ticks={training.pause_ticks}"]
    keys = [
        *(pausing if expert == "pausing" else []),
        f"policy.rows={_EXPERT_ACTIONS}",
        f"horizon={_EXPERT_ACTIONS}",
    ]
    run = compose("collect", [*keys, f"episodes={training.demonstrations}", "resume=true"])
    for key, node in config.items_ex(resolve=False, keys=("backend", "noise", "task", "task_name", "link")):
        run[key] = node
    if "varied_starts" in run.task:
        run.task.varied_starts = True
    with open_devices(run) as devices, make_loop(run, devices) as loop:
        summary = roll_out(ConfiguredRun(run, out), loop, frontend).summary
    log.info(f"The {expert} expert succeeded in {share(summary.successes, summary.episodes)}.")


def _training_config(
    config: DictConfig, training: Training, demos: Path, history: list[int], folder: Path
) -> DictConfig:
    """It also writes the checkpoint that the training starts from."""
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
    return compose("train", [f"{key}={value}" for key, value in keys.items()])


def history_of(context: int) -> list[int]:
    """The ticks t - context + 1 to t, as offsets from t."""
    return list(range(1 - context, 1))


def draw(study: HorizonStudy, path: Path) -> None:
    titles = list(dict.fromkeys(cell.title for cell in study.cells))
    figure = Figure((1 + 4.2 * len(titles), 5.4), layout="constrained")
    grid = figure.subplots(2, len(titles), squeeze=False, sharex=True, sharey="row")
    for (top, bottom), title in zip(grid.T, titles, strict=True):
        cells = [cell for cell in study.cells if cell.title == title]
        _panel(top, cells, lambda cell: cell.success_percent)
        _panel(bottom, cells, lambda cell: cell.ticks_to_success)
        top.set(title=title, ylim=(-3, 103))
        bottom.set_xlabel("Horizon, actions executed between predictions")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    grid[0, 0].set_ylabel("Success, % (95% interval)")
    grid[1, 0].set_ylabel("Mean ticks to success")
    figure.savefig(path, dpi=100, metadata={"Software": None})


def _panel(axes: Axes, cells: list[Cell], measure: Callable[[Cell], Estimate]) -> None:
    contexts = sorted({cell.context for cell in cells})
    for index, context in enumerate(contexts):
        curve = [cell for cell in cells if cell.context == context]
        apart = 1.07 ** (index - (len(contexts) - 1) / 2)  # So that the intervals do not hide each other.
        value, *ends = np.array([measure(cell) for cell in curve]).T
        x, errors = [cell.horizon * apart for cell in curve], np.abs(np.array(ends) - value)
        axes.errorbar(x, value, errors, marker="o", elinewidth=0.8, label=f"context {context}")
    horizons = sorted({cell.horizon for cell in cells})
    axes.set_xscale("log")
    axes.set_xticks(horizons, list(map(str, horizons)))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
