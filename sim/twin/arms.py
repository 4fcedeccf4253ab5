"""The arms that have a twin, and the calibration that each comes with."""

from collections.abc import Mapping
from typing import NamedTuple

from policyloop.sim.twin.dynamixel import XL330, XL430, DynamixelServo
from policyloop.sim.twin.feetech import FeetechServo
from policyloop.sim.twin.physics import LiveWorld
from policyloop.sim.twin.servo import TICKS_PER_RAD, TICKS_PER_TURN, Servo, Sweep

_MIDDLES = (2011, 2068, 1987, 2052, 2047, 2390)
"""Of the sweeps. Nobody holds an arm at the exact middle of its range while calibrating it."""


class Arm(NamedTuple):
    model: str
    servo: type[Servo]
    servo_models: tuple[int, ...]
    homing_offsets: tuple[int, ...]
    full_turn: tuple[str, ...]
    """Joints whose sweep LeRobot records as a whole turn."""
    rest: tuple[float, ...]
    travel_ticks: Mapping[str, int]
    """Between the stops, for the joints that go further on a real arm than in the model."""

    @property
    def travels_rad(self) -> dict[str, float]:
        return {name: ticks / TICKS_PER_RAD for name, ticks in self.travel_ticks.items()}

    def calibration(self, world: LiveWorld) -> dict[str, Sweep]:
        """Each sweep runs from stop to stop, and ticks rise with the model's angle."""
        sweeps = {}
        for joint, channel in enumerate(world.spec.state):
            low_rad, high_rad = world.ranges_rad[joint]
            half = round((high_rad - low_rad) / 2 * TICKS_PER_RAD)
            ends = _MIDDLES[joint] - half, _MIDDLES[joint] + half
            low, high = (0, TICKS_PER_TURN - 1) if channel.name in self.full_turn else ends
            sweeps[channel.name] = Sweep(joint + 1, 0, self.homing_offsets[joint], low, high)
        return sweeps


_SO101 = Arm(
    model="so101.xml",
    servo=FeetechServo,
    servo_models=(777,) * 6,
    homing_offsets=(-1470, 157, 1203, -688, -35, 1391),
    full_turn=("wrist_roll",),
    rest=(0.0, -1.92, 1.64, 1.25, 0.0, 0.02),
    # As in published calibrations. That of shoulder_lift, 110 degrees each way, is the longest among them.
    travel_ticks={"shoulder_pan": 2728, "shoulder_lift": 2504, "elbow_flex": 2212, "wrist_flex": 2344},
)
_KOCH = Arm(
    model="koch.xml",
    servo=DynamixelServo,
    servo_models=(XL430, XL430, XL330, XL330, XL330, XL330),
    homing_offsets=(-41, 612, -498, 377, 23, -854),
    full_turn=("shoulder_pan", "wrist_roll"),
    rest=(0.0, -0.6, 1.45, -0.2, 0.0, 0.02),
    travel_ticks={},
)
ARMS = {"so101": _SO101, "so100": _SO101, "koch": _KOCH}
