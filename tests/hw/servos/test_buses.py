"""Both protocols, against a scripted peer on a pseudo-terminal."""

import os
import select
import threading
import time
from contextlib import contextmanager

import pytest

from policyloop.hw.servos.bus import DynamixelBus, FeetechBus, Port, Unplugged
from policyloop.hw.servos.registers import DYNAMIXEL, FEETECH
from policyloop.robot.errors import ConfigError

both = pytest.mark.parametrize("kind", [FeetechBus, DynamixelBus])


class Wire:
    def __init__(self, kind):
        self.peer, self._device = os.openpty()
        self.path = os.ttyname(self._device)
        self.bus = kind(Port(self.path, 1_000_000), {id: f"joint{id}" for id in range(1, 7)})
        self.size = kind.family["position"].size

    def heard(self):
        assert select.select([self.peer], [], [], 30)[0]
        return os.read(self.peer, 4096)

    def reply(self, id, value, size=None):
        """`value` comes last, where a position is when spare bytes were asked for."""
        data = value.to_bytes(self.size, "little", signed=True).rjust(size or self.size, b"\0")
        if isinstance(self.bus, FeetechBus):
            body = bytes([id, len(data) + 2, 0]) + data
            return b"\xff\xff" + body + bytes([255 - sum(body) % 256])
        data = data.replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        frame, crc = b"\xff\xff\xfd\0" + bytes([id, len(data) + 4, 0, 0x55, 0]) + data, 0
        for byte in frame:
            crc ^= byte << 8
            for _ in range(8):
                crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
        return frame + crc.to_bytes(2, "little")

    def asked(self, request):
        """The size and the ids of a sync read."""
        return (request[6], [*request[7:-1]]) if self.size == 2 else (request[10], [*request[12:-2]])

    def positions(self, ids, *answers, timeout_s=30):
        """Read while the peer meets each request with the next of `answers`, a function of size and ids."""

        def serve():
            for answer in answers:
                os.write(self.peer, answer(*self.asked(self.heard())))

        thread = threading.Thread(target=serve)
        thread.start()
        readings = self.bus.read(["position"], ids, timeout_s, len(answers))
        thread.join()
        return {id: reading.values[0] for id, reading in readings.items()}


@contextmanager
def wired(kind):
    wire = Wire(kind)
    try:
        yield wire
    finally:
        wire.bus.port.close()
        os.close(wire._device)
        os.close(wire.peer)


def test_feetech_reference_packets():
    with wired(FeetechBus) as wire:
        wire.bus.read(["position"], wire.bus.ids, 0.001, 1)
        assert wire.heard().hex(" ") == "ff ff fe 0a 82 38 02 01 02 03 04 05 06 26"
        wire.bus.broadcast("goal", {**dict.fromkeys(range(1, 6), 2000), 6: 1000})
        goals = "ff ff fe 16 83 2a 02 01 d0 07 02 d0 07 03 d0 07 04 d0 07 05 d0 07 06 e8 03 09"
        assert wire.heard().hex(" ") == goals


def test_dynamixel_reference_packets():
    with wired(DynamixelBus) as wire:
        wire.bus.read(["position"], [1, 2], 0.001, 1)
        assert wire.heard().hex(" ") == "ff ff fd 00 fe 09 00 82 84 00 04 00 01 02 ce fa"
        wire.bus.broadcast("goal", {1: 2048})
        assert wire.heard().hex(" ") == "ff ff fd 00 fe 0c 00 83 74 00 04 00 01 00 08 00 00 7f 23"
        busy_s = time.thread_time()
        assert not wire.bus.ping(1)
        assert time.thread_time() - busy_s < 0.1, "0.8 s of waiting kept the processor busy"
        assert wire.heard()[:10].hex(" ") == "ff ff fd 00 01 03 00 01 19 4e"


