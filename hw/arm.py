"""What all physical backends share."""

from collections.abc import Mapping
from typing import Any

import msgspec

from hw.surroundings import Surroundings
from robot.backend import Backend
from robot.errors import ConfigError, unknown_name
from robot.spec import RobotSpec


class Arm(Backend):
    """A backend that leaves its cameras, and a twin's task, to `surroundings`.

    A subclass's `observe` returns `self.surroundings.observe(state, capture_ns)`. Where it overrides
    `counts` or `close`, it also calls the ones here.
    """

    def __init__(self, surroundings: Surroundings, details: Mapping[str, str] | None = None) -> None:
        self.surroundings = surroundings
        self.unattended = surroundings.unattended
        self.instruction = surroundings.instruction
        self.max_ticks = surroundings.max_ticks
        self.details = {**(details or {}), **surroundings.details}

    def reset(self, seed: int) -> None:
        self.surroundings.reset(seed)

    def counts(self) -> Mapping[str, int]:
        return self.surroundings.counts()

    def close(self) -> None:
        self.surroundings.close()


def read_pose(key: str, pose: Mapping[str, Any] | None, spec: RobotSpec) -> dict[str, float]:
    """A configured pose, checked against the arm's joints and their ranges."""
    channels = {channel.name: channel for channel in spec.action}
    try:
        values = msgspec.convert(pose or {}, dict[str, float], strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{key} must give a number for each joint that it names, not {pose!r}.") from error
    for name, value in values.items():
        if name not in channels:
            raise unknown_name(f"joint of {key}", name, channels)
        low, high = channels[name].low, channels[name].high
        if low is not None and high is not None and not low <= value <= high:
            raise ConfigError(f"{key}.{name} must be from {low:.3f} to {high:.3f}, not {value}.")
    return values
