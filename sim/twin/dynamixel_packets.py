"""Dynamixel protocol 2.0 from the servos' side: `FF FF FD 00 id length instruction parameters crc`."""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum

from policyloop.sim.twin.servo import Servo

_HEADER = b"\xff\xff\xfd\x00"
_PLAIN, _STUFFED = b"\xff\xff\xfd", b"\xff\xff\xfd\xfd"
_EVERYONE = 0xFE
_PING, _READ, _WRITE, _REBOOT, _STATUS, _SYNC_READ, _SYNC_WRITE = 0x01, 0x02, 0x03, 0x08, 0x55, 0x82, 0x83
_TABLE_BYTES = 228


class Refusal(IntEnum):
    INSTRUCTION = 2
    CRC = 3
    RANGE = 4
    LENGTH = 5
    LIMIT = 6
    ACCESS = 7


def converse(heard: bytearray, servos: Sequence[Servo]) -> Iterator[bytes]:
    for packet in _packets(heard):
        target, instruction, parameters = packet[4], packet[7], packet[8:-2].replace(_STUFFED, _PLAIN)
        addressed = [servo for servo in servos if target in (servo["id"], _EVERYONE)]
        if _crc(packet[:-2]) != packet[-2:]:
            yield from (_reply(servo, Refusal.CRC) for servo in addressed if target != _EVERYONE)
        elif target == _EVERYONE and instruction in (_SYNC_READ, _SYNC_WRITE) and len(parameters) > 4:
            yield from _synchronised(servos, instruction, parameters)
        else:
            for servo in addressed:
                reply = _reply(servo, *_obey(servo, instruction, parameters))
                wanted = target != _EVERYONE and servo["response_level"] >= (1 if instruction == _READ else 2)
                if wanted or instruction == _PING:
                    yield reply


def _packets(heard: bytearray) -> Iterator[bytes]:
    while len(heard) >= 7:
        end = 7 + int.from_bytes(heard[5:7], "little")
        if not heard.startswith(_HEADER) or end < 10:
            del heard[0]
            continue
        if len(heard) < end:
            return
        packet = bytes(heard[:end])
        del heard[:end]
        yield packet


def _obey(servo: Servo, instruction: int, parameters: bytes) -> tuple[int, bytes]:
    """The error number and the data to reply with."""
    if instruction == _PING:
        return 0, struct.pack("<HB", servo["model"], servo["firmware"])
    if instruction == _READ:
        return (
            _read(servo, *struct.unpack("<HH", parameters)) if len(parameters) == 4 else (Refusal.LENGTH, b"")
        )
    if instruction == _WRITE:
        address, data = int.from_bytes(parameters[:2], "little"), parameters[2:]
        return servo.write(address, data) if data else Refusal.LENGTH, b""
    if instruction == _REBOOT:
        servo.restart()
        return 0, b""
    return Refusal.INSTRUCTION, b""


def _read(servo: Servo, address: int, count: int) -> tuple[int, bytes]:
    return (0, servo.read(address, count)) if address + count <= _TABLE_BYTES else (Refusal.ACCESS, b"")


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
