"""A policy's actions on recorded observations, against the actions that were recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from msgspec import Struct

from policyloop.robot.control.episode import Episode
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.spec import Array, RobotSpec, names
from policyloop.robot.step import Step

FORMAT = 1
_PLOTTED_EPISODES = 3


@dataclass(frozen=True)
class Take:
    """One episode. Each array is (tick, action); `predicted` is NaN where no planned row played."""

    episode: int
    predicted: Array
    recorded: Array
    still: Array
    """What standing still at each plan's observation would have sent."""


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


def rehearse(loop: ControlLoop, backend: DatasetBackend, episode: int, max_ticks: int | None) -> Take:
    steps: list[Step] = []
    length = backend.dataset.episodes[episode].length
    loop.max_ticks = min(length, max_ticks or length)
    Episode(loop, episode, steps.append).run()
    predicted = np.array([np.where(step.stalled, np.nan, step.requested) for step in steps])
    seen = backend.recorded_states[[step.tick - max(0, step.observation_age) for step in steps]]
    return Take(episode, predicted, backend.recorded_actions[: len(steps)], _standing_still(loop.spec, seen))


def sum_up(takes: Sequence[Take], robot: RobotSpec, policy: str) -> Rehearsal:
    errors = np.concatenate([take.predicted - take.recorded for take in takes])
    played = ~np.isnan(errors).any(axis=1)
    still = np.concatenate([take.still - take.recorded for take in takes])[played]
    joints = [
        JointError(channel.name, channel.unit, *map(float, _figures(errors[played, at], still[:, at])))
        for at, channel in enumerate(robot.action if played.any() else ())
    ]
    return Rehearsal(FORMAT, policy, [take.episode for take in takes], int(played.sum()), joints)


def plot(takes: Sequence[Take], robot: RobotSpec, path: Path) -> None:
    takes = takes[:_PLOTTED_EPISODES]
    figure = Figure((2 + 3.6 * len(takes), 0.9 + 1.3 * len(robot.action)), layout="constrained")
    grid = figure.subplots(len(robot.action), len(takes), sharex="col", sharey="row", squeeze=False)
    for take, column in zip(takes, grid.T, strict=True):
        seconds = np.arange(len(take.recorded)) * robot.period_s
        for at, axes in enumerate(column):
            axes.plot(seconds, take.recorded[:, at], color="0.65", linewidth=3, label="recorded")
            axes.plot(seconds, take.predicted[:, at], color="tab:red", linewidth=1, label="predicted")
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(f"Episode {take.episode}")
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
        if channel.is_gripper or not robot.action_kind.is_incremental:
            actions[:, at] = states[:, names(robot.state).index(channel.name)]
    return actions
