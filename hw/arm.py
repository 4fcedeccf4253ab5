"""What all physical backends share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import msgspec

from policyloop.hw.sensors import Sensors
from policyloop.hw.settings import check_position
from policyloop.robot.backend import Backend
from policyloop.robot.errors import BackendFault, ConfigError, unknown_name
from policyloop.robot.spec import RobotSpec

NOT_GIVEN: Mapping[str, float] = MappingProxyType({})
"""The default of a pose. None is the user's request to have no such pose."""


class Arm(Backend):
    """A backend that leaves its cameras, and a twin's task, to `sensors`.

    A subclass's `observe` returns `self.sensors.observe(state, capture_ns)`. Where it overrides
    `counts` or `close`, it also calls the ones here.
    """

    def __init__(self, sensors: Sensors, details: Mapping[str, str] | None = None) -> None:
        self.sensors = sensors
        self.unattended = sensors.unattended
        self.instruction = sensors.instruction
        self.max_ticks = sensors.max_ticks
        self.details = {**(details or {}), **sensors.details}

    def reset(self, seed: int) -> None:
        self.sensors.reset(seed)

    def counts(self) -> Mapping[str, int]:
        return self.sensors.counts()

    def close(self) -> None:
        self.sensors.close()

    def _set_poses(
        self,
        start: Mapping[str, Any] | None,
        raised: Mapping[str, Any] | None,
        park: Mapping[str, Any] | None,
    ) -> None:
        """Take the configured poses, once `spec` is known."""
        self.start_pose = read_pose("start_pose", start, self.spec)
        self.starts_as_trained = start is not None
        self.raised_pose = read_pose("raised_pose", raised, self.spec)
        self.park_pose = read_pose("park_pose", park, self.spec)


@contextmanager
def before_any_motion() -> Iterator[None]:
    """A fault that is found before the arm is powered is a mistake in the set-up."""
    try:
        yield
    except BackendFault as error:
        raise ConfigError(str(error)) from error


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
            check_position(f"{key}.{name}", value, channels[name].unit)
            raise ConfigError(f"{key}.{name} must be from {low:.3f} to {high:.3f}, not {value}.")
    return values
