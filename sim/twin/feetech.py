"""Feetech STS3215 servos. A packet is `FF FF id length instruction parameters checksum`."""

from collections.abc import Iterator, Sequence

from policyloop.sim.twin.servo import TICKS_PER_TURN, Register, Servo

_HEADER = b"\xff\xff"
_BROADCAST = 0xFE
_PING, _READ, _WRITE, _SYNC_READ, _SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83
_MOST_DATA = 250
_ERROR_BITS = {"overheat": 4, "overload": 32}
_STALL_CURRENT = 385
"""In the register's units of 6.5 mA."""

STS3215 = {
    "firmware_major": Register(0, 1, 3, writable=False),
    "firmware_minor": Register(1, 1, 10, writable=False),
    "model": Register(3, 2, writable=False),
    "id": Register(5, 1),
    "baud_rate": Register(6, 1),
    "return_delay": Register(7, 1),
    "response_level": Register(8, 1, 1),
    "min_position": Register(9, 2),
    "max_position": Register(11, 2),
    "max_temperature": Register(13, 1, 70),
    "max_voltage": Register(14, 1, 80),
    "min_voltage": Register(15, 1, 40),
    "max_torque": Register(16, 2, 1000),
    "phase": Register(18, 1, 12),
    "unloading_condition": Register(19, 1, 44),
    "led_condition": Register(20, 1, 47),
    "p_gain": Register(21, 1, 32),
    "d_gain": Register(22, 1, 32),
    "i_gain": Register(23, 1),
    "startup_force": Register(24, 2, 16),
    "cw_dead_zone": Register(26, 1, 1),
    "ccw_dead_zone": Register(27, 1, 1),
    "protection_current": Register(28, 2, 500),
    "angular_resolution": Register(30, 1, 1),
    "homing_offset": Register(31, 2, sign_bit=11),
    "mode": Register(33, 1),
    "protective_torque": Register(34, 1, 20),
    "protection_time": Register(35, 1, 200),
    "overload_torque": Register(36, 1, 80),
    "velocity_p_gain": Register(37, 1, 10),
    "overcurrent_time": Register(38, 1, 200),
    "velocity_i_gain": Register(39, 1, 200),
    "torque_enable": Register(40, 1),
    "acceleration": Register(41, 1),
    "goal_position": Register(42, 2, 2048, sign_bit=15),
    "goal_time": Register(44, 2),
    "goal_velocity": Register(46, 2, sign_bit=15),
    "torque_limit": Register(48, 2, 1000),
    "lock": Register(55, 1, 1),
    "position": Register(56, 2, writable=False, sign_bit=15),
    "velocity": Register(58, 2, writable=False, sign_bit=15),
    "load": Register(60, 2, writable=False, sign_bit=10),
    "voltage": Register(62, 1, 74, writable=False),
    "temperature": Register(63, 1, writable=False),
    "status": Register(65, 1, writable=False),
    "moving": Register(66, 1, writable=False),
    "current": Register(69, 2, writable=False),
    "max_velocity": Register(84, 1, 65),
    "max_acceleration": Register(85, 1, 50),
}


