"""Where an end effector is. Configuration supplies the models, so that `robot` needs no simulator."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, RobotSpec, names

ORIENTATION_WEIGHT = 0.01
"""Metres for a radian. So light that the position comes first where an arm cannot have both."""


class ToolPose(NamedTuple):
    """In the model's world frame."""

    position: Array
    """x, y and z in metres."""
    orientation: Array
    """The 3 x 3 rotation whose columns are the end effector's axes."""


class Kinematics(Protocol):
    @property
    def joints(self) -> tuple[str, ...]:
        """The joints that move the end effector, from the base outwards."""

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        """The pose at these positions, in radians or metres. Names beyond `self.joints` are ignored."""

    def skeleton(self, joints: Mapping[str, float]) -> Array:
        """Points to draw the arm through, in metres: its base, each joint and its tip."""

    def inverse(self, goal: ToolPose, seed: Array, low: Array, high: Array, weight: float) -> Array:
        """The positions within `low` and `high` that come nearest to `goal`, searching from `seed`.

        Arrays follow `self.joints`. A radian of error counts as `weight` metres. The goal may be missed.
        """


class Arm:
    """One arm of a robot: the action channels that are named `prefix` and then a joint of `kinematics`."""

    def __init__(self, kinematics: Kinematics, robot: RobotSpec, prefix: str = "") -> None:
        self.prefix, self.kinematics = prefix, kinematics
        self.names = [prefix + joint for joint in kinematics.joints]
        self.columns = [names(robot.action).index(name) for name in self.names]
        channels = [robot.action[column] for column in self.columns]
        self._low = np.array([-math.inf if channel.low is None else channel.low for channel in channels])
        self._high = np.array([math.inf if channel.high is None else channel.high for channel in channels])

    def pose(self, positions: Array) -> ToolPose:
        """`positions` are those of this arm's joints alone, as in `solve`."""
        return self.kinematics.forward(dict(zip(self.kinematics.joints, positions.tolist(), strict=True)))

    def skeleton(self, positions: Array) -> Array:
        return self.kinematics.skeleton(dict(zip(self.kinematics.joints, positions.tolist(), strict=True)))

    def solve(self, goal: ToolPose, seed: Array, weight: float = ORIENTATION_WEIGHT) -> Array:
        return self.kinematics.inverse(goal, seed, self._low, self._high, weight)


class ArmModels(Protocol):
    def arms(self, robot: RobotSpec, key: str) -> list[Arm]:
        """The robot's arms, each with a model of itself. A `ConfigError` names the setting `key`."""


def matching_arms(kinematics: Kinematics, robot: RobotSpec, key: str) -> list[Arm]:
    """One arm for each prefix under which the robot drives all the joints of `kinematics`."""
    driven, joints = names(robot.action), kinematics.joints
    prefixes = [name.removesuffix(joints[0]) for name in driven if name.endswith(joints[0])]
    whole = [prefix for prefix in prefixes if all(prefix + joint in driven for joint in joints)]
    if not whole:
        raise ConfigError(
            f"{key}.model has the joints {list(joints)}, but '{robot.name}' has {driven}. "
            "Give it a model of this arm."
        )
    return [Arm(kinematics, robot, prefix) for prefix in whole]


def require_every_joint(arms: Sequence[Arm], robot: RobotSpec, key: str) -> None:
    """A joint that no model knows of could move an end effector unseen."""
    known = {name for arm in arms for name in arm.names}
    if unknown := [name for name in names(compress(robot.action, robot.position_mask)) if name not in known]:
        raise ConfigError(
            f"{key}.model leaves out the joints {unknown} of '{robot.name}'. Give it a model of each "
            "whole arm, with the site at the end effector."
        )
