"""The steps of `policyloop calibrate`."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from policyloop.hw.servos import sweep, torque, zero
from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.calibration import (
    Calibration,
    differences,
    load,
    locate,
    replace_with_backup,
    save,
    stored_keys,
)
from policyloop.hw.servos.description import Description, describe
from policyloop.hw.servos.dialogue import Dialogue
from policyloop.hw.servos.servos import Servos, connect
from policyloop.robot.errors import ConfigError


def calibrate(
    step: Literal["sweep", "write", "zero"],
    arm: str,
    port: str,
    calibration: str | None = None,
    id: str | None = None,
    joints: Mapping[str, Any] | None = None,
    group: str = "backend",
    dialogue: Dialogue | None = None,
) -> None:
    """`group` is the key under which the user configures this arm."""
    description, dialogue = describe(arm, joints=joints), dialogue or Dialogue()
    if step == "zero":
        _zero(Servos(description, port, calibration, id), group, dialogue)
        return
    bus = connect(description, port)
    with closing(bus.port):
        path = locate(description, port, calibration, id)
        if step == "write":
            _write(bus, description, path, dialogue)
        else:
            _sweep(bus, description, path, dialogue)
            dialogue.say(f"Use it with {group}.calibration={shlex.quote(str(path))}")


def _sweep(bus: Bus, arm: Description, path: Path, dialogue: Dialogue) -> None:
    _require_writable(path)
    _go_limp(bus, dialogue)
    with _restored_unless_finished(bus, arm, dialogue):
        _set_modes(bus, arm)
        measured = sweep.measure(bus, arm, dialogue)
        _store(bus, measured)
        backup = save(path, measured)
    _report(path, backup, dialogue)


def _write(bus: Bus, arm: Description, path: Path, dialogue: Dialogue) -> None:
    calibration = load(path, arm)
    if not (wrong := differences(bus, calibration)):
        dialogue.say(f"The servos already hold {path}.")
        return
    dialogue.say("\n".join(["These will take the file's values:", *wrong]))
    _go_limp(bus, dialogue)
    with _restored_unless_finished(bus, arm, dialogue):
        _set_modes(bus, arm)
        _store(bus, calibration)
    dialogue.say(f"The servos now hold {path}.")


def _zero(servos: Servos, group: str, dialogue: Dialogue) -> None:
    path = servos.path.with_suffix(".arm.yaml")
    with closing(servos.bus.port):
        _require_writable(path)
        _go_limp(servos.bus, dialogue)
        _report(path, replace_with_backup(path, zero.measure(servos, dialogue)), dialogue)
    dialogue.say(f"Use it with {group}.arm={shlex.quote(str(path))}")


def _go_limp(bus: Bus, dialogue: Dialogue) -> None:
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
