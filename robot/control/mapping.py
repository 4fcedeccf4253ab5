"""A robot as a policy sees it: other names, order, units and camera views."""

import math
from collections import abc
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from policyloop.robot.data.layout import UNKNOWN_UNIT
from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import OPENING, ActionKind, Array, Camera, Channel, RobotSpec, Sensor, names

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
    return Mapped(
        Channel(name, unit, low, high, action_kind=channel.action_kind), channel.name, scale, offset
    )


def _gripper(closed: float, open_: float) -> tuple[str, float, float]:
    scale = 1 / (open_ - closed)
    return "percent" if (closed, open_) == (0, 100) else "opening", scale, -closed * scale


def _joint(channel: Channel, unit: str) -> tuple[str, float, float]:
    if unit == "native" or channel.unit != "rad":
        return channel.unit, 1.0, 0.0
    if unit == "deg" or (channel.action_kind or ActionKind.JOINT_POSITION).is_incremental:
        return "deg", math.pi / 180, 0.0
    first, last = channel.sweep or (channel.low, channel.high)
    if first is None or last is None:
        raise ConfigError(
            f"{setting('mapping.joints', unit)} needs the range of '{channel.name}', which has none."
        )
    if unit == "lerobot_deg":
        return "deg", math.copysign(_LEROBOT_DEGREE, last - first), (first + last) / 2
    return "range", (last - first) / 200, (first + last) / 2


Pixels = Annotated[int, Meta(ge=0)]
_FLIPPED_AXES = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


class Picture(Struct, forbid_unknown_fields=True):
    """The camera `source`, cropped, then flipped, then resized."""

    source: str | None = None
    crop: tuple[Pixels, Pixels, Pixels, Pixels] | None = None
    """Top, left, height and width."""
    flip: Literal["none", "horizontal", "vertical", "both"] = "none"
    size: tuple[Pixels, Pixels] | None = None
    """Height and width. A size that the policy declares wins."""
    pad: bool | None = None
    """Whether resizing keeps the shape, and fills the rest with black."""

    def camera(self, name: str, source: Camera, key: str = "cameras") -> Camera:
        top, left, height, width = self.crop or (0, 0, source.height, source.width)
        if not (height and width) or top + height > source.height or left + width > source.width:
            raise ConfigError(
                f"mapping.{key}.{name}.crop is [top,left,height,width], and must lie within the "
                f"{source.height} x {source.width} of '{source.name}', not {list(self.crop or ())}."
            )
        return Camera(name, *(self.size or (height, width)), padded=bool(self.pad))

    def cut(self, image: Array) -> Array:
        if self.crop is not None:
            top, left, height, width = self.crop
            image = image[top : top + height, left : left + width]
        return np.ascontiguousarray(np.flip(image, _FLIPPED_AXES[self.flip]))


Order = abc.Sequence[str] | abc.Mapping[str, abc.Sequence[str]]
"""The robot's channels in the policy's order, as one list or in named groups."""


@dataclass(frozen=True)
class View:
    """`spec` is the robot as the policy is told of it. The dicts go by the names in `spec`."""

    spec: RobotSpec
    state: dict[str, Mapped]
    action: dict[str, Mapped]
    pictures: dict[str, Picture]
    relative: tuple[str, ...]
    sensors: dict[str, Picture]
    """By the policy's name. Only a depth sensor has more than a `source`."""


