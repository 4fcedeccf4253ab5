"""What a LeRobot robot's numbers mean. LeRobot does not say, so the user declares it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from policyloop.hw.settings import parse
from policyloop.hw.units import check_position, check_rates
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import OPENING, Channel, require_positive

_ENDS = {"centered": (-100.0, 100.0), "percent": (0.0, 100.0)}
_UNITS = ("deg", "rad", "m", *_ENDS)


class Declared(Struct, frozen=True):
    """One joint's keys. The stack sees `sign * angle + offset`, in radians or metres."""

    unit: str
    range: tuple[float, float] | None = None
    """The limits in `unit`, or the degrees at the ends of a scale. For a gripper: closed, then open."""
    gripper: bool | None = None
    sign: Literal[1, -1] = 1
    offset: float = 0.0
    max_speed: float | None = None
    max_acceleration: float | None = None
    travel: float | None = None
    """Radians between its stops, where an SO or Koch arm has been modified."""

    def __post_init__(self) -> None:
        if self.unit not in _UNITS:
            raise unknown_name("unit", self.unit, _UNITS)
        if not all(map(math.isfinite, (self.offset, *(self.range or ())))):
            raise ConfigError("range and offset must be finite.")
        if self.range and self.range[0] == self.range[1]:
            raise ConfigError("The two ends of range must differ.")
        if self.travel is not None:
            require_positive("travel", self.travel)


@dataclass(frozen=True, slots=True)
class Joint:
    """A channel, which is `scale * feature + shift`."""

    feature: str
    unit: str
    channel: Channel
    scale: float
    shift: float
    travel: float | None


def read_joints(
    joints: Mapping[str, Any], features: Collection[str], max_speed: float, max_acceleration: float
) -> list[Joint]:
    """A joint for each of the robot's action `features`, in their order."""
    by_name = {feature.removesuffix(".pos"): feature for feature in features}
    for name in joints:
        if name not in by_name:
            raise unknown_name("joint", name, by_name)
    if missing := [name for name in by_name if name not in joints]:
        raise ConfigError(
            f"Declare the unit and range of {', '.join(missing)}, as in "
            f"'backend.joints.{missing[0]}={{unit:deg,range:[-90,90]}}'. "
            "What is not a position, such as a wheel's speed, takes a constant under backend.fixed."
        )
    return [
        _joint(name, feature, parse(joints[name], Declared, f"Joint '{name}'"), max_speed, max_acceleration)
        for name, feature in by_name.items()
    ]


def _joint(name: str, feature: str, given: Declared, max_speed: float, max_acceleration: float) -> Joint:
    is_gripper = "gripper" in name if given.gripper is None else given.gripper
    span = given.range or (_ENDS.get(given.unit) if is_gripper else None)
    if span is None:
        raise ConfigError(f"Joint '{name}' needs a range, such as [-90, 90].")
    if is_gripper:
        if given.sign != 1 or given.offset:
            raise ConfigError(f"Gripper '{name}' takes no sign or offset. Give range as [closed, open].")
        theirs, ours, unit = span, [0.0, 1.0], OPENING
    else:
        if span[0] > span[1]:
            raise ConfigError(f"The range of '{name}' must run from low to high. To reverse it, set sign=-1.")
        factor = 1.0 if given.unit in ("rad", "m") else math.pi / 180
        ours = [given.sign * factor * end + given.offset for end in span]
        theirs, unit = _ENDS.get(given.unit, span), "m" if given.unit == "m" else "rad"
    if unit == "m" and given.max_speed is None:
        raise ConfigError(f"Joint '{name}' is in metres, so it needs a max_speed of its own.")
    speed = max_speed if given.max_speed is None else given.max_speed
    acceleration = max_acceleration if given.max_acceleration is None else given.max_acceleration
    check_rates(f"'{name}'", speed, acceleration, unit)
    check_position(f"The offset of '{name}'", given.offset, unit)
    check_position(f"The travel of '{name}'", given.travel)
    if given.unit == "rad":
        check_position(f"The range of '{name}'", span)
    scale = (ours[1] - ours[0]) / (theirs[1] - theirs[0])
    channel = Channel(name, unit, min(ours), max(ours), speed, acceleration)
    return Joint(feature, given.unit, channel, scale, ours[0] - scale * theirs[0], given.travel)
