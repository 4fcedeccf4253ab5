"""Refusing a policy whose first action shows that it means other units than the robot's."""

import math
from collections.abc import Iterator, Mapping

from robot.errors import ConfigError
from robot.spec import Array, Channel, RobotSpec, names

_HINT = (
    "Its units, zero or joint order probably differ from the robot's. Declare them, such as with "
    "mapping=lerobot_degrees, mapping=lerobot_range, mapping.joints=deg, mapping.gripper=percent or "
    "mapping.relative=true. If it really means that, raise safety.max_first_step."
)
_M_PER_RAD = 0.25
_BOUNDS_A_STEP = 10
"""An increment or an opening is implausible this many times beyond its bounds, where the limit is 1."""


def require_plausible(
    robot: RobotSpec, action: Array, state: Array, start_pose: Mapping[str, float], limit: float
) -> None:
    """`limit` is in radians. A joint may be near either its measured position or its start pose."""
    pose = dict(zip(names(robot.state), state.tolist(), strict=True))
    if problems := list(_problems(robot, action, pose, start_pose, limit)):
        raise ConfigError(f"The policy's first action is implausible: {'; '.join(problems[:3])}. {_HINT}")


def _problems(
    robot: RobotSpec, action: Array, pose: Mapping[str, float], start_pose: Mapping[str, float], limit: float
) -> Iterator[str]:
    for channel, value in zip(robot.action, action.tolist(), strict=True):
        name, unit = channel.name, channel.unit
        if channel.is_gripper or robot.action_kind.is_incremental:
            if abs(value) > (2 if channel.is_gripper else _BOUNDS_A_STEP) * limit * _bound(channel):
                yield f"it asks {value:.3g} of '{name}', which takes {channel.low:.3g} to {channel.high:.3g}"
        elif name in pose and _is_a_place(channel, robot):
            gap = min(abs(value - pose[name]), abs(value - start_pose.get(name, math.inf)))
            if gap > limit * (_M_PER_RAD if unit == "m" else 1):
                yield f"it sends '{name}' to {value:.3g} {unit}, from {pose[name]:.3g}"


def _bound(channel: Channel) -> float:
    return math.inf if channel.low is None or channel.high is None else max(-channel.low, channel.high)


def _is_a_place(channel: Channel, robot: RobotSpec) -> bool:
    """A tool's rotation has several notations that are far apart, and other units have no known size."""
    return channel.unit == "m" or (channel.unit == "rad" and robot.action_kind == "joint_position")
