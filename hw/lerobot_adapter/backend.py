"""The backend around a LeRobot robot. LeRobot does not state its units, so the user declares them."""

import logging
import math
import re
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from policyloop.hw.arm import NOT_GIVEN, Arm, before_any_motion
from policyloop.hw.lerobot_adapter.commands import Commands
from policyloop.hw.lerobot_adapter.connection import Connection, make_robot, reporting
from policyloop.hw.sensors import Sensors
from policyloop.hw.settings import check_position, check_rates, parse
from policyloop.robot.backend import Observation
from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.spec import (
    OPENING,
    ActionKind,
    Array,
    Camera,
    Channel,
    RobotSpec,
    Sensor,
    require_positive,
)

log = logging.getLogger(__name__)

_RETRIES = 2
_BASE_TIMEOUT_S = 0.5
"""That of LeKiwi's own host."""
_BASE_RAMP_S = 0.25
"""How long a base takes to reach its top speed, unless it has a max_acceleration."""
_SENSOR_KINDS = {"vel": "velocity", "dq": "velocity", "pos": "position", "q": "position", "tau": "torque"}
_SENSOR_KINDS |= {word: word for word in ("tactile", "force", "torque", "current", "velocity", "temperature")}
_SENSOR_KINDS |= dict.fromkeys(("fx", "fy", "fz"), "force") | dict.fromkeys(("tx", "ty", "tz"), "torque")

_ENDS = {"centered": (-100.0, 100.0), "percent": (0.0, 100.0)}
_UNITS = ("deg", "rad", "m", *_ENDS, "deg/s", "rad/s", "m/s")


