"""`evaluate`, `tune` and `compare`, as a program calls them."""

import logging
from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
from omegaconf import DictConfig, open_dict

from policyloop.robot.backend import Backend
from policyloop.robot.config.compose import is_given, settings
from policyloop.robot.config.overrides import escape
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.latency import MEASURED
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.monitors import Monitor
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.safety import SafetySettings
from policyloop.robot.control.spaces import ActionSpace
from policyloop.robot.control.strategies import Strategy
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.evaluation.comparison import (
    VOID_PAIRS,
    Comparison,
    Measure,
    compare_runs,
    task_difference,
)
from policyloop.robot.evaluation.folder import StoredRun
from policyloop.robot.evaluation.python_run import PythonFrontend, PythonRun
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.resuming import keep_checkpoints
from policyloop.robot.evaluation.runs import ConfiguredRun, Frontend, Run, RunKeys, choose_out, run_folder
from policyloop.robot.evaluation.trial import wants_trial
from policyloop.robot.evaluation.tuning import tuner
from policyloop.robot.evaluation.tuning.outcome import Tuning
from policyloop.robot.evaluation.tuning.subject import ConfiguredSubject, PythonSubject
from policyloop.robot.evaluation.tuning.tuner import TuneKeys
from policyloop.robot.evaluation.workers.executors import execute
from policyloop.robot.policy import Policy
from policyloop.robot.subscriber import Subscribers, as_subscribers
from policyloop.robot.transport.process import PolicyProcess

log = logging.getLogger(__name__)
P = ParamSpec("P")
_RUN_ARGUMENTS = ("episodes", "seed", "out", "record", "resume", "workers")


def _also_from_config(function: Callable[P, Results]) -> Callable[P, Results]:
    """With a configuration, only the arguments that were passed may override it, and not their defaults."""

    @wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> Results:
        given: dict[str, Any] = dict(zip(("backend", "policy"), args, strict=False)) | kwargs
        if isinstance(given.get("backend"), DictConfig) and len(args) <= 2:
            return _evaluate_config(given.pop("backend"), **given)
        return function(*args, **kwargs)

    return dispatch


@_also_from_config
def evaluate(
    backend: Backend | Callable[[], Backend] | DictConfig,
    policy: Policy | PolicyProcess | Callable[[], Policy] | str | Path | None = None,
    *,
    episodes: int = 20,
    seed: int = 0,
    out: Path | str | None = None,
    record: bool = True,
    resume: bool = False,
    workers: int = 1,
    subscribers: Subscribers = (),
    reset_scene: Callable[[], object] | None = None,
    judge: Callable[[], bool] | None = None,
    strategy: Strategy | str = "auto",
    horizon: int | None = None,
    monitor: Monitor | Callable[[], Monitor] | str | Path | None = None,
    corrector: ResidualCorrector | str | Path | None = None,
    mapping: Mapping | None = None,
    action_space: ActionSpace | None = None,
    motion: MotionSettings | None = None,
    latency_ms: float | str = 0,
    clock: str | TimeSource | None = None,
    safety: SafetySettings | None = None,
    workspace: Workspace | None = None,
    stop_file: Path | str | None = None,
    instruction: str | None = None,
    instruction_file: Path | str | None = None,
    max_ticks: int | None = None,
) -> Results:
    """Roll out scored episodes into a run folder, as `policyloop eval` does, and return their `Results`.

    `backend` is an object, which is left open, or a factory: anything that builds one without arguments, such
    as a class or a `functools.partial`. `policy` is an object, a factory, a `PolicyProcess`, a server's
    address, or whatever `load_policy` takes, which then runs in a process of its own. `monitor` and
    `corrector` may be shipped names or folders too. The options from `strategy` on are `run_episode`'s.

    Episode k uses the seed `seed + k`. `out` is the folder, by default a new one under runs/. With `record`
    it gets a LeRobot dataset. `resume=True` rolls out only the episodes that it lacks, and refuses other
    settings. An object's settings are its class and the attributes that its constructor names.

    `evaluate(config)` takes what `load_config` returns. The arguments from `episodes` to `judge` may still be
    passed, and override it.

    `workers` processes share the episodes of a simulator, and give the results of a serial run. Objects are
    pickled for them, so pass a factory for one that cannot be. A class or a factory in your own script needs
    the script's work under `if __name__ == "__main__":`. `subscribers` stay in this process, and get each
    episode's calls in the order of the seeds, once that episode has been stored.

    A physical arm needs two functions, unless its backend is `unattended`. `reset_scene()` is called before
    each episode, with the arm held at its start pose, and returns when the scene is ready. `judge()` is
    called after an episode that reached `max_ticks` or that the monitor stopped, and returns whether it
    succeeded. Both run on another thread and may wait for a person. The arm stops while `stop_file` exists,
    and is left at rest however the call ends.

    It prints nothing and installs no signal handler. A `Fault` or Ctrl-C ends it with the finished episodes
    stored.
    """
    if policy is None:
        raise ConfigError("evaluate needs a `policy`, or a configuration from load_config in place of both.")
    given = {"episodes": episodes, "seed": seed, "record": record, "resume": resume, "workers": workers}
    keys = settings({name: _plain(value) for name, value in given.items()} | {"confirm": False}, RunKeys)
    parts = {
        "backend": backend,
        "policy": policy,
        "strategy": strategy,
        "horizon": horizon,
        "monitor": monitor,
        "corrector": corrector,
        "mapping": mapping,
        "action_space": action_space,
        "motion": motion,
        "latency_ms": latency_ms,
        "clock": clock,
        "safety": safety,
        "workspace": workspace,
        "stop_file": stop_file,
        "instruction": instruction,
        "instruction_file": instruction_file,
        "max_ticks": max_ticks,
    }
    run = PythonRun(parts, run_folder(out, "eval", keys.resume), keys, as_subscribers(subscribers))
    return _execute(run, PythonFrontend(reset_scene, judge))


