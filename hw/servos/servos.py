"""Connecting to an arm's servos, and checking that they are the ones described and calibrated."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hw.servos.bus import Bus
from hw.servos.calibration import differences, load, locate
from hw.servos.description import Description
from hw.servos.dynamixel import DynamixelBus
from hw.servos.feetech import FeetechBus
from hw.servos.port import Port
from hw.servos.registers import TURN
from hw.servos.scale import Scale
from hw.servos.watch import Watch
from robot.errors import BackendFault, ConfigError
from robot.spec import Array

_BUSES: dict[str, type[Bus]] = {"feetech": FeetechBus, "dynamixel": DynamixelBus}


class Servos:
    """A calibrated arm. Connecting only reads. `limits` are those of `Watch`."""

    def __init__(
        self, arm: Description, port: str, calibration: str | None, id: str | None, **limits: Any
    ) -> None:
        self.arm = arm
        with ExitStack() as opened, _before_any_motion():
            self.bus = connect(arm, port)
            opened.callback(self.bus.port.close)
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

    def goals(self, pose: Array) -> dict[int, int]:
        """What to write to each id, clamped to its calibrated range."""
        return dict(zip(self.bus.ids, (self.scale.to_ticks(pose) + self._turns).tolist(), strict=True))


def connect(arm: Description, port: str) -> Bus:
    """Open and lock the port, and check that each servo is there and of its model."""
    if not port:
        raise ConfigError(f"'{arm.name}' needs a port, such as /dev/ttyACM0.")
    names = {joint.id: name for name, joint in arm.joints.items()}
    bus = _BUSES[arm.bus](Port(str(Path(port).expanduser()), arm.baud), names)
    with ExitStack() as opened, _before_any_motion():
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


@contextmanager
def _before_any_motion() -> Iterator[None]:
    try:
        yield
    except BackendFault as error:
        raise ConfigError(str(error)) from error
