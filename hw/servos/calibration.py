"""An arm's calibration: LeRobot's file of it, the copy in the servos, and the scale that it defines."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.description import Description, End, Joint, check_sweep
from policyloop.hw.servos.registers import RAD_PER_TICK, TURN
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.files import back_up, fold_fields, fold_names, lerobot_home, read_json, write_atomically
from policyloop.robot.spec import Array, Channel

log = logging.getLogger(__name__)

SLACK = 0.1
"""How far, in radians or opening, a pose may be outside a range and still count as at its end."""
_TRAVEL_SPREAD = 0.2
"""How much less than the usual travel, in radians, a sweep may be and still count as reaching both stops."""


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
    if (beside := Path(f"{port}.json").expanduser()).is_file():
        log.info("Using the calibration beside the port, %s.", beside)
        return beside
    leader = for_caller("", " (teleop.calibration or teleop.id for a leader)")
    raise ConfigError(
        f"'{arm.name}' needs a calibration. Add {setting('backend.calibration', 'FILE')}, or "
        f"{setting('backend.id', 'NAME')} for the one that LeRobot keeps{leader}. "
        "`policyloop calibrate` makes one."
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
    try:
        backup = back_up(path)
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


def lerobot_files(arm: Description) -> list[Path]:
    """The calibrations that LeRobot keeps for arms of this kind."""
    return [
        path for folder in arm.lerobot_folders for path in sorted((_lerobot_root() / folder).glob("*.json"))
    ]


def _lerobot_root() -> Path:
    return Path(os.environ.get("HF_LEROBOT_CALIBRATION") or lerobot_home() / "calibration").expanduser()


class Scale:
    """Converts between encoder ticks and the stack's units.

    angle = sign * (tick - middle of the sweep) * 2 pi / 4096 + offset
    opening = 0.5 + sign * (tick - middle of the sweep) / length of the sweep
    """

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
