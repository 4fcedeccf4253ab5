"""How commands are paced on a physical arm, and the slow moves between episodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec, names, require_positive

_EXITS = ("hold", "park")
_FASTEST_HZ = 1000
_START_SLACK = 0.25
"""In radians or opening. Two arms of one kind have sweeps that differ by about this much."""
_BLOCKED = 0.08
"""A slow joint this far from its command, as a share of its range, is taken to be blocked."""


@dataclass(frozen=True)
class MotionSettings:
    speed_scale: float = 1.0
    """Below 1, time is stretched: the arm takes the same path, more slowly."""
    servo_rate_hz: float | None = None
    """Commands are interpolated at about this rate. None is the policy's rate."""
    action_latency_ms: float = 0.0
    """How much later than in the training data the arm obeys. Actions are executed that much ahead."""
    approach_speed: float = 0.2
    """The top speed towards the start and park poses, and back into range, as a share of the limit."""
    on_exit: Literal["hold", "park"] = "hold"

    def __post_init__(self) -> None:
        for key in ("speed_scale", "approach_speed"):
            if not 0 < getattr(self, key) <= 1:
                raise ConfigError(f"motion.{key} must be above 0 and at most 1, not {getattr(self, key)}.")
        if self.servo_rate_hz is not None:
            require_positive("motion.servo_rate_hz", self.servo_rate_hz)
            if self.servo_rate_hz > _FASTEST_HZ:
                raise ConfigError(f"motion.servo_rate_hz may be at most {_FASTEST_HZ}.")
        if not 0 <= self.action_latency_ms < math.inf:
            raise ConfigError(f"motion.action_latency_ms must be 0 or more, not {self.action_latency_ms}.")
        if self.on_exit not in _EXITS:
            raise unknown_name("motion.on_exit", self.on_exit, _EXITS)

    def commands_per_tick(self, robot: RobotSpec) -> int:
        """A stretched tick is always divided, or the servos would cover each step at full speed."""
        rate_hz = self.servo_rate_hz or robot.rate_hz
        if rate_hz < robot.rate_hz:
            raise ConfigError(f"motion.servo_rate_hz must be at least the policy's {robot.rate_hz:g} Hz.")
        return round(rate_hz / (robot.rate_hz * self.speed_scale))

    def divide(self, robot: RobotSpec, previous: Array, command: Array) -> Array:
        """The commands that carry out one tick. Lying between two safe commands, they keep the limits."""
        count = self.commands_per_tick(robot)
        commands = np.array([command]) if count == 1 else np.linspace(previous, command, count + 1)[1:]
        for column, kind in enumerate(robot.action_kinds):
            if kind.is_incremental:
                share = self.speed_scale if kind is ActionKind.JOINT_VELOCITY else 1 / count
                commands[:, column] = share * command[column]
        return commands

    def approach(self, robot: RobotSpec, start: Array, pose: Mapping[str, float]) -> Array:
        """Commands, one a tick, that ease from `start` to `pose`. Joints left out stay where they are."""
        goal = np.array([pose.get(name, now) for name, now in zip(names(robot.action), start, strict=True)])
        speeds = approach_speeds(self, robot)
        ticks = math.ceil(math.pi / 2 * np.max(np.abs(goal - start) / speeds) * robot.rate_hz)
        eased = (1 - np.cos(np.linspace(0, math.pi, ticks + 1)[1:, None])) / 2
        return np.asarray(start + eased * (goal - start))


def approach_speeds(motion: MotionSettings, robot: RobotSpec) -> Array:
    """Each channel's top speed in a slow move."""
    return np.array([motion.approach_speed * (channel.max_speed or 1.0) for channel in robot.action])


def find_lag(robot: RobotSpec, command: Array, state: Array) -> str | None:
    """In words, the first joint that is far from the position it was sent to."""
    measured = dict(zip(names(robot.state), state, strict=True))
    for channel, sent in compress(zip(robot.action, command, strict=True), robot.position_mask):
        gap, span = abs(measured[channel.name] - sent), (channel.high or 0) - (channel.low or 0)
        if gap > _BLOCKED * span:
            return f"'{channel.name}' is {gap:.2f} {channel.unit} behind"
    return None


def _posed(robot: RobotSpec) -> list[Channel]:
    """The channels that a pose can name."""
    positions = robot.position_mask
    return (
        list(compress(robot.action, positions | ~robot.arm_mask))
        if ActionKind.JOINT_POSITION is robot.action_kind or positions.any()
        else []
    )


def fit_start(pose: Mapping[str, float], robot: RobotSpec) -> dict[str, float]:
    """The joints of a policy's start that this arm is sent positions for, each within its range."""
    fitted = {}
    for channel in _posed(robot):
        if (position := pose.get(channel.name)) is not None:
            fitted[channel.name] = float(np.clip(position, channel.low, channel.high))
            if abs(fitted[channel.name] - position) > _START_SLACK:
                raise ConfigError(
                    f"The policy's episodes began with '{channel.name}' at {position:.3g} {channel.unit}, "
                    f"and this arm has {channel.low:.3g} to {channel.high:.3g}. Check the calibration and "
                    f"the policy's units, or set backend.start_pose.{channel.name}."
                )
    return fitted


def check_pose(key: str, pose: Mapping[str, float], robot: RobotSpec) -> None:
    if pose and not _posed(robot):
        raise ConfigError(f"{key} needs a backend that takes joint positions, not {robot.action_kind}.")
    channels = {channel.name: channel for channel in _posed(robot)}
    for name, position in pose.items():
        if name not in channels:
            raise unknown_name(f"joint in {key}", name, channels)
        low, high = channels[name].low, channels[name].high
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if not isinstance(position, int | float) or not (math.isfinite(position) and low <= position <= high):
            raise ConfigError(f"{key}.{name} must lie between {low:.3g} and {high:.3g}, not {position!r}.")