class Mapping:
    """The options are those of `configs/mapping/identity.yaml`. With none, the robot is shown as it is."""

    def __init__(
        self,
        *,
        cameras: abc.Mapping[str, Any] | None = None,
        image_size: abc.Sequence[int] | None = None,
        pad: bool = False,
        state: Order | None = None,
        action: Order | None = None,
        joints: str = "native",
        gripper: str | abc.Sequence[float] = "opening",
        action_gripper: str | abc.Sequence[float] | None = None,
        channels: abc.Mapping[str, Any] | None = None,
        relative: abc.Sequence[str] | bool = False,
        sensors: abc.Mapping[str, Any] | None = None,
    ) -> None:
        if joints.lower() not in JOINT_UNITS:
            raise unknown_name("mapping.joints", joints, JOINT_UNITS)
        self._joints = joints.lower()
        self._gripper = gripper_ends("mapping.gripper", gripper)
        self._action_gripper = gripper_ends("mapping.action_gripper", action_gripper or gripper)
        size = _parse("image_size", image_size, tuple[int, int] | None)
        self._plain = Picture(size=size, pad=pad)
        given = _parse("cameras", cameras or {}, dict[str, str | Picture])
        self._pictures = {name: self._picture(name, picture) for name, picture in given.items()}
        given = _parse("sensors", sensors or {}, dict[str, str | Picture])
        self._sensors = {name: self._picture(name, picture) for name, picture in given.items()}
        self._state = _parse("state", state, list[str] | dict[str, list[str]] | None)
        self._action = _parse("action", action, list[str] | dict[str, list[str]] | None)
        self._tweaks = _parse("channels", channels or {}, dict[str, Tweak])
        self._relative = _parse("relative", relative, list[str] | bool)

    def present(self, robot: RobotSpec) -> View:
        _require_known("joint in mapping.channels", self._tweaks, names([*robot.state, *robot.action]))
        self._require_convertible([*robot.state, *robot.action])
        state = self._channels("state", robot.state, self._state, self._gripper)
        # A policy that reads the joints in an order usually drives them in it too.
        inherited = self._state if sorted(_flat(self._state)) == sorted(names(robot.action)) else None
        action = self._channels("action", robot.action, self._action or inherited, self._action_gripper)
        if missing := set(names(robot.action)) - {mapped.source for mapped in action}:
            raise ConfigError(f"mapping.action must list every joint, and leaves out {sorted(missing)}.")
        offered = {camera.name: camera for camera in robot.cameras}
        pictures = self._pictures or {name: replace(self._plain, source=name) for name in offered}
        _require_known("camera in mapping.cameras", [str(each.source) for each in pictures.values()], offered)
        sensors, sensor_views = self._present_sensors(robot, pictures)
        spec = replace(
            robot,
            sensors=sensors,
            state=tuple(mapped.channel for mapped in state),
            action=tuple(mapped.channel for mapped in action),
            cameras=tuple(each.camera(name, offered[str(each.source)]) for name, each in pictures.items()),
        )
        by_name = ({mapped.channel.name: mapped for mapped in side} for side in (state, action))
        relative = self._relative_names(robot, action)
        return View(spec, next(by_name), next(by_name), pictures, relative, sensor_views)

    def _present_sensors(
        self, robot: RobotSpec, pictures: dict[str, Picture]
    ) -> tuple[tuple[Sensor, ...], dict[str, Picture]]:
        offered, views = {sensor.name: sensor for sensor in robot.sensors}, dict(self._sensors)
        sizes = {camera.name: (camera.height, camera.width) for camera in robot.cameras}
        for name, sensor in () if views else offered.items():
            # Depth stays aligned with its camera, under whatever name, crop and size that has.
            is_aligned = sensor.kind == "depth" and sizes.get(name) == sensor.shape[:2]
            twins = {new: each for new, each in pictures.items() if is_aligned and each.source == name}
            views |= twins or {name: Picture(name)}
        _require_known("sensor in mapping.sensors", [str(each.source) for each in views.values()], offered)
        shown = []
        for name, view in views.items():
            sensor = replace(offered[str(view.source)], name=name)
            if sensor.kind == "depth":
                size = view.camera(
                    name, Camera(str(view.source), sensor.shape[0], sensor.shape[1]), "sensors"
                )
                sensor = replace(sensor, shape=(size.height, size.width, *sensor.shape[2:]))
            elif view.crop or view.flip != "none":
                raise ConfigError(f"mapping.sensors.{name} is no depth image, so it has no crop or flip.")
            shown.append(sensor)
        return tuple(shown), views

    def offer(self, robot: RobotSpec) -> RobotSpec:
        """What a policy that adapts to its robot is shown. A network must get no input that it lacks."""
        view = self.present(robot)
        hidden = robot.unmeasured if self._state is None else ()
        state = tuple(mapped.channel for mapped in view.state.values() if mapped.source not in hidden)
        return replace(view.spec, state=state, unmeasured=())

    def _require_convertible(self, channels: abc.Sequence[Channel]) -> None:
        """Otherwise the policy would get other units than the user asked for, and nothing would say so."""
        units = {channel.unit for channel in channels}
        if units & {UNKNOWN_UNIT, "deg", "percent"}:  # Only a dataset has these. Its values pass through.
            return
        listed = ", ".join(dict.fromkeys(f"{channel.name} ({channel.unit})" for channel in channels))
        for key, unit, asked in (
            ("mapping.joints", "rad", self._joints != "native"),
            ("mapping.gripper", OPENING, {self._gripper, self._action_gripper} != {(0, 1)}),
        ):
            if asked and unit not in units:
                raise ConfigError(
                    f"{key} converts joints whose unit is '{unit}', and the robot has none: {listed}. "
                    "Leave it at its default, and convert with mapping.channels.JOINT.scale and offset."
                )

    def _picture(self, name: str, given: str | Picture) -> Picture:
        picture = Picture(given) if isinstance(given, str) else given
        pad = self._plain.pad if picture.pad is None else picture.pad
        return replace(picture, source=picture.source or name, size=picture.size or self._plain.size, pad=pad)

    def _channels(
        self, key: str, offered: abc.Sequence[Channel], order: Order | None, gripper: tuple[float, float]
    ) -> list[Mapped]:
        channels = {channel.name: channel for channel in offered}
        _require_known(f"joint in mapping.{key}", _flat(order), channels)
        groups = order if isinstance(order, dict) else {"": list(channels) if order is None else order}
        return [
            _grouped(convert(channels[name], self._joints, gripper, self._tweaks.get(name, Tweak())), group)
            for group, members in groups.items()
            for name in members
        ]

    def _relative_names(self, robot: RobotSpec, action: list[Mapped]) -> tuple[str, ...]:
        wanted = self._relative
        if isinstance(wanted, bool):
            # Beside an arm that takes positions, a base is left out as the grippers are.
            chosen = robot.arm_mask & ~robot.increment_mask if robot.position_mask.any() else robot.arm_mask
            wanted = names(compress(robot.action, chosen)) if wanted else []
        if set(wanted) & set(names(compress(robot.action, robot.increment_mask))):
            raise ConfigError("mapping.relative is for positions, and these are velocities or deltas.")
        measured = [name for name in names(robot.action) if name in names(robot.state)]
        _require_known("joint in mapping.relative", wanted, measured)
        return tuple(mapped.channel.name for mapped in action if mapped.source in wanted)


def _grouped(mapped: Mapped, group: str) -> Mapped:
    channel = replace(mapped.channel, group=group or mapped.channel.group)
    return Mapped(channel, mapped.source, mapped.scale, mapped.offset)


def _flat(order: Order | None) -> list[str]:
    if isinstance(order, abc.Mapping):
        return [name for members in order.values() for name in members]
    return list(order or ())


def _require_known(kind: str, given: abc.Iterable[str], valid: abc.Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise unknown_name(kind, name, dict.fromkeys(valid))


def _parse(key: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"mapping.{key} cannot be {value!r}: {error}.") from None
