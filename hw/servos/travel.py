"""Judging a calibration's sweep against how far its joint can travel.

A joint's zero is the middle of its sweep, and its limits are the ends. A sweep that is too long lets commands
go past a stop, so it is refused. One that is too short stays between the stops, but moves the zero by up to
half of what it missed.
"""

import math

from policyloop.hw.servos.description import Joint
from policyloop.hw.servos.registers import RAD_PER_TICK, TURN
from policyloop.robot.errors import ConfigError

WHOLE_ENCODER = TURN - 128
"""A joint that crosses the encoder's wrap is recorded from about 0 to about 4095."""
_NUDGE_TICKS = 200
"""About 18 degrees."""
# Shares of a joint's travel. Healthy published SO-101 sweeps lie between 0.97 and 1.05, and grippers to 1.09.
_LEAST_SHARE, _FULL_SHARE, _MOST_SHARE = 2 / 3, 0.9, 1.25
_FULL_SHARE_OF_RANGE = 0.85


def least_ticks(joint: Joint) -> float:
    """The shortest sweep that is accepted. A gripper has no zero to move, so it may be opened only partly."""
    if joint.travel is None or joint.gripper or joint.full_turn:
        return _NUDGE_TICKS
    return max(_NUDGE_TICKS, _LEAST_SHARE * joint.travel / RAD_PER_TICK)


def check_sweep(name: str, joint: Joint, low: int, high: int, source: str) -> str | None:
    """Refuse a sweep from tick `low` to `high` that cannot be the joint's. A short one gives a warning."""
    swept = (high - low) * RAD_PER_TICK
    found = f"In {source}, '{name}' sweeps {math.degrees(swept):.0f} degrees (ticks {low} to {high})"
    usual = f" of about {math.degrees(joint.travel):.0f}" if joint.travel else ""
    modified = f" If this joint is built differently, set joints.{name}.travel in radians." if usual else ""
    if high - low < least_ticks(joint):
        raise ConfigError(
            f"{found}, too little of its travel{usual}. Calibrate again, and move it to both stops.{modified}"
        )
    if joint.full_turn:
        return None
    if high - low >= WHOLE_ENCODER:
        raise ConfigError(
            f"{found}, the whole encoder, though it has stops. It crossed the encoder's wrap, so its angles "
            "are wrong and it could be driven into a stop. Calibrate again, starting with every joint in the "
            "middle of its range."
        )
    if joint.travel and swept > _MOST_SHARE * joint.travel:
        raise ConfigError(
            f"{found}, more than its travel{usual}, so it could be driven into a stop. Calibrate again."
            f"{modified}"
        )
    whole, share = joint.travel or 0.0, _FULL_SHARE
    if joint.travel is None and joint.range:
        whole, share = joint.range[1] - joint.range[0], _FULL_SHARE_OF_RANGE
    if joint.gripper or swept >= share * whole:
        return None
    return (
        f"{found} of about {math.degrees(whole):.0f}. If it missed a stop, its zero is off by up to "
        f"{math.degrees(whole - swept) / 2:.0f} degrees, and so are poses, a workspace and policies from "
        "other arms. Calibrate again, and move it to both stops."
    )
