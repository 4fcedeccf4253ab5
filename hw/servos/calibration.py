"""LeRobot's calibration files: finding, reading and writing them, and comparing them with the servos."""

import logging
import os
import shutil
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Struct

from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.description import Description
from policyloop.hw.servos.registers import TURN
from policyloop.hw.servos.travel import check_sweep
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json, write_atomically
from policyloop.robot.spelling import fold_fields, fold_names

log = logging.getLogger(__name__)


class Entry(Struct, frozen=True):
    """One joint. The servo itself applies `homing_offset`, and the range is in the ticks that it reports."""

    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int


Calibration = dict[str, Entry]


def locate(arm: Description, port: str, calibration: str | None, id: str | None) -> Path:
    """The file that the user's keys point at. It need not exist yet."""
    if calibration and id:
        raise ConfigError("Both calibration and id name a calibration file. Give one of them.")
    if calibration:
        return Path(calibration).expanduser()
    if id and arm.lerobot_folders:
        paths = [_lerobot_root() / folder / f"{id}.json" for folder in arm.lerobot_folders]
        return next((path for path in paths if path.exists()), paths[0])
    if id:
        raise ConfigError(
            f"'{arm.name}' lists no lerobot_folders to find '{id}' in. Set calibration instead."
        )
    if (beside := Path(f"{port}.json").expanduser()).exists():
        log.info("Using the calibration beside the port, %s.", beside)
        return beside
    raise ConfigError(
        f"'{arm.name}' needs a calibration. Add backend.calibration=FILE, or backend.id=NAME for the one "
        "that LeRobot keeps (teleop.calibration or teleop.id for a leader). `policyloop calibrate` makes one."
    )


def load(path: Path, arm: Description) -> Calibration:
    if not path.exists():
        others = ", ".join(sorted(other.name for other in path.parent.glob("*.json"))[:10]) or "none"
        raise ConfigError(
            f"There is no calibration {path}. Files beside it: {others}. Run `policyloop calibrate`."
        )
    entries = {name: _entry(item, name, path) for name, item in _joints(path, arm).items()}
    found = {name: entry.id for name, entry in entries.items()}
    if found != (wanted := {name: joint.id for name, joint in arm.joints.items()}):
        raise ConfigError(f"{path} has the joints and ids {found}, but '{arm.name}' has {wanted}.")
    for name, entry in entries.items():
        if not 0 <= entry.range_min < entry.range_max < TURN:
            raise ConfigError(
                f"{path} gives '{name}' the range {entry.range_min} to {entry.range_max}, which is empty or "
                f"crosses the encoder's wrap at {TURN}. Run `policyloop calibrate` again."
            )
        if entry.drive_mode not in (0, 1) or entry.homing_offset not in arm.family["homing_offset"].values:
            raise ConfigError(f"{path} gives '{name}' a drive_mode or homing_offset that no servo can hold.")
        if warning := check_sweep(name, arm.joints[name], entry.range_min, entry.range_max, str(path)):
            log.warning("%s", warning)
    return {name: entries[name] for name in arm.joints}


def _joints(path: Path, arm: Description) -> dict[str, object]:
    content = read_json(path, dict[str, object])
    if any(key.lower() == "homing_offset" and isinstance(value, list) for key, value in content.items()):
        raise ConfigError(
            f"{path} is in LeRobot's older format, with one list for each field. It records no joint ranges, "
            "so it cannot be converted. Calibrate again with `policyloop calibrate` or `lerobot-calibrate`."
        )
    try:
        return fold_names(content, arm.joints)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def _entry(item: object, name: str, path: Path) -> Entry:
    try:
        return msgspec.convert(fold_fields(item, Entry), Entry, strict=False)
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{path}, joint '{name}': {error}") from error


def save(path: Path, calibration: Calibration) -> Path | None:
    return replace_with_backup(path, msgspec.json.format(msgspec.json.encode(calibration), indent=4) + b"\n")


def replace_with_backup(path: Path, data: bytes) -> Path | None:
    """Write `path`, and return where its old content was kept."""
    backup = None
    try:
        if path.exists():
            backup = next(p for n in count(1) if not (p := path.with_name(f"{path.name}.{n}.bak")).exists())
            shutil.copy2(path, backup)
        write_atomically(path.resolve(), data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
    return backup


def stored_keys(bus: Bus) -> list[str]:
    """The parts of an entry that these servos keep too. Feetech's have no drive mode."""
    return [key for key in Entry.__struct_fields__ if key in bus.family.own]


def differences(bus: Bus, calibration: Calibration) -> list[str]:
    held = {key: bus.get(key) for key in stored_keys(bus)}
    return [
        f"{key} of {name} is {values[entry.id]} in the servo and {getattr(entry, key)} in the file"
        for name, entry in calibration.items()
        for key, values in held.items()
        if values[entry.id] != getattr(entry, key)
    ]


def _lerobot_root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hub = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    home = os.environ.get("HF_LEROBOT_HOME") or f"{hub}/lerobot"
    return Path(os.environ.get("HF_LEROBOT_CALIBRATION") or f"{home}/calibration").expanduser()
