"""A scripted push with the SO-101's closed fingertips, written to be imitated from pixels.

Like `sim.skills`, it is one continuous function of the present scene. Getting behind the block,
pushing it and starting again after a slip are regions of that function. Lengths are in metres.
"""

import math

import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim.skills import GRIP_LEAD, limited, ramp, steer

_CONTACT = 0.028
"""From the block's centre to the middle of the fingertips when they touch."""
_STAND_OFF = 0.01
"""The gap to leave behind the block while coming down."""
_PUSH_HEIGHT = 0.011
_HOP = 0.032
"""Above the height of a push. The fingertips pass well over the block."""
_PRESS = 0.012
"""How far into the block the fingertips aim. It sets the speed of a push."""
_OVERSTEER = 1.3
"""A block slides away from an off-centre push, so the fingertips aim past its line by this share."""


def push(joints: Array, tip: Array, block_xy: Array, goal_xy: Array) -> Array:
    """The next joint targets, for fingertips that are at `tip`."""
    goal = goal_xy - block_xy
    travel = _travel(tip[:2] - block_xy, tip[2] - _PUSH_HEIGHT, goal)
    roll = np.array([0, 0, 0, 0, _facing(goal)])  # `steer` turns the hand to a yaw of 0: offset that.
    return np.append(steer(joints[:5] - roll, travel) + roll, max(joints[5] - GRIP_LEAD, 0.0))


def _facing(goal: Array) -> float:
    """The yaw that turns a finger's flat back towards `goal`. It eases back to 0 for a push along x,
    which the fingers' edges make, and near the goal, whose direction then changes quickly."""
    return float(-goal[0] * goal[1] / (goal @ goal + 0.02**2))


def _travel(tip: Array, height: float, goal: Array) -> Array:
    """The way the fingertips have left to go. `tip` and `goal` are measured from the block's centre."""
    radius, remaining = math.hypot(*tip), math.hypot(*goal)
    outward, ahead = tip / max(radius, 1e-6), goal / max(remaining, 1e-6)
    askew_rad = math.acos(min(max(float(-outward @ ahead), -1.0), 1.0))
    behind = ramp(askew_rad, 1.3, 0.7)
    low = ramp(height, 0.018, 0.006)

    # The worse the fingertips are lined up, the less they press, so that steering catches up.
    pressing = low * ramp(askew_rad, 0.9, 0.15)
    press = _PRESS * (0.45 + 0.55 * ramp(remaining, 0.01, 0.06))
    aim = -ahead * (_CONTACT + _STAND_OFF * (1 - pressing) - press * pressing)
    off_line = tip - (tip @ ahead) * ahead
    aim -= _OVERSTEER * low * behind * limited(off_line, 0.012)

    # Low down on the wrong side of the block, heading for the aim would knock it: back off and rise first.
    free = max(behind, ramp(height, 0.012, 0.024), ramp(radius, 0.04, 0.07))
    back_off = outward * max(_CONTACT + _STAND_OFF - radius, 0.0)
    sideways = free * limited(aim - tip, 0.05) + (1 - free) * back_off

    beside = ramp(radius + 0.011 * low, _CONTACT - 0.005, _CONTACT + 0.004)
    landing = behind * beside * ramp(radius, 0.1, 0.05)
    unfinished = ramp(remaining, 0.008, 0.015)
    return np.append(unfinished * sideways, _HOP * (1 - landing * unfinished) - height)
