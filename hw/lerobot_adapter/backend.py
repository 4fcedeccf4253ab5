"""The backend around a LeRobot robot."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from policyloop.hw.arm import NOT_GIVEN, Arm, before_any_motion
from policyloop.hw.lerobot_adapter.connection import Connection
from policyloop.hw.lerobot_adapter.joints import read_joints
from policyloop.hw.lerobot_adapter.robots import make_robot, reporting
from policyloop.hw.surroundings import Surroundings
from policyloop.robot.backend import Observation
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array, Camera, RobotSpec

_RETRIES = 2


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
                raise ConfigError(f"backend.{key} holds keys, as in backend.{key}.NAME=VALUE, not {value!r}.")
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
            surroundings = Surroundings(cameras, feed, rate_hz, (robot or {}).get("port"), latency_ms)
            opened.callback(surroundings.close)
            super().__init__(surroundings, {"calibration": str(self._robot.calibration_fpath)})
            channels = tuple(joint.channel for joint in self._joints)
            seen_by = (*surroundings.cameras, *self._own_cameras)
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
        seen = self.surroundings.observe(state.astype(np.float32), capture_ns)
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
            raise unknown_name("action in backend.fixed", feature, features)
        if not isinstance(value, int | float) or not np.isfinite(value):
            raise ConfigError(f"backend.fixed must give '{feature}' a finite number, not {value!r}.")
    return {feature: float(value) for feature, value in fixed.items()}


def _own_cameras(observed: Mapping[str, Any], driven: list[str]) -> tuple[Camera, ...]:
    """The robot's colour cameras. It must also measure what is `driven`, or it could not be held."""
    if unmeasured := [feature for feature in driven if feature not in observed]:
        raise ConfigError(
            f"The robot does not measure {', '.join(unmeasured)}. Put that under backend.fixed."
        )
    shapes = {name: shape for name, shape in observed.items() if isinstance(shape, tuple)}
    return tuple(Camera(name, *shape[:2]) for name, shape in shapes.items() if shape[2:] == (3,))
