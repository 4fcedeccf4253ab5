"""Measuring a calibration: the middle pose, and then each joint's two stops."""

from rich.table import Table

from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.calibration import Calibration, Entry
from policyloop.hw.servos.description import Description
from policyloop.hw.servos.dialogue import Dialogue
from policyloop.hw.servos.registers import TURN
from policyloop.hw.servos.travel import check_sweep, least_ticks
from policyloop.robot.errors import ConfigError

_MIDDLE = 2047


def measure(bus: Bus, arm: Description, dialogue: Dialogue) -> Calibration:
    """The servos must be limp. They are left with the new homing offsets."""
    unswept = bus.label(joint.id for joint in arm.joints.values() if joint.full_turn)
    hint = f" Turn {unswept} as in the zero pose: {arm.zero_pose}." if unswept else ""
    dialogue.ask(f"Put every joint in the middle of its range.{hint}")
    if "drive_mode" in bus.family.own:
        for joint in arm.joints.values():
            bus.set("drive_mode", joint.id, int(joint.reversed))
    offsets = _centre(bus)
    sweep = _Sweep(
        bus, {joint.id: least_ticks(joint) for joint in arm.joints.values() if not joint.full_turn}
    )
    request = f"Move each of these slowly to both of its stops: {bus.label(sweep.ids)}."
    while sweep.unswept:
        dialogue.ask(request, sweep.sample)
        request = f"Not swept yet: {bus.label(sweep.unswept)}. Move each to both stops, or quit with Ctrl-C."
    calibration = {}
    for name, joint in arm.joints.items():
        low, high = sweep.ranges.get(joint.id, (0, TURN - 1))
        calibration[name] = Entry(joint.id, int(joint.reversed), offsets[joint.id], low, high)
        if warning := check_sweep(name, joint, low, high, "this calibration"):
            dialogue.say(f"Warning: {warning}")
    return calibration


def _centre(bus: Bus) -> dict[int, int]:
    """Set the homing offsets so that this pose reads 2047, far from the encoder's wrap."""
    for id in bus.ids:
        bus.set("homing_offset", id, 0)
    largest = bus.family["homing_offset"].values[-1]
    offsets = {
        id: max(-largest, min(largest, bus.family.offset_sign * (_MIDDLE - tick)))
        for id, tick in bus.get("position").items()
    }
    for id, offset in offsets.items():
        bus.set("homing_offset", id, offset)
    return offsets


class _Sweep:
    def __init__(self, bus: Bus, least_ticks: dict[int, float]) -> None:
        self._bus = bus
        self._least_ticks = least_ticks
        self.ids = ids = list(least_ticks)
        self._last = bus.get("position", ids) if ids else {}
        self.ranges = {id: (tick, tick) for id, tick in self._last.items()}

    @property
    def unswept(self) -> list[int]:
        return [id for id, (low, high) in self.ranges.items() if high - low < self._least_ticks[id]]

    def sample(self) -> Table:
        table = Table("joint", "min", "now", "max", "degrees swept", box=None)
        for id, tick in self._bus.get("position", self.ids).items():
            if not 0 <= tick < TURN or abs(tick - self._last[id]) > 0.75 * TURN:
                raise ConfigError(
                    f"{self._bus.label([id])} crossed its encoder's wrap, so it was far from the middle of "
                    "its range in the first step. Calibrate again."
                )
            self._last[id] = tick
            low, high = self.ranges[id] = min(self.ranges[id][0], tick), max(self.ranges[id][1], tick)
            table.add_row(self._bus.names[id], *map(str, (low, tick, high, (high - low) * 360 // TURN)))
        return table