def _evaluate_config(
    config: DictConfig,
    subscribers: Subscribers = (),
    reset_scene: Callable[[], object] | None = None,
    judge: Callable[[], bool] | None = None,
    **overrides: Any,
) -> Results:
    if stray := [name for name in overrides if name not in _RUN_ARGUMENTS]:
        raise ConfigError(f"With a configuration, give `{stray[0]}` to load_config, as '{stray[0]}=...'.")
    if "strategy" not in config:
        raise ConfigError("This configuration describes no rollout. Call load_config without `command`.")
    if "trial" in config and wants_trial(config):
        raise ConfigError("A blinded trial needs an operator. Use `policyloop eval` or the console for it.")
    with open_dict(config := deepcopy(config)):
        for name, value in overrides.items():
            config[name] = escape(str(value)) if name == "out" and value is not None else _plain(value)
    keep_checkpoints(config)
    run = ConfiguredRun(config, choose_out(config, "eval"), subscribers=as_subscribers(subscribers))
    return _execute(run, PythonFrontend(reset_scene, judge))


def tune(
    backend: Backend | Callable[[], Backend] | DictConfig,
    policy: Policy | PolicyProcess | Callable[[], Policy] | str | Path | None = None,
    *,
    episodes: int = 1000,
    calls: int | None = None,
    max_calls_per_100_ticks: float | None = None,
    alpha: float = 0.05,
    seed: int = 500_000,
    out: Path | str | None = None,
    resume: bool = False,
    workers: int = 1,
    **options: Any,
) -> Tuning:
    """Find the strategy, horizon, join and monitor that suit a policy, as `policyloop tune` does.

    `backend`, `policy` and `options` are as for `evaluate`, but `latency_ms` is "measured" unless given. A
    `strategy` or a `horizon` that you give is kept. A latent `monitor` that only replans is tried with and
    without, and any other is kept. In place of all three, pass what `load_config` returns.

    `episodes` and `calls` are budgets for the whole of it. `max_calls_per_100_ticks` bounds how often the
    chosen settings ask the policy. Where no candidate is better than the default, it claims a gain with a
    chance of `alpha` at most. A physical arm does not move, and the result proposes a trial instead.
    """
    limits = {"calls": calls, "max_calls_per_100_ticks": max_calls_per_100_ticks, "alpha": alpha}
    keys = settings({name: _plain(value) for name, value in limits.items()}, TuneKeys)
    counts = {"episodes": episodes, "seed": seed, "resume": resume, "workers": workers, "record": False}
    given = {name: _plain(value) for name, value in counts.items()}
    folder = run_folder(out, "tune", resume)
    if not isinstance(backend, DictConfig):
        defaults = {name: each.default for name, each in signature(evaluate).parameters.items()}
        parts = {name: defaults[name] for name in list(defaults)[list(defaults).index("strategy") :]}
        if stray := [name for name in options if name not in parts]:
            raise unknown_name("option", stray[0], parts)
        if policy is None:
            raise ConfigError("tune needs a `policy`, or a configuration from load_config in place of both.")
        parts |= {"backend": backend, "policy": policy, "latency_ms": MEASURED} | options
        run = PythonRun(parts, folder, settings(given | {"confirm": False}, RunKeys), ())
        return tuner.tune(PythonSubject(run), keys, Frontend())
    if policy is not None or options:
        stray_name = next(iter(options), "policy")
        raise ConfigError(f"With a configuration, give `{stray_name}` to load_config, as '{stray_name}=...'.")
    with open_dict(config := deepcopy(backend)):
        config.update(given, out=escape(str(folder)))
        config.latency_ms = config.latency_ms or (0 if is_given(config, "latency_ms") else MEASURED)
    keep_checkpoints(config)
    return tuner.tune(ConfiguredSubject(config, folder), keys, Frontend())


def _execute(run: Run, frontend: PythonFrontend) -> Results:
    if frontend.has_functions and not run.keys.is_serial:
        raise ConfigError("`reset_scene` and `judge` are for a physical arm, and `workers` for a simulator.")
    log.info(f"The run's folder is {run.out}.")
    return execute(run, frontend)


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def compare(
    a: Results | Path | str, b: Results | Path | str, *, alpha: float = 0.05, by: Measure = "success"
) -> Comparison:
    """Say which of two runs did better on the seeds that they share, as `policyloop compare` does.

    Each is a run's folder or its `Results`. The `winner` is "A", "B", or None while that is undecided. Equal
    policies get a winner with a chance of `alpha` at most, however often you look. With `by="milestones"`, a
    pair of failures goes to the one that got further. Folders that were set different tasks get a warning.
    """
    for run in (a, b):
        if not isinstance(run, Results | Path | str):
            raise ConfigError(f"compare takes run folders or Results, not a {type(run).__name__}.")
    first, second = (run if isinstance(run, Results) else StoredRun(Path(run).expanduser()) for run in (a, b))
    found = compare_runs(first, second, alpha, by)
    if found.seeds_ignored:
        log.warning(VOID_PAIRS)
    if (
        isinstance(first, StoredRun)
        and isinstance(second, StoredRun)
        and (news := task_difference(first, second))
    ):
        log.warning(news)
    return found
