"""Any arm behind ROS 2 topics."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from policyloop.hw.lab.arm import GRIPPER, LabArm, Options, wrench_readings, wrench_sensors
from policyloop.hw.lab.driver import Driver, Feedback
from policyloop.hw.settings import check_position, check_rates, parse
from policyloop.robot.errors import BackendFault, ConfigError, setting
from policyloop.robot.spec import OPENING, Array, Channel, require_positive
from policyloop.robot.transport import ros2

Controller = Literal["forward", "trajectory", "joint_state"]
_MESSAGES = {
    "forward": ros2.Float64MultiArray,
    "trajectory": ros2.JointTrajectory,
    "joint_state": ros2.JointState,
}
_KEPT_STATES = 32
"""Several publishers may share the topic, and one must not crowd out another."""
_JOINTS_S = 5.0
_PERIODS_AHEAD = 2
_WIDEST_FINGER = 2.0


class _Joint(Struct, frozen=True):
    range: tuple[float, float]
    """A gripper's is closed, then open, in whatever unit the robot reports."""
    max_speed: float | None = None
    max_acceleration: float | None = None
    unit: Literal["rad", "m"] = "rad"
    gripper: bool | None = None
    """By default, whether its name holds "gripper" or "finger"."""

    def __post_init__(self) -> None:
        for key in ("max_speed", "max_acceleration"):
            if (value := getattr(self, key)) is not None:
                require_positive(key, value)
        if not all(map(math.isfinite, self.range)) or self.range[0] == self.range[1]:
            raise ConfigError(f"range must be two different numbers, not {list(self.range)}.")


class _Command(NamedTuple):
    topic: str
    controller: str
    columns: list[int]