def test_signed_values():
    assert FEETECH["homing_offset"].encode(-5) == bytes([5, 0x08])
    assert FEETECH["position"].decode(bytes([5, 0x80])) == -5
    assert FEETECH["multi_turn"].encode(0, others=0x1C) == bytes([0x0C])
    assert DYNAMIXEL["homing_offset"].encode(-2) == b"\xfe\xff\xff\xff"


def test_a_stuffed_dynamixel_reply():
    with wired(DynamixelBus) as wire:
        assert wire.positions([1], lambda *_: wire.reply(1, 0x00FDFFFF)) == {1: 0x00FDFFFF}


@both
def test_noise_and_replies_of_other_servos_are_skipped(kind):
    with wired(kind) as wire:
        stream = (
            b"\x00\xff\xff\xff\xfd\x13" + wire.reply(9, 1) + wire.reply(2, 22) + b"\xff" + wire.reply(1, 11)
        )
        assert wire.positions([1, 2], lambda *_: stream) == {1: 11, 2: 22}


@both
def test_no_damaged_or_cut_reply_is_believed(kind):
    with wired(kind) as wire:
        whole = wire.reply(1, 1234)
        flipped = [whole[:n] + bytes([whole[n] ^ 4]) + whole[n + 1 :] for n in range(len(whole))]
        for bad in flipped + [whole[:n] for n in range(1, len(whole))]:
            # The zeros complete whatever length a damaged header claims.
            stream = bad + bytes(1100) + wire.reply(1, 77)
            assert wire.positions([1], lambda *_, stream=stream: stream) == {1: 77}, bad.hex(" ")


def test_a_cut_feetech_reply_whose_checksum_fits_by_chance():
    with wired(FeetechBus) as wire:
        cut = bytes([0xFF, 0xFF, 1, 12, 0])
        following = wire.reply(2, 0, size=10)
        fitting = cut + bytes([(255 - sum(cut[2:] + following[:9]) - following[9]) % 256]) + following
        assert sum(fitting[2:16]) % 256 == 255
        os.write(wire.peer, fitting)
        wire.bus.port.listen(30)
        assert wire.bus._receive(10).id == 2


@both
def test_only_missing_servos_are_asked_again_with_the_suspect_last(kind):
    with wired(kind) as wire:
        asked = []

        def again(_, ids):
            asked.extend(ids)
            return wire.reply(3, 33) + wire.reply(2, 22)

        found = wire.positions([1, 2, 3], lambda *_: wire.reply(1, 11), again, timeout_s=0.5)
        assert (found, asked, wire.bus.retries) == ({1: 11, 2: 22, 3: 33}, [3, 2], 1)


@both
def test_a_late_reply_is_not_taken_for_the_next_answer(kind):
    with wired(kind) as wire:
        assert wire.positions([1], lambda *_: b"", timeout_s=0.001) == {}
        assert wire.positions([1], lambda size, _: wire.reply(1, 11) + wire.reply(1, 99, size)) == {1: 99}


def test_the_port_is_locked_even_through_a_link(tmp_path):
    with wired(FeetechBus) as wire:
        (tmp_path / "link").symlink_to(wire.path)
        with pytest.raises(ConfigError, match="in use by another program"):
            Port(str(tmp_path / "link"), 1_000_000)
        wire.bus.port.close()
        Port(str(tmp_path / "link"), 1_000_000).close()


def test_a_wrong_port_gives_advice(tmp_path):
    with pytest.raises(ConfigError, match=r"There is no port .* Plug the arm in"):
        Port(str(tmp_path / "none"), 1_000_000)
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="no usable serial port"):
        Port(str(tmp_path / "file"), 1_000_000)


@both
def test_an_unplugged_port_says_so(kind):
    with wired(kind) as wire:
        os.close(wire.peer)
        wire.peer = os.open(os.devnull, os.O_RDONLY)
        with pytest.raises(Unplugged, match="unplugged and cannot be held"):
            wire.bus.get("position")
