"""Scripted skills for the SO-101, pick and place and push, written to be imitated from pixels.

They have no phases to remember: the action is a function of the present scene, so they recover from
anything. Conditions are ramps from 0 to 1 instead of switches, which keeps that function
continuous everywhere but at taking hold and letting go. Lengths are in metres.
"""

import math

import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim import so101
from policyloop.sim.cube import REST_HEIGHT, SIZE, Cube

_CRUISE_HEIGHT = 0.042
"""Above the height of a grasp. The fingertips pass well over a resting cube."""
_OPEN = 0.36
"""The opening for an approach: a gap of about 55 mm."""

# A target leads the measured position by a share of what is left to go, up to these limits.
_GAIN = 0.4
_HAND_LEAD = 0.0082
_TURN_LEAD_RAD = 0.05
_JOINT_LEAD_RAD = 0.095
_GRIP_LEAD = 0.04

_PACE_LEAD_S = 0.055
"""A target that leads by this long at some velocity makes the servos move at that velocity."""
_STILL = np.zeros(3)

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


def pick_and_place(
    joints: Array, cube: Cube, goal_xy: Array, delivered: bool, drift: Array = _STILL
) -> Array:
    """The next joint targets. `delivered` says that the cube is near enough to the goal to be left.

    `drift` is the velocity, in m/s, of a cube that is being carried along. The hand keeps pace to fetch it.
    """
    pace = _STILL
    if cube.is_held:
        travel, grip = _carry(cube, goal_xy)
    elif delivered:
        travel, grip = _withdraw(cube, joints[5])
    else:
        travel, grip = _fetch(cube, joints[5])
        pace = drift
    opening = min(max(joints[5] + _GRIP_LEAD * grip, 0.0), 1.0)
    return np.append(_move_hand(joints[:5], travel, pace), opening)


# Each of the next three returns the way the hand has left to go, and a grip from -1 (close) to 1 (open).


def _fetch(cube: Cube, opening: float) -> tuple[Array, float]:
    offset = cube.position - cube.pinch_point
    miss, height = math.hypot(*offset[:2]), -offset[2]
    straddling = _ramp(miss, 0.018, 0.011) * _ramp(cube.jaw_gap, 0.7 * SIZE, 0.9 * SIZE)
    closing = straddling * _ramp(miss, 0.013, 0.007) * _ramp(height, 0.015, 0.006)
    too_narrow = _ramp(cube.jaw_gap, 0.048, 0.036) * (1 - straddling * _ramp(height, 0.02, 0.012))
    hover = max(_funnel(miss, 0.014) * (1 - closing), too_narrow * _CRUISE_HEIGHT)
    # Low down beside the cube, moving sideways or opening would knock it: rise first.
    free = max(straddling, _ramp(height, 0.014, 0.03), _ramp(miss, 0.05, 0.09))
    travel = np.append(free * offset[:2], hover - height)
    return travel, (1 - closing) * free * _towards_open(opening) - closing


def _carry(cube: Cube, goal_xy: Array) -> tuple[Array, float]:
    offset = goal_xy - cube.position[:2]
    miss, height = math.hypot(*offset), cube.position[2] - REST_HEIGHT
    lifted = max(_ramp(height, -0.002, 0.02), _ramp(miss, 0.03, 0.015))
    arrived = _ramp(miss, 0.018, 0.01) * _ramp(height, 0.011, 0.004)
    travel = np.append(_saturate(offset, 0.06) * lifted, _funnel(miss, 0.025) - height)
    return travel, 2 * arrived - 1


def _withdraw(cube: Cube, opening: float) -> tuple[Array, float]:
    offset = cube.position - cube.pinch_point
    rise = _ramp(cube.jaw_gap, 1.2 * SIZE, 1.8 * SIZE) if cube.pinch_distance < SIZE else 1.0
    centring = offset[:2] * _ramp(cube.pinch_distance, SIZE, SIZE / 2)
    return np.append(centring, rise * (_CRUISE_HEIGHT + offset[2])), _towards_open(opening)


