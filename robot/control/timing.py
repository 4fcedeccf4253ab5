"""Where a request's time went."""

import statistics
from collections.abc import Collection
from typing import Self

from msgspec import Struct
from msgspec.structs import asdict, astuple

from policyloop.robot.link import Reply


class Timing(Struct, frozen=True):
    """Real milliseconds, without injected latency. Each was measured on one machine's clock."""

    capture_ms: float
    """From the oldest reading until the request was begun: a camera's delay, rendering, and the monitor."""
    encode_ms: float
    """Resizing, packing and handing over to the socket."""
    transfer_ms: float
    """There and back: the round trip less the server's own time."""
    queue_ms: float
    model_ms: float

    @property
    def round_trip_ms(self) -> float:
        return self.encode_ms + self.transfer_ms + self.queue_ms + self.model_ms

    @classmethod
    def of(cls, capture_s: float, encode_s: float, reply: Reply) -> Self:
        transfer_s = max(0.0, reply.round_trip_s - reply.queue_s - reply.model_s)
        parts_s = capture_s, encode_s, transfer_s, reply.queue_s, reply.model_s
        return cls(*(1000 * part for part in parts_s))

    @classmethod
    def median(cls, timings: Collection[Self]) -> Self | None:
        """Of each part by itself."""
        parts = zip(*map(astuple, timings), strict=True)
        return cls(*(round(statistics.median(part), 3) for part in parts)) if timings else None

    def describe(self) -> str:
        return ", ".join(f"{name.removesuffix('_ms')} {ms:.1f}" for name, ms in asdict(self).items())
