"""The names of end-effector channels. Reading them needs no SciPy, which is slow to import."""

from typing import Literal

import numpy as np

from policyloop.robot.spec import Array, Channel, RobotSpec

RotationName = Literal["quaternion", "rotvec", "6d", "euler", "none"]

# Channel names spell out the convention, so that a mismatch is found by name.
POSE = "ee_"
DELTA = {"base": "ee_d", "tool": "ee_tool_d"}

_ROTATIONS = {
    "quaternion": ("1", ("qx", "qy", "qz", "qw")),
    "rotvec": ("rad", ("rx", "ry", "rz")),
    "6d": ("1", ("r11", "r21", "r31", "r12", "r22", "r32")),
    "euler": ("rad", ("roll", "pitch", "yaw")),
    "none": ("", ()),
}
_ONE_AT_REST = tuple(stem + part for stem in DELTA.values() for part in ("qw", "r11", "r22"))


def end_effector_channels(stem: str, rotation: RotationName) -> list[Channel]:
    unit, parts = _ROTATIONS[rotation]
    return [*(Channel(stem + axis, "m") for axis in "xyz"), *(Channel(stem + part, unit) for part in parts)]


def no_increment(robot: RobotSpec) -> Array:
    """The delta or velocity that moves nothing: zero, except in a quaternion or a matrix."""
    return np.array([float(channel.name.endswith(_ONE_AT_REST)) for channel in robot.action])