class LeRobotArm(Arm):
    """`type` and `robot` are LeRobot's own settings. `joints` declares what its numbers mean."""

    def __init__(
        self,
        type: str,
        robot: Mapping[str, Any] | None = None,
        joints: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
        rate_hz: float = 30.0,
        max_speed: float = 2.0,
        max_acceleration: float = 30.0,
        power_on_connect: bool = False,
        cameras: Mapping[str, Any] | None = None,
        feed: str | None = None,
        latency_ms: float = 0.0,
        start_pose: Mapping[str, float] | None = NOT_GIVEN,
        park_pose: Mapping[str, float] | None = None,
        raised_pose: Mapping[str, float] | None = None,
    ) -> None:
        for key, value in {"robot": robot, "joints": joints, "fixed": fixed}.items():
            if not isinstance(value, Mapping | None):
                example = for_caller(f"{key}={{NAME: VALUE}}", f"backend.{key}.NAME=VALUE")
                raise ConfigError(f"{setting(f'backend.{key}')} holds keys, as in {example}, not {value!r}.")
        self._robot = make_robot(type, robot or {})
        self._fixed = _read_fixed(fixed or {}, list(self._robot.action_features))
        driven = [feature for feature in self._robot.action_features if feature not in self._fixed]
        self._joints = read_joints(joints or {}, driven, max_speed, max_acceleration)
        observed = self._robot.observation_features
        self._measured = _measured(self._joints, observed)
        others = {name: shape for name, shape in observed.items() if name not in driven}
        self._own_cameras, self._own_sensors = read_features(others)
        base = [joint.feature for joint in self._joints if joint.is_velocity]
        self._velocities = [*base, *(feature for feature in self._fixed if feature.endswith(".vel"))]
        self._connection = Connection(self._robot)
        self._connection.require_units({joint.channel.name: joint.unit for joint in self._joints})
        self._connection.check_sweeps({joint.channel.name: joint.travel for joint in self._joints})
        self._engaged, self._retries = False, 0
        with ExitStack() as opened:
            sensors = Sensors(cameras, feed, rate_hz, (robot or {}).get("port"), latency_ms)
            opened.callback(sensors.close)
            super().__init__(sensors, {"calibration": str(self._robot.calibration_fpath)})
            is_all_base = len(base) == len(self._joints)
            self.spec = RobotSpec(
                name=type,
                rate_hz=rate_hz,
                state=tuple(joint.state_channel for joint in self._measured),
                action=tuple(joint.channel for joint in self._joints),
                action_kind=ActionKind.JOINT_VELOCITY if is_all_base else ActionKind.JOINT_POSITION,
                cameras=(*sensors.cameras, *self._own_cameras),
                sensors=(*sensors.depths, *self._own_sensors),
            )
            self._set_poses(start_pose, raised_pose, park_pose)
            opened.callback(self._connection.close)
            with reporting(f"connect to {type}", ConfigError):
                self._connection.open(power_on_connect)
            self._commands = Commands(self._robot, self._velocities, max(_BASE_TIMEOUT_S, 3 / rate_hz))
            opened.callback(self._commands.close)
            self._opened = opened.pop_all()
        if base and self._connection.has_bus:
            log.warning(
                "The wheels are on this computer's own bus, so they keep turning if this program is killed "
                "or suspended. Keep the power switch in reach, or use a driver with a watchdog, such as "
                "lekiwi_client."
            )

    def require_ready(self) -> None:
        if not self._engaged:
            with before_any_motion(), reporting("read the robot (check its power and cables)"):
                self._connection.read_poses_in_range()

    def engage(self) -> None:
        if not self._engaged:
            with self._commands.lock, reporting("power the robot"):
                if self._velocities and self._connection.has_bus:
                    self._clear_velocities()
                self._connection.engage()
            self._engaged = True

    def observe(self) -> Observation:
        capture_ns = time.monotonic_ns()
        with reporting("read the robot (check its power and cables)"):
            with self._commands.lock:
                read = self._read()
            state = np.array([joint.scale * read[joint.feature] + joint.shift for joint in self._measured])
            readings = {sensor.name: _reading(sensor, read[sensor.name]) for sensor in self._own_sensors}
            images = {camera.name: np.array(read[camera.name], np.uint8) for camera in self._own_cameras}
        seen = self.sensors.observe(state.astype(np.float32), capture_ns)
        image_ns = {**seen.image_ns, **dict.fromkeys(images, capture_ns)}  # LeRobot gives no times.
        readings = {**seen.sensors, **readings}
        return replace(seen, images={**seen.images, **images}, image_ns=image_ns, sensors=readings)

    def act(self, action: Array) -> None:
        goals = {
            joint.feature: (float(value) - joint.shift) / joint.scale
            for joint, value in zip(self._joints, action, strict=True)
        }
        self._commands.send({**goals, **self._fixed})

    def counts(self) -> Mapping[str, int]:
        stops = {"base_timeouts": self._commands.timeouts} if self._velocities else {}
        return {**super().counts(), "retried_reads": self._retries, **stops}

    def release(self) -> None:
        self._engaged = False
        with self._commands.lock, reporting("turn every motor off"):
            try:
                self._commands.stop()
            finally:
                self._connection.release()

    def close(self) -> None:
        with reporting("disconnect"):
            self._opened.close()

    def _clear_velocities(self) -> None:
        """A servo remembers its last velocity, and would drive off with it when powered."""
        self._connection.read_poses_in_range()
        read = self._read()
        pose = {joint.feature: read[joint.feature] for joint in self._measured}
        # A fixed position is reached by the first command, and not by powering up.
        held = {feature: read.get(feature, value) for feature, value in self._fixed.items()}
        self._commands.send({**pose, **held, **dict.fromkeys(self._velocities, 0.0)})

    def _read(self) -> Any:
        """Some of LeRobot's drivers give up at the first lost reply."""
        for _ in range(_RETRIES):
            try:
                return self._robot.get_observation()
            except ConnectionError:
                self._retries += 1
        return self._robot.get_observation()


def _read_fixed(fixed: Mapping[str, Any], features: list[str]) -> dict[str, float]:
    for feature, value in fixed.items():
        if feature not in features:
            raise unknown_name(f"action in {setting('backend.fixed')}", feature, features)
        if not isinstance(value, int | float) or not np.isfinite(value):
            raise ConfigError(
                f"{setting('backend.fixed')} must give '{feature}' a finite number, not {value!r}."
            )
    return {feature: float(value) for feature, value in fixed.items()}


def _measured(joints: list["Joint"], observed: Collection[str]) -> list["Joint"]:
    """The robot must measure each position that it takes, or it could not be held."""
    if unmeasured := [j.feature for j in joints if j.feature not in observed and not j.is_velocity]:
        raise ConfigError(
            f"The robot does not measure {', '.join(unmeasured)}. Put that under {setting('backend.fixed')}."
        )
    return [joint for joint in joints if joint.feature in observed]


def read_features(features: Mapping[str, Any]) -> tuple[tuple[Camera, ...], tuple[Sensor, ...]]:
    """Observation features as colour cameras and sensors. LeRobot gives each as a type or as a shape."""
    cameras, sensors = [], []
    for name, feature in features.items():
        shape = (1,) if feature in (float, int, bool) else getattr(feature, "shape", feature)
        words = reversed(re.split(r"[^a-z]+", name.lower()))
        kind = next((_SENSOR_KINDS[word] for word in words if word in _SENSOR_KINDS), "other")
        if not isinstance(shape, tuple | list):
            log.warning("LeRobot's reading '%s' is not numbers, so it is left out.", name)
        elif tuple(shape[2:]) == (3,):
            cameras.append(Camera(name, *shape[:2]))
        elif (tuple(shape[2:]) == (1,) and kind != "tactile") or (len(shape) == 2 and "depth" in name):
            sensors.append(Sensor(name, "depth", (shape[0], shape[1]), unit="m"))
        else:
            sensors.append(Sensor(name, kind, tuple(shape) or (1,)))
    return tuple(cameras), tuple(sensors)


