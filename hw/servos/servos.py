"""Connecting to an arm's servos, and checking that they are the ones described and calibrated."""

import hashlib
import logging
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.hw.arm import before_any_motion
from policyloop.hw.servos.bus import Bus
from policyloop.hw.servos.calibration import differences, load, locate
from policyloop.hw.servos.description import Description
from policyloop.hw.servos.dynamixel import DynamixelBus
from policyloop.hw.servos.feetech import FeetechBus
from policyloop.hw.servos.port import Port
from policyloop.hw.servos.registers import RAD_PER_TICK, TURN
from policyloop.hw.servos.scale import SLACK, Scale
from policyloop.hw.servos.watch import Watch
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Array

log = logging.getLogger(__name__)

_BUSES: dict[str, type[Bus]] = {"feetech": FeetechBus, "dynamixel": DynamixelBus}


class Servos:
    """A calibrated arm. Connecting only reads. `limits` are those of `Watch`."""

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
            self.watch = Watch(self.bus, arm, **limits)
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
        return np.asarray(self.watch.ticks - self._turns)

    @property
    def pose(self) -> Array:
        return self.scale.to_units(self.ticks)

    def find_pose(self) -> None:
        """Wait for a reading. A servo that counts turns may wake a whole turn away from its calibration."""
        self.watch.refresh()
        modes = self.arm.settings("operating_mode")
        counts_turns = [modes[id] in (4, 5) for id in self.bus.ids]
        self._turns = np.rint((self.watch.ticks - self.scale.middle) / TURN).astype(int) * TURN * counts_turns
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


def connect(arm: Description, port: str) -> Bus:
    """Open and lock the port, and check that each servo is there and of its model."""
    if not port:
        raise ConfigError(f"'{arm.name}' needs a port, such as /dev/ttyACM0.")
    names = {joint.id: name for name, joint in arm.joints.items()}
    bus = _BUSES[arm.bus](Port(str(Path(port).expanduser()), arm.baud), names)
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
