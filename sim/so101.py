"""Closed-form kinematics of the SO-101's five arm joints, in metres and radians.

After the pan, the arm is a planar chain of three links. An angle in that plane is measured from
the horizontal, and is positive downwards like the joints.
"""

import math
from typing import NamedTuple

import numpy as np

from policyloop.robot.spec import Array

_PAN_X = 0.0388353
_SHOULDER_REACH, _SHOULDER_HEIGHT = 0.0303992, 0.1166
_UPPER, _UPPER_ANGLE = math.hypot(0.028, 0.11257), -math.atan2(0.11257, 0.028)
_LOWER, _LOWER_ANGLE = math.hypot(0.1349, 0.0052), -math.atan2(0.0052, 0.1349)
_HAND = 0.1592274
_ROLL_ACROSS = 0.0487 - math.pi / 2
"""The roll at which the jaws open across the arm's plane, with the wrist camera on the outside."""


class Pose(NamedTuple):
    """Where the hand is. The point is on the roll axis, level with the fingertips."""

    x: float
    y: float
    z: float
    tilt: float
    """0 points straight down, and more points away from the base."""
    yaw: float
    """About the vertical. At 0 the jaws open along the world's y axis."""


def forward(joints: Array) -> Pose:
    pan, lift, elbow, flex, roll = joints[:5].tolist()
    upper, lower, hand = lift + _UPPER_ANGLE, lift + elbow + _LOWER_ANGLE, lift + elbow + flex
    reach = _SHOULDER_REACH + _UPPER * math.cos(upper) + _LOWER * math.cos(lower) + _HAND * math.cos(hand)
    z = _SHOULDER_HEIGHT - _UPPER * math.sin(upper) - _LOWER * math.sin(lower) - _HAND * math.sin(hand)
    x, y = _PAN_X + reach * math.cos(pan), -reach * math.sin(pan)
    return Pose(x, y, z, math.pi / 2 - hand, roll - pan - _ROLL_ACROSS)


def inverse(pose: Pose) -> Array:
    """The elbow-up solution, ignoring joint limits. Out of reach, the arm stretches towards the pose."""
    pan = -math.atan2(pose.y, pose.x - _PAN_X)
    out = math.hypot(pose.x - _PAN_X, pose.y) - _SHOULDER_REACH - _HAND * math.sin(pose.tilt)
    down = _SHOULDER_HEIGHT - pose.z - _HAND * math.cos(pose.tilt)
    cosine = (out**2 + down**2 - _UPPER**2 - _LOWER**2) / (2 * _UPPER * _LOWER)
    bend = math.acos(min(max(cosine, -1.0), 1.0))
    upper = math.atan2(down, out) - math.atan2(_LOWER * math.sin(bend), _UPPER + _LOWER * math.cos(bend))
    lift, elbow = upper - _UPPER_ANGLE, bend + _UPPER_ANGLE - _LOWER_ANGLE
    flex = math.pi / 2 - pose.tilt - lift - elbow
    return np.array([pan, lift, elbow, flex, pose.yaw + pan + _ROLL_ACROSS])


def working_pose(x: float, y: float, z: float) -> Pose:
    """Pointing down, and leaning out when high or far so that the wrist and elbow stay in range."""
    return Pose(x, y, z, tilt=4.0 * z + 1.2 * (math.hypot(x - _PAN_X, y) - 0.21), yaw=0.0)
