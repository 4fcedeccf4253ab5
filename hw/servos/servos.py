"""An arm's servos: connecting, checking that they are the ones described and calibrated, and reading them."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.hw.arm import before_any_motion
from policyloop.hw.servos.bus import Bus, DynamixelBus, FeetechBus, Port, Reading
from policyloop.hw.servos.calibration import SLACK, Scale, differences, load, locate
from policyloop.hw.servos.description import Description
from policyloop.hw.servos.registers import RAD_PER_TICK, TURN
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Array, require_positive

log = logging.getLogger(__name__)

_BUSES: dict[str, type[Bus]] = {"feetech": FeetechBus, "dynamixel": DynamixelBus}

_ATTEMPTS = 3
_BAD_READINGS = 3
"""A fault takes this many bad readings, since a checksum of one byte lets some noise through."""
_FEETECH_OVERLOAD = 32
_ERROR_CAUSES = (
    "Likely causes: a blocked joint, too heavy a load, or a wrong power supply. Support the arm, cut its "
    "power and let the servo cool."
)
_RESTARTED = (
    "restarted or lost its torque, so the arm may fall. Likely causes: a power supply too weak for the load "
    "(a brown-out), or a loose power cable. Support the arm."
)


class Servos:
    """A calibrated arm. Connecting only reads. `limits` are those of `JointReader`."""

    def __init__(
        self, arm: Description, port: str, calibration: str | None, id: str | None, **limits: Any
    ) -> None:
        self.arm = arm
        with ExitStack() as opened, before_any_motion():
            self.bus = connect(arm, port)
            opened.callback(self.bus.port.close)
            firmware = _firmware(self.bus)
            self.path = locate(arm, port, calibration, id)
            entries = load(self.path, arm)
            if wrong := differences(self.bus, entries):
                raise ConfigError(
                    f"The servos on {port} do not hold the calibration {self.path}: {'; '.join(wrong[:3])}"
                    f"{'; and more' if wrong[3:] else ''}. Is it another arm's file or port? If it is this "
                    "arm's, `policyloop calibrate step=write` with the same keys restores it."
                )
            self.scale = Scale(arm, entries)
            self.reader = JointReader(self.bus, arm, **limits)
            self.find_pose()
            self.details = {
                "arm": arm.name,
                "port": port,
                "servos": ", ".join(f"{joint.id} {joint.model}" for joint in arm.joints.values()),
                **firmware,
                "calibration": str(self.path.absolute()),
                "calibration_sha256": hashlib.sha256(self.path.read_bytes()).hexdigest(),
            }
            opened.pop_all()

    @property
    def ticks(self) -> Array:
        """The last full reading, in the calibration's ticks."""
        return np.asarray(self.reader.ticks - self._turns)

    @property
    def pose(self) -> Array:
        return self.scale.to_units(self.ticks)

    def find_pose(self) -> None:
        """Wait for a reading. A servo that counts turns may wake a whole turn away from its calibration."""
        self.reader.refresh()
        modes = self.arm.settings("operating_mode")
        counts_turns = [modes[id] in (4, 5) for id in self.bus.ids]
        self._turns = (
            np.rint((self.reader.ticks - self.scale.middle) / TURN).astype(int) * TURN * counts_turns
        )
        # Such a servo also ignores its position limits, so it can be held where it rests just beyond them.
        # The others enforce the limits themselves, whatever goal they are sent.
        slack = int(SLACK / RAD_PER_TICK) * np.array(counts_turns)
        self._reach_to(np.clip(self.ticks, self.scale.lowest - slack, self.scale.highest + slack))

    def goals(self, pose: Array) -> dict[int, int]:
        """What to write to each id. A joint that began outside its calibrated range can only come closer."""
        ticks = self.scale.to_ticks(pose, self._reach)
        self._reach_to(ticks)
        return dict(zip(self.bus.ids, (ticks + self._turns).tolist(), strict=True))

    def _reach_to(self, ticks: Array) -> None:
        self._reach = np.minimum(self.scale.lowest, ticks), np.maximum(self.scale.highest, ticks)


def open_bus(arm: Description, port: str) -> Bus:
    """Open and lock the port."""
    if not port:
        raise ConfigError(f"'{arm.name}' needs a port, such as /dev/ttyACM0.")
    names = {joint.id: name for name, joint in arm.joints.items()}
    return _BUSES[arm.bus](Port(str(Path(port).expanduser()), arm.baud), names)


def connect(arm: Description, port: str) -> Bus:
    """Open the bus, and check that each servo is there and of its model."""
    bus = open_bus(arm, port)
    names = bus.names
    with ExitStack() as opened, before_any_motion():
        opened.callback(bus.port.close)
        # Without power every ping would run out its time, so only the first is tried.
        if not bus.ping(bus.ids[0]) and not bus.read(["model"], bus.ids):
            raise BackendFault(bus.explain_silence(bus.ids))
        known = {number: model for model, number in arm.family.models.items()}
        for id, number in bus.get("model").items():
            if (found := known.get(number, f"model {number}")) != (wanted := arm.joints[names[id]].model):
                raise ConfigError(
                    f"{bus.label([id])} on {port} is a {found}, but '{arm.name}' has a {wanted} there. Check "
                    f"the port and the kind of arm, or set joints.{names[id]}.model."
                )
        opened.pop_all()
    return bus