class FeetechServo(Servo):
    """It never refuses a write. EEPROM that is written while `lock` is set lasts only until a restart."""

    TABLE = STS3215
    EEPROM_BYTES = 40
    OFFSET_SIGN = -1

    @classmethod
    def respond(cls, received: bytearray, servos: Sequence[Servo]) -> Iterator[bytes]:
        for target, instruction, parameters in _requests(received):
            if target == _BROADCAST and instruction in (_SYNC_READ, _SYNC_WRITE) and len(parameters) > 2:
                yield from _synchronised(servos, instruction, parameters)
                continue
            for servo in [servo for servo in servos if target in (servo["id"], _BROADCAST)]:
                data = _execute(servo, instruction, parameters)
                if data is not None and (target != _BROADCAST or instruction == _PING):
                    yield _reply(servo, data)

    @property
    def error_bits(self) -> int:
        return sum(_ERROR_BITS.get(fault, 0) for fault in self.faults)

    def write(self, address: int, data: bytes) -> int:
        values = self._written(address, data)
        torque = values.pop("torque_enable", self["torque_enable"])
        for name, value in values.items():
            if self.TABLE[name].writable:
                self[name] = value
        if not self["lock"] and address < self.EEPROM_BYTES:
            end = min(address + len(data), self.EEPROM_BYTES)
            self._stored[address:end] = self._memory[address:end]
        if "goal_position" in values:
            self._note("goal_position")
            torque = 1  # Owners report that a goal turns the torque on, so a driver must allow for it.
        self._set_torque(int(torque == 1 and "overheat" not in self.faults))
        return 0

    def protect(self) -> None:
        if "overheat" in self.faults:
            self._set_torque(0)

    def _goal(self) -> int | None:
        if self["mode"] != 0:
            return None
        return min(max(self["goal_position"], self["min_position"]), self["max_position"])

    def _position(self) -> float:
        return (super()._position() + 0.5) % TICKS_PER_TURN - 0.5

    def _show(self, ticks: float, ticks_per_s: float, effort: float) -> None:
        self["position"], self["velocity"] = round(ticks), round(ticks_per_s)
        self["load"], self["current"] = round(1000 * effort), round(_STALL_CURRENT * abs(effort))
        self["moving"], self["status"] = abs(ticks_per_s) >= 50, self.error_bits

    def _encode(self, register: Register, value: int) -> bytes:
        if register.sign_bit is not None:
            sign = 1 << register.sign_bit
            value = min(abs(value), sign - 1) + (sign if value < 0 else 0)
        return value.to_bytes(register.size, "little")

    def _decode(self, register: Register, data: bytes | bytearray) -> int:
        value = int.from_bytes(data, "little")
        if register.sign_bit is None:
            return value
        negative, magnitude = divmod(value, 1 << register.sign_bit)
        return -magnitude if negative & 1 else magnitude


def _requests(received: bytearray) -> Iterator[tuple[int, int, bytes]]:
    """The id, instruction and parameters of each whole packet. One with a wrong checksum is ignored."""
    while len(received) >= 4:
        if not received.startswith(_HEADER) or received[2] == 0xFF or received[3] < 2:
            del received[0]
            continue
        end = 4 + received[3]
        if len(received) < end:
            return
        packet = bytes(received[:end])
        del received[:end]
        if sum(packet[2:]) % 256 == 0xFF:
            yield packet[2], packet[4], packet[5:-1]


def _execute(servo: Servo, instruction: int, parameters: bytes) -> bytes | None:
    """The data to reply with, or None for no reply."""
    if instruction == _PING:
        return b""
    if instruction == _READ and len(parameters) == 2 and parameters[1] <= _MOST_DATA:
        return servo.read(parameters[0], parameters[1])
    if instruction == _WRITE and len(parameters) >= 2:
        servo.write(parameters[0], parameters[1:])
        return b"" if servo["response_level"] else None
    return None


def _synchronised(servos: Sequence[Servo], instruction: int, parameters: bytes) -> Iterator[bytes]:
    address, count, rest = parameters[0], parameters[1], parameters[2:]
    by_id = {servo["id"]: servo for servo in servos}
    if instruction == _SYNC_READ and count <= _MOST_DATA:
        yield from (_reply(by_id[id], by_id[id].read(address, count)) for id in rest if id in by_id)
    elif instruction == _SYNC_WRITE and len(rest) % (count + 1) == 0:
        for start in range(0, len(rest), count + 1):
            if rest[start] in by_id:
                by_id[rest[start]].write(address, rest[start + 1 : start + 1 + count])


def _reply(servo: Servo, data: bytes) -> bytes:
    body = bytes([servo["id"], len(data) + 2, servo.error_bits]) + data
    return _HEADER + body + bytes([0xFF - sum(body) % 256])
