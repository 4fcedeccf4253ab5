"""The steps of `policyloop calibrate`.

`sweep` measures each joint's stops, `write` restores a file to the servos, and `zero` measures each joint's
sign and offset against the zero pose of the arm's model.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from rich.table import Table

from policyloop.hw.servos import torque
from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.calibration import (
    Calibration,
    Entry,
    differences,
    load,
    locate,
    replace_with_backup,
    save,
    stored_keys,
)
from policyloop.hw.servos.description import Description, check_sweep, describe, least_ticks
from policyloop.hw.servos.registers import RAD_PER_TICK, TURN
from policyloop.hw.servos.servos import Servos, connect
from policyloop.robot.dialogue import Dialogue
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.files import dump_yaml
from policyloop.robot.spec import Array

_MIDDLE = 2047

_LEAST_RAD = 0.2


def calibrate(
    step: Literal["sweep", "write", "zero"],
    arm: str,
    port: str,
    calibration: str | None = None,
    id: str | None = None,
    joints: Mapping[str, Any] | None = None,
    group: str | None = "backend",
    dialogue: Dialogue | None = None,
) -> None:
    """`group` is the key under which the user configures this arm, if they have yet to."""
    description, dialogue = describe(arm, joints=joints), dialogue or Dialogue()
    if step == "zero":
        _zero(Servos(description, port, calibration, id), group or "backend", dialogue)
        return
    bus = connect(description, port)
    with closing(bus.port):
        path = locate(description, port, calibration, id)
        if step == "write":
            _write(bus, description, path, dialogue)
        else:
            _sweep(bus, description, path, dialogue)
            if group:
                dialogue.say(f"Use it with {group}.calibration={quoted(path)}")


def _sweep(bus: Bus, arm: Description, path: Path, dialogue: Dialogue) -> None:
    _require_writable(path)
    _release_torque(bus, dialogue)
    with _restored_unless_finished(bus, arm, dialogue):
        _set_modes(bus, arm)
        measured = _measure_sweep(bus, arm, dialogue)
        _store(bus, measured)
        backup = save(path, measured)
    _report(path, backup, dialogue)


def _write(bus: Bus, arm: Description, path: Path, dialogue: Dialogue) -> None:
    calibration = load(path, arm)
    if not (wrong := differences(bus, calibration)):
        dialogue.say(f"The servos already hold {path}.")
        return
    dialogue.say("\n".join(["These will take the file's values:", *wrong]))
    _release_torque(bus, dialogue)
    with _restored_unless_finished(bus, arm, dialogue):
        _set_modes(bus, arm)
        _store(bus, calibration)
    dialogue.say(f"The servos now hold {path}.")


def _zero(servos: Servos, group: str, dialogue: Dialogue) -> None:
    path = servos.path.with_suffix(".arm.yaml")
    with closing(servos.bus.port):
        _require_writable(path)
        _release_torque(servos.bus, dialogue)
        _report(path, replace_with_backup(path, _measure_zero(servos, dialogue)), dialogue)
    dialogue.say(f"Use it with {group}.arm={quoted(path)}")


def _release_torque(bus: Bus, dialogue: Dialogue) -> None:
    dialogue.ask("Torque will go off, and a raised arm will fall. Support the arm or lay it down.")
    torque.release(bus)


def _modes(arm: Description) -> list[str]:
    """The settings that change what a position means."""
    return [name for name in ("operating_mode", "multi_turn") if name in arm.family.settings]


def _set_modes(bus: Bus, arm: Description) -> None:
    for name in _modes(arm):
        for id, value in arm.settings(name).items():
            _update(bus, name, id, value)


def _store(bus: Bus, calibration: Calibration) -> None:
    for entry in calibration.values():
        for key in stored_keys(bus):
            _update(bus, key, entry.id, getattr(entry, key))


def _update(bus: Bus, name: str, id: int, value: int) -> None:
    if bus.get(name, [id])[id] != value:
        bus.set(name, id, value)


@contextmanager
def _restored_unless_finished(bus: Bus, arm: Description, dialogue: Dialogue) -> Iterator[None]:
    old = {name: bus.get(name) for name in [*_modes(arm), *stored_keys(bus)]}

    def restore(id: int) -> None:
        for name, values in old.items():
            _update(bus, name, id, values[id])

    try:
        yield
    except BaseException:
        torque.for_each(bus, bus.ids, restore, "Calibration stopped, and the old one is not back in")
        dialogue.say("Stopped. The servos hold their old calibration, and torque is off.")
        raise


def _require_writable(path: Path) -> None:
    """Find out now, and not after the user's work."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"Cannot write {path}. Name a file in a folder that you may write to.")


def _report(path: Path, backup: Path | None, dialogue: Dialogue) -> None:
    dialogue.say(
        f"\nSaved {path}. Torque is off." + (f" The old file is kept as {backup}." if backup else "")
    )


def _measure_sweep(bus: Bus, arm: Description, dialogue: Dialogue) -> Calibration:
    """The middle pose, then each joint's stops. The servos must be limp, and keep the new homing offsets."""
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


def _measure_zero(servos: Servos, dialogue: Dialogue) -> bytes:
    """The arm's description as YAML, with the signs and offsets that were found. The servos must be limp."""
    dialogue.ask(f"Hold the arm in its zero pose: {servos.arm.zero_pose}.")
    zero = _angles(servos)
    joints = {}
    for index, (name, joint) in enumerate(servos.arm.joints.items()):
        request = f"From the zero pose, move {name} {joint.positive}, by about 30 degrees, and hold it there."
        dialogue.ask(request)
        while abs(moved := _angles(servos)[index] - zero[index]) < _LEAST_RAD:
            dialogue.ask(f"{name} has hardly moved. {request}")
        offset = None if joint.gripper else round(float(-np.sign(moved) * zero[index]), 4)
        joints[name] = replace(joint, sign=1 if moved > 0 else -1, offset=offset)
        dialogue.say(
            f"{name}: sign {joints[name].sign:+d}" + ("" if offset is None else f", offset {offset}")
        )
    content = msgspec.json.decode(msgspec.json.encode(replace(servos.arm, joints=joints)))
    return dump_yaml(content, flow_style=None).encode()


def _angles(servos: Servos) -> Array:
    """From the middle of each sweep, with a sign of +1."""
    servos.reader.refresh()
    return np.asarray((servos.ticks - servos.scale.middle) * servos.scale.flips * RAD_PER_TICK)
