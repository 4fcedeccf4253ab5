"""A robot's channel in a policy's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import OPENING, Channel

JOINT_UNITS = ("native", "deg", "lerobot_deg", "lerobot_range")
_GRIPPER_UNITS = {"opening": (0.0, 1.0), "percent": (0.0, 100.0), "closure": (1.0, 0.0)}
_LEROBOT_DEGREE = 2 * math.pi / 4096 * 4095 / 360
"""LeRobot divides a turn of 4,096 encoder ticks by 4,095."""


class Tweak(Struct, forbid_unknown_fields=True):
    """The policy sees `scale` * value + `offset`, after the unit's conversion, and under `name`."""

    name: str | None = None
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if not (self.scale and math.isfinite(self.scale) and math.isfinite(self.offset)):
            raise ValueError("scale and offset must be finite, and scale not 0")


@dataclass(frozen=True)
class Mapped:
    """The robot's value of `source` is `scale` * the value of `channel` + `offset`."""

    channel: Channel
    source: str
    scale: float = 1.0
    offset: float = 0.0


def gripper_ends(key: str, unit: str | Sequence[float]) -> tuple[float, float]:
    """The policy's values for closed and for open."""
    if isinstance(unit, str):
        if unit.lower() not in _GRIPPER_UNITS:
            raise unknown_name(key, unit, [*_GRIPPER_UNITS, "[closed,open]"])
        return _GRIPPER_UNITS[unit.lower()]
    numbers = isinstance(unit, Sequence) and all(isinstance(end, int | float) for end in unit)
    if not numbers or len(unit) != 2 or unit[0] == unit[1] or not all(map(math.isfinite, unit)):
        raise ConfigError(f"{key} must be its values when closed and when open, such as [1,-1], not {unit}.")
    return unit[0], unit[1]


def convert(channel: Channel, joints: str, gripper: tuple[float, float], tweak: Tweak) -> Mapped:
    unit, scale, offset = _gripper(*gripper) if channel.unit == OPENING else _joint(channel, joints)
    scale /= tweak.scale
    offset -= scale * tweak.offset
    name = tweak.name or channel.name
    if (unit, scale, offset) == (channel.unit, 1, 0):
        return Mapped(replace(channel, name=name), channel.name)
    low = high = None
    if channel.low is not None and channel.high is not None:
        low, high = sorted((end - offset) / scale for end in (channel.low, channel.high))
    return Mapped(Channel(name, unit, low, high), channel.name, scale, offset)


def _gripper(closed: float, open_: float) -> tuple[str, float, float]:
    scale = 1 / (open_ - closed)
    return "percent" if (closed, open_) == (0, 100) else "opening", scale, -closed * scale


def _joint(channel: Channel, unit: str) -> tuple[str, float, float]:
    if unit == "native" or channel.unit != "rad":
        return channel.unit, 1.0, 0.0
    if unit == "deg":
        return "deg", math.pi / 180, 0.0
    first, last = channel.sweep or (channel.low, channel.high)
    if first is None or last is None:
        raise ConfigError(f"mapping.joints={unit} needs the range of '{channel.name}', which has none.")
    if unit == "lerobot_deg":
        return "deg", math.copysign(_LEROBOT_DEGREE, last - first), (first + last) / 2
    return "range", (last - first) / 200, (first + last) / 2
