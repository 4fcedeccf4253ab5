"""A backend whose joints follow timed waypoints in the servo process."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Struct

from policyloop.hw.arm import Arm, before_any_motion
from policyloop.hw.lab.driver import Driver
from policyloop.hw.lab.servo import ServoProcess, Settings, Waypoint
from policyloop.hw.lab.trajectory import Limits
from policyloop.hw.sensors import Sensors
from policyloop.hw.settings import check_rates, parse
from policyloop.robot.backend import Observation
from policyloop.robot.errors import BackendFault, ConfigError, setting
from policyloop.robot.spec import OPENING, Array, Channel, RobotSpec, Sensor, require_positive

GRIPPER = Channel("gripper", OPENING, 0.0, 1.0, max_speed=10.0)
"""These grippers keep a speed of their own."""
_FASTEST_HZ = 1000
_LEAST_LAG_RAD, _LEAST_LAG_M = 0.1, 0.01


class Options(Struct, frozen=True):
    """The keys that every such arm has, which `configs/backend/_lab.yaml` explains."""

    rate_hz: float = 30.0
    servo_rate_hz: float = 200.0
    max_speed: float = 1.5
    max_acceleration: float = 5.0
    max_jerk: float = 500.0
    timeout_s: float = 0.5
    max_lag_s: float = 0.3
    cameras: Any = None
    latency_ms: float = 0.0
    start_pose: dict[str, Any] | None = {}

    def __post_init__(self) -> None:
        for key in self.__struct_fields__[: self.__struct_fields__.index("cameras")]:
            require_positive(key, getattr(self, key))
        check_rates("the arm", self.max_speed, self.max_acceleration)
        if not self.rate_hz <= self.servo_rate_hz <= _FASTEST_HZ:
            raise ConfigError(f"servo_rate_hz must lie between rate_hz and {_FASTEST_HZ}.")

    @classmethod
    def of(cls, given: Mapping[str, Any], **defaults: float) -> "Options":
        return parse(defaults | dict(given), cls, setting("backend"))

    def joint(self, name: str, low: float, high: float, speed: float) -> Channel:
        """`speed` is the maker's limit."""
        return Channel(name, "rad", low, high, min(self.max_speed, speed), self.max_acceleration)


def _limits_of(channels: Sequence[Channel], options: Options) -> Limits:
    joints = [channel for channel in channels if not channel.is_gripper]
    return Limits(
        [joint.max_speed or options.max_speed for joint in joints],
        [joint.max_acceleration or options.max_acceleration for joint in joints],
        [options.max_jerk] * len(joints),
    )


class LabArm(Arm):
    """It has no `release` and no park pose: these arms hold or brake by themselves once it has closed."""

    def __init__(
        self,
        name: str,
        driver: Driver,
        channels: tuple[Channel, ...],
        options: Options,
        readings: tuple[Sensor, ...] = (),
        feed: str | None = None,
    ) -> None:
        with ExitStack() as opened, before_any_motion():
            sensors = Sensors(options.cameras, feed, options.rate_hz, latency_ms=options.latency_ms)
            opened.callback(sensors.close)
            self.spec = RobotSpec(
                name=name,
                rate_hz=options.rate_hz,
                state=channels,
                action=channels,
                cameras=sensors.cameras,
                sensors=(*sensors.depths, *readings),
            )
            self._set_poses(options.start_pose, None, None)
            arm, limits = self.spec.arm_mask, _limits_of(channels, options)
            if not arm.any():
                raise ConfigError(f"{driver.title} needs a joint that is no gripper.")
            least_lag = [_LEAST_LAG_M if each.unit == "m" else _LEAST_LAG_RAD for each in channels]
            most_lag = np.maximum(options.max_lag_s * np.array(limits.speed), np.array(least_lag)[arm])
            self._servo = ServoProcess(
                Settings(driver, options.servo_rate_hz, options.timeout_s, most_lag, arm, limits)
            )
            opened.callback(self._servo.close)
            super().__init__(sensors, self._servo.status().details)
            self._opened = opened.pop_all()

    def require_ready(self) -> None:
        with before_any_motion():
            self._servo.status()

    def engage(self) -> None:
        self._servo.engage()

    def observe(self) -> Observation:
        status = self._servo.status()
        assert status.feedback is not None
        seen = self.sensors.observe(status.feedback.positions.astype(np.float32), status.read_ns)
        return replace(seen, sensors={**seen.sensors, **status.feedback.sensors})

    def act(self, action: Array) -> None:
        self.send_waypoint(action, time.monotonic_ns() + round(1e9 * self.spec.period_s))

    def send_waypoint(self, action: Array, due_ns: int) -> None:
        if np.shape(action) != (count := len(self.spec.action),) or not np.isfinite(action).all():
            raise BackendFault(f"An action must be {count} finite numbers, not {action}.")
        self._servo.send(Waypoint(action, due_ns))

    def close(self) -> None:
        self._opened.close()


def wrench_sensors(name: str) -> tuple[Sensor, Sensor]:
    return Sensor(f"{name}_force", "force", (3,), unit="N"), Sensor(
        f"{name}_torque", "torque", (3,), unit="N m"
    )


def wrench_readings(name: str, wrench: Sequence[float]) -> dict[str, Array]:
    force, torque = np.array(wrench, np.float32).reshape(2, 3)
    return {f"{name}_force": force, f"{name}_torque": torque}
