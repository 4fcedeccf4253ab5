"""The backend around a LeRobot robot. LeRobot does not state its units, so the user declares them."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from policyloop.hw.arm import NOT_GIVEN, Arm, before_any_motion
from policyloop.hw.lerobot_adapter.connection import Connection, make_robot, reporting
from policyloop.hw.sensors import Sensors
from policyloop.hw.settings import check_position, check_rates, parse
from policyloop.robot.backend import Observation
from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.spec import OPENING, Array, Camera, Channel, RobotSpec, require_positive

_RETRIES = 2

_ENDS = {"centered": (-100.0, 100.0), "percent": (0.0, 100.0)}
_UNITS = ("deg", "rad", "m", *_ENDS)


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
        self._own_cameras = _own_cameras(self._robot.observation_features, driven)
        self._connection = Connection(self._robot)
        self._connection.require_units({joint.channel.name: joint.unit for joint in self._joints})
        self._connection.check_sweeps({joint.channel.name: joint.travel for joint in self._joints})
        self._engaged, self._retries = False, 0
        with ExitStack() as opened:
            sensors = Sensors(cameras, feed, rate_hz, (robot or {}).get("port"), latency_ms)
            opened.callback(sensors.close)
            super().__init__(sensors, {"calibration": str(self._robot.calibration_fpath)})
            channels = tuple(joint.channel for joint in self._joints)
            seen_by = (*sensors.cameras, *self._own_cameras)
            self.spec = RobotSpec(
                name=type, rate_hz=rate_hz, state=channels, action=channels, cameras=seen_by
            )
            self._set_poses(start_pose, raised_pose, park_pose)
            opened.callback(self._connection.close)
            with reporting(f"connect to {type}", ConfigError):
                self._connection.open(power_on_connect)
            self._opened = opened.pop_all()

    def require_ready(self) -> None:
        if not self._engaged:
            with before_any_motion(), reporting("read the robot (check its power and cables)"):
                self._connection.read_poses_in_range()

    def engage(self) -> None:
        if not self._engaged:
            with reporting("power the robot"):
                self._connection.engage()
            self._engaged = True

    def observe(self) -> Observation:
        capture_ns = time.monotonic_ns()
        with reporting("read the robot (check its power and cables)"):
            read = self._read()
            state = np.array([joint.scale * read[joint.feature] + joint.shift for joint in self._joints])
            images = {camera.name: np.array(read[camera.name], np.uint8) for camera in self._own_cameras}
        seen = self.sensors.observe(state.astype(np.float32), capture_ns)
        image_ns = {**seen.image_ns, **dict.fromkeys(images, capture_ns)}  # LeRobot gives no times.
        return replace(seen, images={**seen.images, **images}, image_ns=image_ns)

    def act(self, action: Array) -> None:
        goals = {
            joint.feature: (float(value) - joint.shift) / joint.scale
            for joint, value in zip(self._joints, action, strict=True)
        }
        with reporting("command the robot (check its power and cables)"):
            self._robot.send_action({**goals, **self._fixed})

    def counts(self) -> Mapping[str, int]:
        return {**super().counts(), "retried_reads": self._retries}

    def release(self) -> None:
        self._engaged = False
        with reporting("turn every motor off"):
            self._connection.release()

    def close(self) -> None:
        with reporting("disconnect"):
            self._opened.close()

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


def _own_cameras(observed: Mapping[str, Any], driven: list[str]) -> tuple[Camera, ...]:
    """The robot's colour cameras. It must also measure what is `driven`, or it could not be held."""
    if unmeasured := [feature for feature in driven if feature not in observed]:
        raise ConfigError(
            f"The robot does not measure {', '.join(unmeasured)}. Put that under {setting('backend.fixed')}."
        )
    shapes = {name: shape for name, shape in observed.items() if isinstance(shape, tuple)}
    return tuple(Camera(name, *shape[:2]) for name, shape in shapes.items() if shape[2:] == (3,))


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


def read_joints(
    joints: Mapping[str, Any], features: Collection[str], max_speed: float, max_acceleration: float
) -> list[Joint]:
    """A joint for each of the robot's action `features`, in their order."""
    by_name = {feature.removesuffix(".pos"): feature for feature in features}
    for name in joints:
        if name not in by_name:
            raise unknown_name("joint", name, by_name)
    if missing := [name for name in by_name if name not in joints]:
        example = for_caller(
            f"joints={{'{missing[0]}': {{'unit': 'deg', 'range': [-90, 90]}}}}",
            f"'backend.joints.{missing[0]}={{unit:deg,range:[-90,90]}}'",
        )
        raise ConfigError(
            f"Declare the unit and range of {', '.join(missing)}, as in {example}. What is not a position, "
            f"such as a wheel's speed, takes a constant under {setting('backend.fixed')}."
        )
    return [
        _joint(
            name, feature, parse(joints[name], JointSettings, f"Joint '{name}'"), max_speed, max_acceleration
        )
        for name, feature in by_name.items()
    ]


def _joint(name: str, feature: str, given: JointSettings, max_speed: float, max_acceleration: float) -> Joint:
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