def _firmware(bus: Bus) -> dict[str, str]:
    """Feetech servos' versions, for the details. Dynamixel's differ by model, so a mix is normal."""
    if "firmware_major" not in bus.family.own:
        return {}
    minors, by_version = bus.get("firmware_minor"), defaultdict(list)
    for id, major in bus.get("firmware_major").items():
        by_version[f"{major}.{minors[id]}"].append(id)
    if len(by_version) == 1:
        return {"firmware": next(iter(by_version))}
    mix = "; ".join(f"{version} in {bus.label(ids)}" for version, ids in by_version.items())
    log.warning(
        "The servos on %s have mixed firmware: %s. LeRobot refuses such an arm. If replies get lost, update "
        "them all to one version with Feetech's FD software.",
        bus.port.path,
        mix,
    )
    return {"firmware": f"mixed: {mix}"}


class JointReader:
    """Reads all joints once a tick, and tells a recovered error from a lasting fault.

    `ticks` is the last reading to which every servo answered, and `capture_ns` when it was asked for.
    """

    def __init__(
        self,
        bus: Bus,
        arm: Description,
        reply_timeout_ms: float = 8,
        fault_after_ticks: int = 15,
        max_temperature_c: float = 65,
    ) -> None:
        require_positive("reply_timeout_ms", reply_timeout_ms)
        require_positive("fault_after_ticks", fault_after_ticks)
        require_positive("max_temperature_c", max_temperature_c)
        if reply_timeout_ms > 100:
            raise ConfigError(f"reply_timeout_ms may be at most 100, not {reply_timeout_ms:g}.")
        self._bus = bus
        self._timeout_s = reply_timeout_ms / 1000
        self._fault_after_ticks = fault_after_ticks
        self._max_temperature_c = max_temperature_c
        # A Feetech gripper limits its grip by reporting overload and easing off.
        self._gripping = {j.id for j in arm.joints.values() if j.gripper and arm.bus == "feetech"}
        self._registers = ("position", "temperature", *bus.family.volatile)
        self._missed_in_a_row = 0
        self._bad_in_a_row: Counter[int] = Counter()
        self._engaged_with: dict[int, tuple[int, ...]] = {}
        self.absent: set[int] = set()
        """The servos that were silent or had restarted, at the last try for a reading."""
        self.counts = Counter(missed_ticks=0, servo_errors=0)
        self.ticks = np.zeros(len(bus.ids), int)
        self.capture_ns = 0

    def expect_torque(self, on: bool) -> None:
        """While it is expected, a servo that restarts is a fault."""
        columns = [self._bus.get(name) for name in self._bus.family.volatile] if on else []
        self._engaged_with = {id: tuple(column[id] for column in columns) for id in self._bus.ids}

    def refresh(self) -> None:
        """Wait for a full reading from healthy servos."""
        for _ in range(_BAD_READINGS):
            asked_ns = time.monotonic_ns()
            readings = self._bus.read(self._registers, self._bus.ids)
            if silent := self._keep(readings, asked_ns):
                raise BackendFault(self._bus.explain_silence(silent))
            if not self._check_health(readings):
                return

    def poll(self) -> None:
        """Try for a new reading, within three reply timeouts."""
        asked_ns = time.monotonic_ns()
        readings = self._bus.read(self._registers, self._bus.ids, self._timeout_s, _ATTEMPTS)
        silent = self._keep(readings, asked_ns)
        self._check_health(readings)
        if self._missed_in_a_row >= self._fault_after_ticks:
            raise BackendFault(
                f"{self._bus.explain_silence(silent)} There was no full reading for "
                f"{self._missed_in_a_row} ticks."
            )

    def _keep(self, readings: Mapping[int, Reading], asked_ns: int) -> list[int]:
        if silent := [id for id in self._bus.ids if id not in readings]:
            self._missed_in_a_row += 1
            self.counts["missed_ticks"] += 1
        else:
            self._missed_in_a_row = 0
            self.ticks = np.array([readings[id].values[0] for id in self._bus.ids])
            self.capture_ns = asked_ns
        self.absent = set(silent)
        return silent

    def _check_health(self, readings: Mapping[int, Reading]) -> bool:
        """Whether any servo reports an error or has restarted. One that keeps doing so is a fault."""
        reports = {}
        for id, ((_, degrees, *volatile), error) in readings.items():
            pairs = zip(self._engaged_with.get(id, ()), volatile, strict=False)
            restarted = any(before and not now for before, now in pairs)
            if id in self._gripping and error & _FEETECH_OVERLOAD:
                error, restarted = error ^ _FEETECH_OVERLOAD, False
                self.counts["gripper_overload_ticks"] += 1
                if self.counts["gripper_overload_ticks"] == 1:
                    log.warning("%s reports overload, and has eased its grip.", self._bus.label([id]))
            problems = self._bus.decode_errors(id, error)
            if degrees > self._max_temperature_c:
                problems.append(f"a temperature of {degrees} C (the limit is {self._max_temperature_c:g})")
            if restarted:
                self.absent.add(id)
            if problems or restarted:
                reports[id] = f"reports {' and '.join(problems)}. {_ERROR_CAUSES}" if problems else _RESTARTED
            self._bad_in_a_row[id] = self._bad_in_a_row[id] + 1 if id in reports else 0
        self.counts["servo_errors"] += len(reports)
        for id, what in reports.items():
            if self._bad_in_a_row[id] >= _BAD_READINGS:
                alike = [other for other in reports if reports[other] == what]
                raise BackendFault(f"{self._bus.label(alike)} on {self._bus.port.path} {what}")
        return any(self._bad_in_a_row.values())
