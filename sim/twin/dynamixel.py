"""Dynamixel X-series servos, after the ROBOTIS e-Manual."""

from collections.abc import Iterator, Sequence

from policyloop.sim.twin.dynamixel_packets import Refusal, converse
from policyloop.sim.twin.servo import TICKS_PER_TURN, Register, Servo
from policyloop.sim.twin.tables import X_SERIES

XL430, XL330 = 1060, 1200
_MODES = {XL430: (1, 3, 4, 16), XL330: (0, 1, 3, 4, 5, 16)}
_ONE_TURN_MODE = 3
_POSITION_MODES = (3, 4, 5)
_RANGES = {
    "id": range(253),
    "torque_enable": range(2),
    "bus_watchdog": range(128),
    "min_position": range(TICKS_PER_TURN),
    "max_position": range(TICKS_PER_TURN),
    "homing_offset": range(-1_044_479, 1_044_480),
    "goal_position": range(-1_048_575, 1_048_576),
}
_HARDWARE_ERRORS = {"overheat": 4, "overload": 32}
_ALERT = 0x80
_TRIPPED = -1
_WATCHDOG_UNIT_NS = 20_000_000
_TICKS_PER_S_PER_UNIT = 0.229 * TICKS_PER_TURN / 60


class DynamixelServo(Servo):
    """It refuses a bad write whole. After a hardware error it has no torque until it is restarted."""

    TABLE = X_SERIES
    EEPROM_BYTES = 64
    OFFSET_SIGN = 1
    _last_heard_ns = 0

    @classmethod
    def converse(cls, heard: bytearray, servos: Sequence[Servo]) -> Iterator[bytes]:
        for servo in servos:
            assert isinstance(servo, cls)
            servo._last_heard_ns = servo._world.now_ns
        return converse(heard, servos)

    @property
    def error_bits(self) -> int:
        return _ALERT if self["hardware_error"] else 0

    def write(self, address: int, data: bytes) -> int:
        values = self._written(address, data)
        if refusal := self._refusal(address, len(data), values):
            return refusal
        torque = values.pop("torque_enable", self["torque_enable"])
        for name, value in values.items():
            self[name] = value
        self._stored = self._memory[: self.EEPROM_BYTES]
        if "goal_position" in values:
            self._note("goal_position")
        self._set_torque(int(torque and not self["hardware_error"]))
        return 0

    def protect(self) -> None:
        for trouble in self.troubles & _HARDWARE_ERRORS.keys():
            self["hardware_error"] |= _HARDWARE_ERRORS[trouble]
            self._set_torque(0)
        silence_ns = self._world.now_ns - self._last_heard_ns
        if self["torque_enable"] and 0 < self["bus_watchdog"] * _WATCHDOG_UNIT_NS < silence_ns:
            self["bus_watchdog"], self["goal_position"] = _TRIPPED, round(self._position())
            self.steer()

    def _refusal(self, address: int, count: int, values: dict[str, int]) -> Refusal | None:
        registers = [self.TABLE[name] for name in values]
        if not registers or not all(register.writable for register in registers):
            return Refusal.ACCESS
        if address < self.EEPROM_BYTES and self["torque_enable"]:
            return Refusal.ACCESS
        if (address, address + count) != (registers[0].address, registers[-1].address + registers[-1].size):
            return Refusal.LENGTH
        allowed: dict[str, Sequence[int]] = {**_RANGES, "mode": _MODES[self["model"]]}
        if any(value not in allowed.get(name, [value]) for name, value in values.items()):
            return Refusal.RANGE
        if self["bus_watchdog"] == _TRIPPED and any(name.startswith("goal_") for name in values):
            return Refusal.RANGE
        limited = "goal_position" in values and self["mode"] == _ONE_TURN_MODE
        if limited and not self["min_position"] <= values["goal_position"] <= self["max_position"]:
            return Refusal.LIMIT
        return None

    def _goal(self) -> int | None:
        return self["goal_position"] if self["mode"] in _POSITION_MODES else None

    def _show(self, ticks: float, ticks_per_s: float, effort: float) -> None:
        self["position"], self["velocity"] = round(ticks), round(ticks_per_s / _TICKS_PER_S_PER_UNIT)
        self["pwm"], self["current"] = round(885 * effort), round(1000 * effort)
        self["moving"] = abs(self["velocity"]) > self["moving_threshold"]

    def _encode(self, register: Register, value: int) -> bytes:
        return value.to_bytes(register.size, "little", signed=register.sign_bit is not None)

    def _decode(self, register: Register, data: bytes | bytearray) -> int:
        return int.from_bytes(data, "little", signed=register.sign_bit is not None)
