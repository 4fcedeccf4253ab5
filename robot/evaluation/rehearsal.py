"""What `eval` does with a recording: compare a policy's actions with it, and report a monitor's alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import build, settings, to_plain
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.monitors import Monitor
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.alarms import AlarmReport, find_alarms, report_alarms
from policyloop.robot.evaluation.folder import claim
from policyloop.robot.evaluation.held_out import warn_if_fitted_on
from policyloop.robot.evaluation.replay import attached, choose_episodes, recordings, warn_of_unused_keys
from policyloop.robot.evaluation.results import DETECTION_TICKS
from policyloop.robot.evaluation.runs import Frontend, stored_config
from policyloop.robot.files import write_json
from policyloop.robot.spec import Array, RobotSpec, names
from policyloop.robot.step import Step

FORMAT = 1
_PLOTTED_EPISODES = 3


@dataclass(frozen=True)
class _Trace:
    """One episode. Each array is (tick, action); `predicted` is NaN where the loop stalled."""

    episode: int
    predicted: Array
    recorded: Array
    still: Array
    """What standing still at each request's observation would have sent."""


class JointError(Struct):
    joint: str
    unit: str
    mean_error: float
    max_error: float
    bias: float
    """The mean of predicted minus recorded."""
    still_error: float
    """The mean error of standing still, which a useful policy must beat."""


class Rehearsal(Struct):
    format: int
    policy: str
    episodes: list[int]
    ticks: int
    joints: list[JointError]


class _Keys(Struct):
    max_ticks: Annotated[int, Meta(ge=1)] | None


def rehearse(
    config: DictConfig, loop: ControlLoop, out: Path, frontend: Frontend
) -> tuple[Rehearsal, AlarmReport | None]:
    """It writes `actions.json` and `actions.png`, and with a monitor `alarms.json`."""
    backend = loop.backend
    assert isinstance(backend, DatasetBackend)
    episodes = choose_episodes(backend.dataset, config.seed, config.episodes)
    if loop.spec.command:
        raise ConfigError("A dataset's actions are compared as they were recorded. Use action_space=native.")
    # In the loop the monitor would be shown the policy's actions, and those did not make the video.
    monitor, loop.controller.monitor = loop.controller.monitor, None
    traces = []
    backend.gives_tasks = config.instruction is None
    with claim(out, stored_config(config, out), resume=False):
        with frontend.progress_bar() as progress:
            for index in progress.track(episodes, description=out.name):
                recorded = backend.dataset.episodes[index].instruction
                loop.instruction = recorded if config.instruction is None else config.instruction
                traces.append(_roll_out(loop, backend, index, config.max_ticks))
        found = _sum_up(traces, loop.spec, loop.link.spec.name)
        write_json(out / "actions.json", found)
        _plot(traces, loop.spec, out / "actions.png")
        return found, None if monitor is None else _watch(config, backend, monitor, episodes, out, frontend)


def rehearse_monitor(config: DictConfig, out: Path, frontend: Frontend) -> AlarmReport:
    """The monitor alone, which needs neither a policy nor a control loop. It writes `alarms.json`."""
    settings(config, _Keys)
    warn_of_unused_keys(config)
    backend = build(config.backend)
    episodes = choose_episodes(backend.dataset, config.seed, config.episodes)
    monitor = attached(build(config.monitor), backend.spec)
    with claim(out, stored_config(config, out), resume=False):
        return _watch(config, backend, monitor, episodes, out, frontend)


def _watch(
    config: DictConfig,
    backend: DatasetBackend,
    monitor: Monitor,
    episodes: range,
    out: Path,
    frontend: Frontend,
) -> AlarmReport:
    warn_if_fitted_on(to_plain(config.monitor), backend.dataset, episodes)
    with frontend.progress_bar() as progress:
        played = recordings(backend, episodes, config.max_ticks)
        found = [
            find_alarms(monitor, each)
            for each in progress.track(played, len(episodes), description="monitor")
        ]
    report = report_alarms(found, backend.spec.rate_hz, DETECTION_TICKS)
    write_json(out / "alarms.json", report)
    return report


def _roll_out(loop: ControlLoop, backend: DatasetBackend, episode: int, max_ticks: int | None) -> _Trace:
    steps: list[Step] = []
    length = backend.dataset.episodes[episode].length
    loop.max_ticks = min(length, max_ticks or length)
    Episode(loop, episode, steps.append).run()
    predicted = np.array([np.where(step.stalled, np.nan, step.requested) for step in steps])
    seen = backend.recorded_states[[step.tick - max(0, step.observation_age) for step in steps]]
    return _Trace(
        episode, predicted, backend.recorded_actions[: len(steps)], _standing_still(loop.spec, seen)
    )


def _sum_up(traces: Sequence[_Trace], robot: RobotSpec, policy: str) -> Rehearsal:
    errors = np.concatenate([trace.predicted - trace.recorded for trace in traces])
    executed = ~np.isnan(errors).any(axis=1)
    still = np.concatenate([trace.still - trace.recorded for trace in traces])[executed]
    joints = [
        JointError(channel.name, channel.unit, *map(float, _figures(errors[executed, at], still[:, at])))
        for at, channel in enumerate(robot.action if executed.any() else ())
    ]
    return Rehearsal(FORMAT, policy, [trace.episode for trace in traces], int(executed.sum()), joints)


def _plot(traces: Sequence[_Trace], robot: RobotSpec, path: Path) -> None:
    traces = traces[:_PLOTTED_EPISODES]
    figure = Figure((2 + 3.6 * len(traces), 0.9 + 1.3 * len(robot.action)), layout="constrained")
    grid = figure.subplots(len(robot.action), len(traces), sharex="col", sharey="row", squeeze=False)
    for trace, column in zip(traces, grid.T, strict=True):
        seconds = np.arange(len(trace.recorded)) * robot.period_s
        for at, axes in enumerate(column):
            axes.plot(seconds, trace.recorded[:, at], color="0.65", linewidth=3, label="recorded")
            axes.plot(seconds, trace.predicted[:, at], color="tab:red", linewidth=1, label="predicted")
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(f"Episode {trace.episode}")
        column[-1].set_xlabel("Seconds")
    for channel, axes in zip(robot.action, grid[:, 0], strict=True):
        axes.set_ylabel(f"{channel.name}\n{channel.unit}", parse_math=False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def _figures(errors: Array, still: Array) -> tuple[float, float, float, float]:
    return np.abs(errors).mean(), np.abs(errors).max(), errors.mean(), np.abs(still).mean()


def _standing_still(robot: RobotSpec, states: Array) -> Array:
    actions = np.zeros((len(states), len(robot.action)))
    for at, channel in enumerate(robot.action):
        if not robot.increment_mask[at]:
            actions[:, at] = states[:, names(robot.state).index(channel.name)]
    return actions