def _reading(sensor: Sensor, value: Any) -> Array:
    """LeRobot's depth is in millimetres if it is whole numbers, and otherwise in metres."""
    reading = np.array(value, np.float32).reshape(sensor.shape)
    if sensor.kind != "depth":
        return reading
    is_whole = np.asarray(value).dtype.kind in "iu"
    return reading / np.float32(1000) if is_whole else np.nan_to_num(reading, nan=0, posinf=0, neginf=0)


class JointSettings(Struct, frozen=True):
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

    @property
    def is_velocity(self) -> bool:
        return self.channel.action_kind is ActionKind.JOINT_VELOCITY

    @property
    def state_channel(self) -> Channel:
        """A measured velocity has no limits, which would be taken for the ends of the joint's travel."""
        if not self.is_velocity:
            return self.channel
        return Channel(self.channel.name, self.channel.unit, action_kind=ActionKind.JOINT_VELOCITY)


def read_joints(
    joints: Mapping[str, Any], features: Collection[str], max_speed: float, max_acceleration: float
) -> list[Joint]:
    """A joint for each of the robot's action `features`, in their order."""
    by_name = {feature.removesuffix(".pos"): feature for feature in features}
    # A command line reads backend.joints.x.vel as a key within a key.
    joints = dict(
        (f"{name}.vel", keys["vel"]) if isinstance(keys, Mapping) and set(keys) == {"vel"} else (name, keys)
        for name, keys in joints.items()
    )
    for name in joints:
        if name.endswith(".vel") and name in by_name and f"{name[:-4]}.pos" in features:
            raise ConfigError(
                f"'{name[:-4]}' takes a position, so give '{name}' a constant under "
                f"{setting('backend.fixed')}."
            )
        if name not in by_name:
            raise unknown_name("joint", name, by_name)
    if missing := [name for name in by_name if name not in joints]:
        example = for_caller(
            f"joints={{'{missing[0]}': {{'unit': 'deg', 'range': [-90, 90]}}}}",
            f"'backend.joints.{missing[0]}={{unit:deg,range:[-90,90]}}'",
        )
        raise ConfigError(
            f"Declare the unit and range of {', '.join(missing)}, as in {example}. What is not to be driven "
            f"takes a constant under {setting('backend.fixed')}."
        )
    return [
        _joint(
            name, feature, parse(joints[name], JointSettings, f"Joint '{name}'"), max_speed, max_acceleration
        )
        for name, feature in by_name.items()
    ]


def _joint(name: str, feature: str, given: JointSettings, max_speed: float, max_acceleration: float) -> Joint:
    if feature.endswith(".vel") or given.unit.endswith("/s"):
        return _velocity(name, feature, given)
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


def _velocity(name: str, feature: str, given: JointSettings) -> Joint:
    if feature.endswith(".pos"):
        raise ConfigError(f"LeRobot takes '{name}' as a position, so its unit cannot be {given.unit}.")
    if (theirs := given.unit.removesuffix("/s")) in _ENDS:
        raise ConfigError(f"The velocity '{name}' needs the unit m/s, rad/s or deg/s, not {given.unit}.")
    if given.offset or given.gripper or given.travel:
        raise ConfigError(f"The velocity '{name}' takes no offset, gripper or travel.")
    if given.range is None or not given.range[0] <= 0 <= given.range[1]:
        raise ConfigError(
            f"The velocity '{name}' needs a range from low to high that holds 0, such as [-0.2, 0.2]."
        )
    scale, unit = given.sign * (math.pi / 180 if theirs == "deg" else 1.0), "m" if theirs == "m" else "rad"
    low, high = sorted(scale * end for end in given.range)
    speed = max(-low, high) if given.max_speed is None else given.max_speed
    check_rates(f"'{name}'", max(-low, high, speed), given.max_acceleration, unit)
    acceleration = speed / _BASE_RAMP_S if given.max_acceleration is None else given.max_acceleration
    channel = Channel(name, unit, low, high, speed, acceleration, action_kind=ActionKind.JOINT_VELOCITY)
    return Joint(feature, given.unit, channel, scale, 0.0, None)
