"""Dynamixel X-series servos, after the ROBOTIS e-Manual.

A packet of protocol 2.0 is `FF FF FD 00 id length instruction parameters crc`.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import ClassVar

from policyloop.sim.twin.servo import TICKS_PER_TURN, Register, Servo

_HEADER = b"\xff\xff\xfd\x00"
_PLAIN, _STUFFED = b"\xff\xff\xfd", b"\xff\xff\xfd\xfd"
_BROADCAST = 0xFE
_PING, _READ, _WRITE, _REBOOT, _STATUS, _SYNC_READ, _SYNC_WRITE = 0x01, 0x02, 0x03, 0x08, 0x55, 0x82, 0x83
_TABLE_BYTES = 228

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

X_SERIES = {
    "model": Register(0, 2, writable=False),
    "model_information": Register(2, 4, writable=False),
    "firmware": Register(6, 1, 46, writable=False),
    "id": Register(7, 1),
    "baud_rate": Register(8, 1, 3),
    "return_delay": Register(9, 1, 250),
    "drive_mode": Register(10, 1),
    "mode": Register(11, 1, 4),
    "secondary_id": Register(12, 1, 255),
    "protocol": Register(13, 1, 2),
    "homing_offset": Register(20, 4, sign_bit=31),
    "moving_threshold": Register(24, 4, 10),
    "max_temperature": Register(31, 1, 70),
    "max_voltage": Register(32, 2, 70),
    "min_voltage": Register(34, 2, 35),
    "pwm_limit": Register(36, 2, 885),
    "current_limit": Register(38, 2, 1750),
    "velocity_limit": Register(44, 4, 445),
    "max_position": Register(48, 4),
    "min_position": Register(52, 4),
    "shutdown": Register(63, 1, 53),
    "torque_enable": Register(64, 1),
    "led": Register(65, 1),
    "response_level": Register(68, 1, 2),
    "registered_instruction": Register(69, 1, writable=False),
    "hardware_error": Register(70, 1, writable=False),
    "velocity_i_gain": Register(76, 2, 1600),
    "velocity_p_gain": Register(78, 2, 180),
    "d_gain": Register(80, 2),
    "i_gain": Register(82, 2),
    "p_gain": Register(84, 2, 400),
    "acceleration_feedforward": Register(88, 2),
    "velocity_feedforward": Register(90, 2),
    "bus_watchdog": Register(98, 1, sign_bit=7),
    "goal_pwm": Register(100, 2, 885, sign_bit=15),
    "goal_current": Register(102, 2, 1750, sign_bit=15),
    "goal_velocity": Register(104, 4, sign_bit=31),
    "profile_acceleration": Register(108, 4),
    "profile_velocity": Register(112, 4),
    "goal_position": Register(116, 4, 2048, sign_bit=31),
    "moving": Register(122, 1, writable=False),
    "pwm": Register(124, 2, writable=False, sign_bit=15),
    "current": Register(126, 2, writable=False, sign_bit=15),
    "velocity": Register(128, 4, writable=False, sign_bit=31),
    "position": Register(132, 4, writable=False, sign_bit=31),
    "voltage": Register(144, 2, 50, writable=False),
    "temperature": Register(146, 1, writable=False),
}


class ErrorCode(IntEnum):
    INSTRUCTION = 2
    CRC = 3
    RANGE = 4
    LENGTH = 5
    LIMIT = 6
    ACCESS = 7


def _respond(received: bytearray, servos: Sequence[Servo]) -> Iterator[bytes]:
    for packet in _packets(received):
        target, instruction, parameters = packet[4], packet[7], packet[8:-2].replace(_STUFFED, _PLAIN)
        addressed = [servo for servo in servos if target in (servo["id"], _BROADCAST)]
        if _crc(packet[:-2]) != packet[-2:]:
            yield from (_reply(servo, ErrorCode.CRC) for servo in addressed if target != _BROADCAST)
        elif target == _BROADCAST and instruction in (_SYNC_READ, _SYNC_WRITE) and len(parameters) > 4:
            yield from _synchronised(servos, instruction, parameters)
        else:
            for servo in addressed:
                reply = _reply(servo, *_execute(servo, instruction, parameters))
                wanted = target != _BROADCAST and servo["response_level"] >= (
                    1 if instruction == _READ else 2
                )
                if wanted or instruction == _PING:
                    yield reply


def _packets(received: bytearray) -> Iterator[bytes]:
    while len(received) >= 7:
        end = 7 + int.from_bytes(received[5:7], "little")
        if not received.startswith(_HEADER) or end < 10:
            del received[0]
            continue
        if len(received) < end:
            return
        packet = bytes(received[:end])
        del received[:end]
        yield packet


def _execute(servo: Servo, instruction: int, parameters: bytes) -> tuple[int, bytes]:
    """The error number and the data to reply with."""
    if instruction == _PING:
        return 0, struct.pack("<HB", servo["model"], servo["firmware"])
    if instruction == _READ:
        return (
            _read(servo, *struct.unpack("<HH", parameters))
            if len(parameters) == 4
            else (ErrorCode.LENGTH, b"")
        )
    if instruction == _WRITE:
        address, data = int.from_bytes(parameters[:2], "little"), parameters[2:]
        return servo.write(address, data) if data else ErrorCode.LENGTH, b""
    if instruction == _REBOOT:
        servo.restart()
        return 0, b""
    return ErrorCode.INSTRUCTION, b""


def _read(servo: Servo, address: int, count: int) -> tuple[int, bytes]:
    return (0, servo.read(address, count)) if address + count <= _TABLE_BYTES else (ErrorCode.ACCESS, b"")


def _synchronised(servos: Sequence[Servo], instruction: int, parameters: bytes) -> Iterator[bytes]:
    (address, count), rest = struct.unpack_from("<HH", parameters), parameters[4:]
    by_id = {servo["id"]: servo for servo in servos}
    if instruction == _SYNC_READ:
        for id in rest:
            if id not in by_id:
                return  # Each servo waits for the reply of the one before it.
            yield _reply(by_id[id], *_read(by_id[id], address, count))
    elif len(rest) % (count + 1) == 0:
        for start in range(0, len(rest), count + 1):
            if rest[start] in by_id:
                by_id[rest[start]].write(address, rest[start + 1 : start + 1 + count])


def _reply(servo: Servo, error: int, data: bytes = b"") -> bytes:
    body = (bytes([_STATUS, error | servo.error_bits]) + data).replace(_PLAIN, _STUFFED)
    packet = _HEADER + struct.pack("<BH", servo["id"], len(body) + 2) + body
    return packet + _crc(packet)


def _remainder(byte: int) -> int:
    """Of the byte times x^16, divided by x^16 + x^15 + x^2 + 1."""
    value = byte << 16
    for shift in reversed(range(8)):
        if value >> (16 + shift):
            value ^= 0x18005 << shift
    return value


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _crc(data: bytes) -> bytes:
    crc = 0
    for byte in data:
        crc = (crc & 0xFF) << 8 ^ _REMAINDERS[crc >> 8 ^ byte]
    return crc.to_bytes(2, "little")


class DynamixelServo(Servo):
    """It refuses a bad write whole. After a hardware error it has no torque until it is restarted."""

    TABLE = X_SERIES
    FACTORY: ClassVar[dict[str, int]] = {"baud_rate": 1, "mode": _ONE_TURN_MODE}
    EEPROM_BYTES = 64
    OFFSET_SIGN = 1
    _last_packet_ns = 0

    @classmethod
    def respond(cls, received: bytearray, servos: Sequence[Servo]) -> Iterator[bytes]:
        for servo in servos:
            assert isinstance(servo, cls)
            servo._last_packet_ns = servo._world.now_ns
        return _respond(received, servos)

    @property
    def error_bits(self) -> int:
        return _ALERT if self["hardware_error"] else 0

    def write(self, address: int, data: bytes) -> int:
        values = self._written(address, data)
        if error := self._write_error(address, len(data), values):
            return error
        torque = values.pop("torque_enable", self["torque_enable"])
        for name, value in values.items():
            self[name] = value
        self._stored = self._memory[: self.EEPROM_BYTES]
        if "goal_position" in values:
            self._note("goal_position")
        self._set_torque(int(torque and not self["hardware_error"]))
        return 0

    def protect(self) -> None:
        for fault in self.faults & _HARDWARE_ERRORS.keys():
            self["hardware_error"] |= _HARDWARE_ERRORS[fault]
            self._set_torque(0)
        silence_ns = self._world.now_ns - self._last_packet_ns
        if self["torque_enable"] and 0 < self["bus_watchdog"] * _WATCHDOG_UNIT_NS < silence_ns:
            self["bus_watchdog"], self["goal_position"] = _TRIPPED, round(self._position())
            self.drive_motor()

    def _write_error(self, address: int, count: int, values: dict[str, int]) -> ErrorCode | None:
        registers = [self.TABLE[name] for name in values]
        if not registers or not all(register.writable for register in registers):
            return ErrorCode.ACCESS
        if address < self.EEPROM_BYTES and self["torque_enable"]:
            return ErrorCode.ACCESS
        if (address, address + count) != (registers[0].address, registers[-1].address + registers[-1].size):
            return ErrorCode.LENGTH
        allowed: dict[str, Sequence[int]] = {**_RANGES, "mode": _MODES[self["model"]]}
        if any(value not in allowed.get(name, [value]) for name, value in values.items()):
            return ErrorCode.RANGE
        if self["bus_watchdog"] == _TRIPPED and any(name.startswith("goal_") for name in values):
            return ErrorCode.RANGE
        limited = "goal_position" in values and self["mode"] == _ONE_TURN_MODE
        if limited and not self["min_position"] <= values["goal_position"] <= self["max_position"]:
            return ErrorCode.LIMIT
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
