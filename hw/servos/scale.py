"""Between encoder ticks and the stack's units.

angle = sign * (tick - middle of the sweep) * 2 pi / 4096 + offset
opening = 0.5 + sign * (tick - middle of the sweep) / length of the sweep
"""

import logging
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from policyloop.hw.servos.calibration import Calibration
from policyloop.hw.servos.description import Description, End, Joint
from policyloop.hw.servos.registers import RAD_PER_TICK
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, Channel

log = logging.getLogger(__name__)

SLACK = 0.1
"""How far, in radians or opening, a pose may be outside a range and still count as at its end."""
_TRAVEL_SPREAD = 0.2
"""How much less than the usual travel, in radians, a sweep may be and still count as reaching both stops."""


class Scale:
    def __init__(self, arm: Description, calibration: Calibration) -> None:
        joints, entries = list(arm.joints.values()), list(calibration.values())
        self._joints = arm.joints
        self.lowest = np.array([entry.range_min for entry in entries])
        self.highest = np.array([entry.range_max for entry in entries])
        self.middle = (self.lowest + self.highest) / 2
        # A servo with a drive mode of its own has already turned its readings round.
        flipped = [entry.drive_mode == 1 and "drive_mode" not in arm.family.own for entry in entries]
        self.flips = np.where(flipped, -1, 1)
        steps = np.where([joint.gripper for joint in joints], 1 / (self.highest - self.lowest), RAD_PER_TICK)
        self._per_tick = steps * self.flips * [joint.sign for joint in joints]
        self._offset = np.array([_offset(joint) for joint in joints])
        ends = np.round([self.to_units(self.lowest), self.to_units(self.highest)], 12)
        self.channels = tuple(map(_channel, arm.joints, joints, *ends.tolist()))

    def to_units(self, ticks: Array) -> Array:
        return np.asarray((ticks - self.middle) * self._per_tick + self._offset)

    def to_ticks(self, values: Array, reach: tuple[Array, Array] | None = None) -> Array:
        """Always within the calibrated range, or within the lowest and highest ticks of `reach`."""
        ticks = np.rint((values - self._offset) / self._per_tick + self.middle)
        return np.asarray(np.clip(ticks, *(reach or (self.lowest, self.highest))), int)

    def start_pose(self, pose: Mapping[str, float] | None) -> dict[str, float]:
        fitted, problems = self._fit(pose or {})
        if problems:
            raise ConfigError(f"start_pose is out of reach: {problems}. Change it, or calibrate again.")
        return fitted

    def raised_pose(self, pose: Mapping[str, float] | None) -> dict[str, float]:
        """It is only a waypoint, so the nearest pose within the limits will do."""
        return self._fit(pose or {})[0]

    def park_pose(self, pose: Mapping[str, float | End] | None) -> dict[str, float]:
        """Empty if the arm cannot get there, since it would fall from anywhere else."""
        given = (pose or {}).items()
        fitted, problems = self._fit({n: self._stop(n, at) if isinstance(at, str) else at for n, at in given})
        if problems:
            log.warning("The arm cannot be parked, as park_pose is out of reach: %s.", problems)
        return {} if problems else fitted

    def _stop(self, name: str, end: End) -> float:
        """Where a joint's stop is. If its sweep is short, all that it missed may lie at this end."""
        joint, sweep = self._joints[name], next(c.sweep for c in self.channels if c.name == name)
        assert sweep is not None
        low, high = sorted(sweep)
        missed = 0.0 if joint.gripper else (joint.travel or 0.0) - (high - low)
        beyond = missed if missed > _TRAVEL_SPREAD else 0.0
        return low - beyond if end == "low" else high + beyond

    def _fit(self, pose: Mapping[str, float]) -> tuple[dict[str, float], str]:
        channels = [channel for channel in self.channels if channel.name in pose]
        fitted = {c.name: float(np.clip(pose[c.name], c.low, c.high)) for c in channels}
        return fitted, "; ".join(
            f"{c.name} is {pose[c.name]:.2f}, and its range is {c.low:.2f} to {c.high:.2f}"
            for c in channels
            if abs(fitted[c.name] - pose[c.name]) > SLACK
        )


def _offset(joint: Joint) -> float:
    if joint.gripper:
        return 0.5
    return sum(joint.range or ()) / 2 if joint.offset is None else joint.offset


def _channel(name: str, joint: Joint, first: float, last: float) -> Channel:
    """A joint may go as far as it was swept, unless its description narrows that."""
    swept_low, swept_high = sorted((first, last))
    low, high = joint.range or (swept_low, swept_high)
    if max(low, swept_low) >= min(high, swept_high):
        raise ConfigError(
            f"The range of '{name}', {low} to {high}, is outside its calibrated one, {swept_low:.2f} to "
            f"{swept_high:.2f}. Check its offset."
        )
    return replace(
        joint.channel(name), low=max(low, swept_low), high=min(high, swept_high), sweep=(first, last)
    )
