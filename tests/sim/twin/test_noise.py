"""Seeded noise on the servos' line: the twins outlast it, and the drivers believe none of it."""

import random

import pytest

from policyloop.hw.servos.bus import DynamixelBus, FeetechBus
from policyloop.sim.twin.dynamixel import _crc
from tests.twins import running_twin

TELLING_BYTES = (0, 0, 0, 1, 2, 4, 0xFD, 0xFF)


def noise(rng, most):
    return bytes(
        rng.choice(TELLING_BYTES) if rng.random() < 0.6 else rng.randrange(256)
        for _ in range(rng.randrange(most + 1))
    )


def feetech(id, body):
    body = bytes([id, len(body) + 1]) + body
    return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])


def dynamixel(id, body):
    body = body.replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
    packet = b"\xff\xff\xfd\0" + bytes([id, len(body) + 2, 0]) + body
    return packet + _crc(packet)


@pytest.mark.parametrize(("arm", "packet"), [("so101", feetech), ("koch", dynamixel)])
def test_a_twin_outlasts_any_request(arm, packet):
    rng, replies = random.Random(0), 0
    with running_twin(arm) as twin, twin._bus.now():
        servos = list(twin._bus.servos.values())
        for _ in range(5000):
            id = rng.choice([0xFE, rng.choice(servos)["id"]])
            instruction = rng.choice([1, 2, 3, 3, 3, 8, 0x82, 0x83, rng.randrange(256)])
            address = rng.choice(list(servos[0].TABLE.values())).address
            request = packet(
                id, bytes([instruction, rng.choice([address, rng.randrange(256)])]) + noise(rng, 7)
            )
            heard = bytearray(noise(rng, 3) + request[: rng.choice([None, None, None, 5])])
            replies += len(list(servos[0].respond(heard, servos)))
            for servo in servos:
                servo.protect()
    assert replies > 500


class Line:
    """A port that delivers `data` in pieces of any size."""

    def __init__(self, data, rng):
        self.received, self._data, self._rng = bytearray(), bytearray(data), rng

    def fill(self):
        piece = self._data[: self._rng.randrange(1, 20)]
        del self._data[: len(piece)]
        self.received += piece
        return bool(piece)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (FeetechBus, lambda id, data: feetech(id, b"\0" + data)),
        (DynamixelBus, lambda id, data: dynamixel(id, b"\x55\0" + data)),
    ],
)
def test_a_driver_finds_only_replies_that_were_sent(kind, reply):
    rng, whole, found = random.Random(0), 0, 0
    for _ in range(500):
        sent, stream = {(id, rng.randbytes(4)): None for id in range(1, 7)}, b""
        for packet in (bytearray(reply(*each)) for each in sent):
            if rng.random() < 0.2:
                packet[rng.randrange(len(packet))] ^= 1 << rng.randrange(8)
            else:
                whole += 1
            stream += noise(rng, 6) + packet
        bus = kind(Line(stream, rng), {})
        while packet := bus._receive(4):
            assert (packet.id, packet.data) in sent
            found += 1
    assert found > 0.8 * whole
