"""The servos on their shared line, and what can go wrong on that line."""

import random
import select
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import zip_longest
from operator import and_

from policyloop.sim.twin.physics import LiveWorld
from policyloop.sim.twin.port import Port
from policyloop.sim.twin.servo import Servo
from policyloop.sim.world import RATE_HZ

_PACKET_GAP_S = 0.1
"""After this long, the start of a packet that was never finished is forgotten."""


class Bus:
    """Physics advances on demand, so a read sees this instant and a goal acts from this instant."""

    def __init__(self, port: Port, world: LiveWorld, servos: Sequence[Servo], seed: int) -> None:
        self.port = port
        self.world = world
        self.servos = {servo.name: servo for servo in servos}
        self.chances = {"drop": 0.0, "corrupt": 0.0}
        self.counts: Counter[str] = Counter()
        """Of "replies", and of those that were hit by "drop" and "corrupt"."""
        self.disconnected: set[str] = set()
        self._respond = servos[0].respond
        self._random = random.Random(seed)
        self._lock = threading.RLock()
        self._received = bytearray()
        self._received_at_s = 0.0

    @contextmanager
    def now(self) -> Iterator[None]:
        """Bring the arm up to this instant, and keep other threads away from it."""
        with self._lock:
            self.world.catch_up()
            for servo in self.servos.values():
                servo.protect()
            yield

    def serve(self) -> None:
        """Answer what arrives within one tick."""
        descriptor = self.port.descriptor
        with suppress(OSError):  # It may be unplugged meanwhile.
            select.select([] if descriptor is None else [descriptor], [], [], 1 / RATE_HZ)
        with self.now():
            self.answer()

    def answer(self) -> None:
        """Carry out the requests that have arrived. Call it within `now`."""
        while data := self.port.receive():
            if time.monotonic() - self._received_at_s > _PACKET_GAP_S:
                self._received.clear()
            self._received += data
            self.port.send(b"".join(map(self._transmit, self._replies())))
            self._received_at_s = time.monotonic()

    def unplug(self) -> None:
        with self._lock:
            self.port.unplug()

    def _replies(self) -> list[bytes]:
        """Servos that share an id answer at once, and a low bit wins on the wire."""
        crowds: list[dict[int, Servo]] = [{}]
        for servo in self.servos.values():
            is_deaf = "silence" in servo.faults or (servo.is_slow and not self.port.is_slow)
            if is_deaf or servo.name in self.disconnected:
                continue
            if servo["id"] in crowds[-1]:
                crowds.append({})
            crowds[-1][servo["id"]] = servo
        copies = [self._received, *(bytearray(self._received) for _ in crowds[1:])]
        voices = [
            self._respond(heard, list(each.values())) for heard, each in zip(copies, crowds, strict=True)
        ]
        return [
            bytes(reduce(and_, bits) for bits in zip_longest(*together, fillvalue=0xFF))
            for together in zip_longest(*voices, fillvalue=b"")
        ]

    def _transmit(self, reply: bytes) -> bytes:
        self.counts["replies"] += 1
        if self._happens("drop"):
            return b""
        if self._happens("corrupt"):
            damaged = bytearray(reply)
            damaged[self._random.randrange(len(reply))] ^= 1 << self._random.randrange(8)
            return bytes(damaged)
        return reply

    def _happens(self, fault: str) -> bool:
        happens = self._random.random() < self.chances[fault]
        self.counts[fault] += happens
        return happens