def _move_hand(joints: Array, travel: Array, pace: Array = _STILL) -> Array:
    """Arm targets that start along `travel`, keep `pace`, and turn the hand to its working orientation."""
    now = so101.forward(joints)
    wanted = so101.working_pose(*(now[:3] + _saturate(_GAIN * travel, _HAND_LEAD) + _PACE_LEAD_S * pace))
    turn = _saturate(np.array([wanted.tilt - now.tilt, _GAIN * (wanted.yaw - now.yaw)]), _TURN_LEAD_RAD)
    lead = so101.inverse(wanted._replace(tilt=now.tilt + turn[0], yaw=now.yaw + turn[1])) - joints
    return np.asarray(joints + lead * _JOINT_LEAD_RAD / max(np.abs(lead).max(), _JOINT_LEAD_RAD))


def _funnel(miss: float, width: float) -> float:
    """The height to keep at a horizontal distance `miss` from a target."""
    return _CRUISE_HEIGHT * (1 - math.exp(-((miss / width) ** 2)))


def _towards_open(opening: float) -> float:
    return math.tanh(0.7 * (_OPEN - opening) / _GRIP_LEAD)


def _saturate(vector: Array, limit: float) -> Array:
    """`vector` where it is short, saturating smoothly at the length `limit`."""
    length = math.hypot(*vector) / limit
    return vector * (math.tanh(length) / length) if length > 0 else vector


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    share = min(max((value - zero_at) / (one_at - zero_at), 0.0), 1.0)
    return share * share * (3 - 2 * share)


def push(joints: Array, tip: Array, block_xy: Array, goal_xy: Array) -> Array:
    """The next joint targets, for fingertips that are at `tip`."""
    goal = goal_xy - block_xy
    travel = _travel(tip[:2] - block_xy, tip[2] - _PUSH_HEIGHT, goal)
    roll = np.array([0, 0, 0, 0, _facing(goal)])  # `_move_hand` turns the hand to a yaw of 0: offset that.
    return np.append(_move_hand(joints[:5] - roll, travel) + roll, max(joints[5] - _GRIP_LEAD, 0.0))


def _facing(goal: Array) -> float:
    """The yaw that turns a finger's flat back towards `goal`. It eases back to 0 for a push along x,
    which the fingers' edges make, and near the goal, whose direction then changes quickly."""
    return float(-goal[0] * goal[1] / (goal @ goal + 0.02**2))


def _travel(tip: Array, height: float, goal: Array) -> Array:
    """The way the fingertips have left to go. `tip` and `goal` are measured from the block's centre."""
    radius, remaining = math.hypot(*tip), math.hypot(*goal)
    outward, ahead = tip / max(radius, 1e-6), goal / max(remaining, 1e-6)
    askew_rad = math.acos(min(max(float(-outward @ ahead), -1.0), 1.0))
    behind = _ramp(askew_rad, 1.3, 0.7)
    low = _ramp(height, 0.018, 0.006)

    # The worse the fingertips are lined up, the less they press, so that steering catches up.
    pressing = low * _ramp(askew_rad, 0.9, 0.15)
    press = _PRESS * (0.45 + 0.55 * _ramp(remaining, 0.01, 0.06))
    aim = -ahead * (_CONTACT + _STAND_OFF * (1 - pressing) - press * pressing)
    off_line = tip - (tip @ ahead) * ahead
    aim -= _OVERSTEER * low * behind * _saturate(off_line, 0.012)

    # Low down on the wrong side of the block, heading for the aim would knock it: back off and rise first.
    free = max(behind, _ramp(height, 0.012, 0.024), _ramp(radius, 0.04, 0.07))
    back_off = outward * max(_CONTACT + _STAND_OFF - radius, 0.0)
    sideways = free * _saturate(aim - tip, 0.05) + (1 - free) * back_off

    beside = _ramp(radius + 0.011 * low, _CONTACT - 0.005, _CONTACT + 0.004)
    landing = behind * beside * _ramp(radius, 0.1, 0.05)
    unfinished = _ramp(remaining, 0.008, 0.015)
    return np.append(unfinished * sideways, _HOP * (1 - landing * unfinished) - height)
