"""Reading all joints once a tick, and telling a mishap from a lasting fault."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np

from hw.servos.bus import Bus, Reading
from hw.servos.description import Description
from robot.errors import BackendFault, ConfigError
from robot.spec import require_positive

log = logging.getLogger(__name__)

_REGISTERS = ("position", "temperature")
_ATTEMPTS = 3
_ILL_READINGS = 3
"""One odd reading is not believed: a checksum of one byte lets some noise through."""
_FEETECH_OVERLOAD = 32


class Watch:
    """`ticks` is the last reading to which every servo answered, and `capture_ns` when it was asked for."""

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
        self._missed_in_a_row = 0
        self._ill_in_a_row: Counter[int] = Counter()
        self.counts = Counter(missed_ticks=0, servo_errors=0)
        self.ticks = np.zeros(len(bus.ids), int)
        self.capture_ns = 0

    def refresh(self) -> None:
        """Wait for a full reading from healthy servos."""
        for _ in range(_ILL_READINGS):
            asked_ns = time.monotonic_ns()
            readings = self._bus.read(_REGISTERS, self._bus.ids)
            if silent := self._keep(readings, asked_ns):
                raise BackendFault(self._bus.explain_silence(silent))
            if not self._check_health(readings):
                return

    def poll(self) -> None:
        """Try for a new reading, within three reply timeouts."""
        asked_ns = time.monotonic_ns()
        readings = self._bus.read(_REGISTERS, self._bus.ids, self._timeout_s, _ATTEMPTS)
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
        return silent

    def _check_health(self, readings: Mapping[int, Reading]) -> bool:
        """Whether any servo seems ill. One that stays so is a fault."""
        for id, ((_, degrees), error) in readings.items():
            if id in self._gripping and error & _FEETECH_OVERLOAD:
                error ^= _FEETECH_OVERLOAD
                self.counts["gripper_overload_ticks"] += 1
                if self.counts["gripper_overload_ticks"] == 1:
                    log.warning("%s reports overload, and has eased its grip.", self._bus.label([id]))
            problems = self._bus.complaints(id, error)
            if degrees > self._max_temperature_c:
                problems.append(f"a temperature of {degrees} C (the limit is {self._max_temperature_c:g})")
            self.counts["servo_errors"] += bool(problems)
            self._ill_in_a_row[id] = self._ill_in_a_row[id] + 1 if problems else 0
            if self._ill_in_a_row[id] >= _ILL_READINGS:
                raise BackendFault(
                    f"{self._bus.label([id])} on {self._bus.port.path} reports {' and '.join(problems)}. "
                    "Likely causes: a blocked joint, too heavy a load, or a wrong power supply. Support the "
                    "arm, cut its power and let the servo cool."
                )
        return any(self._ill_in_a_row.values())
