"""Reading all joints once a tick, and telling a mishap from a lasting fault."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np

from policyloop.hw.servos.bus import Bus, Reading
from policyloop.hw.servos.description import Description
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import require_positive

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_ILL_READINGS = 3
"""One odd reading is not believed: a checksum of one byte lets some noise through."""
_FEETECH_OVERLOAD = 32
_ILL = (
    "Likely causes: a blocked joint, too heavy a load, or a wrong power supply. Support the arm, cut its "
    "power and let the servo cool."
)
_RESTARTED = (
    "restarted or lost its torque, so the arm may fall. Likely causes: a power supply too weak for the load "
    "(a brown-out), or a loose power cable. Support the arm."
)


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
        self._registers = ("position", "temperature", *bus.family.volatile)
        self._missed_in_a_row = 0
        self._ill_in_a_row: Counter[int] = Counter()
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
        for _ in range(_ILL_READINGS):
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
        """Whether any servo seems ill. One that stays so is a fault."""
        news = {}
        for id, ((_, degrees, *volatile), error) in readings.items():
            pairs = zip(self._engaged_with.get(id, ()), volatile, strict=False)
            restarted = any(before and not now for before, now in pairs)
            if id in self._gripping and error & _FEETECH_OVERLOAD:
                error, restarted = error ^ _FEETECH_OVERLOAD, False
                self.counts["gripper_overload_ticks"] += 1
                if self.counts["gripper_overload_ticks"] == 1:
                    log.warning("%s reports overload, and has eased its grip.", self._bus.label([id]))
            problems = self._bus.complaints(id, error)
            if degrees > self._max_temperature_c:
                problems.append(f"a temperature of {degrees} C (the limit is {self._max_temperature_c:g})")
            if restarted:
                self.absent.add(id)
            if problems or restarted:
                news[id] = f"reports {' and '.join(problems)}. {_ILL}" if problems else _RESTARTED
            self._ill_in_a_row[id] = self._ill_in_a_row[id] + 1 if id in news else 0
        self.counts["servo_errors"] += len(news)
        for id, what in news.items():
            if self._ill_in_a_row[id] >= _ILL_READINGS:
                alike = [other for other in news if news[other] == what]
                raise BackendFault(f"{self._bus.label(alike)} on {self._bus.port.path} {what}")
        return any(self._ill_in_a_row.values())