class Ros2Arm(LabArm):
    """`options` and the rest are the keys of `configs/backend/ros2.yaml`."""

    def __init__(
        self,
        joints: Mapping[str, Any],
        command_topic: str,
        controller: Controller = "forward",
        state_topic: str | list[str] = "/joint_states",
        gripper_topic: str | None = None,
        gripper_controller: Controller = "forward",
        wrenches: Mapping[str, str] | None = None,
        name: str = "ros2",
        feed: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(joints, Mapping) or not any(joints.values()):
            raise ConfigError(
                f"{setting('backend.joints')} must give each joint, as NAME: {{range: [LOW, HIGH]}}."
            )
        settings = Options.of(options, servo_rate_hz=100)
        given = {
            str(key): parse(keys, _Joint, f"Joint '{key}'")
            for key, keys in joints.items()
            if keys is not None
        }
        channels = tuple(_channel(key, joint, settings) for key, joint in given.items())
        apart = [at for at, channel in enumerate(channels) if channel.is_gripper and gripper_topic]
        if gripper_topic and not apart:
            raise ConfigError(f"{setting('backend.gripper_topic')} needs a joint with `gripper: true`.")
        commands = [_Command(command_topic, controller, [at for at in range(len(given)) if at not in apart])]
        commands += [_Command(gripper_topic, gripper_controller, apart)] if gripper_topic else []
        ends = [
            joint.range if each.is_gripper else (0, 1)
            for joint, each in zip(given.values(), channels, strict=True)
        ]
        topics = [state_topic] if isinstance(state_topic, str) else list(state_topic)
        if {each.topic.strip("/") for each in commands} & {each.strip("/") for each in topics}:
            raise ConfigError(
                "Commands and joint states need different topics, or a command would pass for a reading."
            )
        driver = _Topics(list(given), np.array(ends), topics, commands, dict(wrenches or {}), settings)
        readings = tuple(sensor for each in wrenches or () for sensor in wrench_sensors(each))
        super().__init__(name, driver, channels, settings, readings, feed)


def _channel(name: str, joint: _Joint, options: Options) -> Channel:
    is_named_so = joint.gripper is None and any(word in name.lower() for word in ("gripper", "finger"))
    if is_named_so and abs(joint.range[1] - joint.range[0]) > _WIDEST_FINGER:
        raise ConfigError(
            f"'{name}' has a gripper's name and a joint's range. Add `gripper: true` or `false`."
        )
    if joint.gripper or is_named_so:
        check_rates(f"'{name}'", joint.max_speed, joint.max_acceleration, OPENING)
        return Channel(name, OPENING, 0.0, 1.0, joint.max_speed or GRIPPER.max_speed, joint.max_acceleration)
    check_position(f"The range of '{name}'", joint.range, joint.unit)
    check_rates(f"'{name}'", joint.max_speed, joint.max_acceleration, joint.unit)
    if joint.unit == "m" and None in (joint.max_speed, joint.max_acceleration):
        raise ConfigError(
            f"'{name}' is in metres, so it needs a max_speed and a max_acceleration of its own."
        )
    speed = min(joint.max_speed or math.inf, options.max_speed)
    acceleration = min(joint.max_acceleration or math.inf, options.max_acceleration)
    return Channel(name, joint.unit, min(joint.range), max(joint.range), speed, acceleration)


class _Topics(Driver):
    """`ends` are the robot's numbers for 0 and for 1 in each channel."""

    title = "The ROS 2 robot"

    def __init__(
        self,
        names: list[str],
        ends: Array,
        state_topics: Sequence[str],
        commands: Sequence[_Command],
        wrenches: Mapping[str, str],
        options: Options,
    ) -> None:
        self._names, self._zeros, self._units = names, ends[:, 0], ends[:, 1] - ends[:, 0]
        self._state_topics, self._commands, self._wrench_topics = state_topics, commands, wrenches
        self._options, self.identity = options, f"ros2 {ros2.domain_id()} {commands[0].topic.strip('/')}"
        self.causes = f"Check that every joint is still published on {', '.join(state_topics)}."
        self._positions: dict[str, float] = {}
        self._readings: dict[str, Array] = {}
        self._arrived_s: dict[str, float] = {}
        """By our own clock, since a stamp may be another machine's time, simulated time or zero."""
        self._publishers: list[ros2.Publisher] = []
        self._gripper_goal: list[float] | None = None

    def connect(self) -> Mapping[str, str]:
        self._states = [
            ros2.Subscription(topic, ros2.await_topic(topic, ros2.JointState), _KEPT_STATES)
            for topic in self._state_topics
        ]
        self._wrenches = {
            name: ros2.Subscription(topic, ros2.await_topic(topic, ros2.WrenchStamped))
            for name, topic in self._wrench_topics.items()
        }
        deadline_s = time.monotonic() + _JOINTS_S
        while self.read() is None:
            if time.monotonic() > deadline_s:
                missing = [name for name in self._sources() if name not in self._arrived_s]
                raise BackendFault(
                    f"{self.title} has published nothing for {', '.join(missing)}. "
                    f"Its joints are: {', '.join(self._positions) or 'none'}."
                )
            time.sleep(0.01)
        self._require_listeners()
        return {each.topic: ", ".join(self._names[at] for at in each.columns) for each in self._commands}

    def read(self) -> Feedback | None:
        now_s = time.monotonic()
        for message in (message for topic in self._states for message in topic.take()):
            for name, position in zip(message.name, message.position, strict=False):  # It may have none.
                if math.isfinite(position):
                    self._positions[name], self._arrived_s[name] = position, now_s
        for name, topic in self._wrenches.items():
            for message in topic.take():
                force, torque = message.wrench.force, message.wrench.torque
                self._readings |= wrench_readings(
                    name, [getattr(v, a) for v in (force, torque) for a in "xyz"]
                )
                self._arrived_s[self._wrench_topics[name]] = now_s
        if not set(self._sources()) <= set(self._arrived_s):
            return None
        positions = (np.array([self._positions[name] for name in self._names]) - self._zeros) / self._units
        oldest_s = min(self._arrived_s[name] for name in self._sources())
        return Feedback(positions, oldest_s, self._fault(now_s), dict(self._readings))

    def engage(self, pose: Array) -> None:
        self._require_listeners()
        publishers = [ros2.Publisher(each.topic, _MESSAGES[each.controller]) for each in self._commands]
        deadline_s = time.monotonic() + ros2.DISCOVERY_S
        while not all(publisher.has_listeners for publisher in publishers):
            if time.monotonic() > deadline_s:
                raise BackendFault(
                    f"{self.title} does not take our commands. Its QoS may ask for durability."
                )
            time.sleep(0.01)
        self._publishers = publishers

    def send(self, setpoint: Array, moves_gripper: bool) -> None:
        values = self._zeros + setpoint * self._units
        self._publish(0, values)
        if len(self._commands) > 1 and moves_gripper:
            if (goal := values[self._commands[1].columns].tolist()) != self._gripper_goal:
                self._publish(1, values)
            self._gripper_goal = goal

    def close(self) -> None:
        """A position controller keeps its last command."""

    def _publish(self, index: int, values: Array) -> None:
        _, controller, columns = self._commands[index]
        names, positions = [self._names[at] for at in columns], values[columns].tolist()
        message: Any
        if controller == "forward":
            message = ros2.Float64MultiArray(ros2.Layout([], 0), positions)
        elif controller == "trajectory":
            ahead = ros2.Duration(*divmod(round(1e9 * _PERIODS_AHEAD / self._options.servo_rate_hz), 10**9))
            point = ros2.TrajectoryPoint(positions, [], [], [], ahead)
            message = ros2.JointTrajectory(ros2.header(stamped=False), names, [point])
        else:
            message = ros2.JointState(ros2.header(), names, positions, [], [])
        self._publishers[index].publish(message)

    def _sources(self) -> list[str]:
        return [*self._names, *self._wrench_topics.values()]

    def _require_listeners(self) -> None:
        for topic, controller, _ in self._commands:
            ros2.await_topic(topic, _MESSAGES[controller], is_published=False)

    def _fault(self, now_s: float) -> str | None:
        timeout_s = self._options.timeout_s
        if silent := [name for name in self._sources() if now_s - self._arrived_s[name] > timeout_s]:
            return (
                f"{self.title} has been silent about {', '.join(silent)} for {timeout_s:g} s. {self.causes}"
            )
        for command, publisher in zip(self._commands, self._publishers, strict=False):
            if not publisher.has_listeners:
                return f"Nobody listens on {command.topic} any more. Its controller may have been unloaded."
        return None
