"""The messages between the loop's process and the server's. The loop speaks only when it is asked."""

from typing import Any

from msgspec import Struct

KEPT_TICKS = 300


class Launch(Struct):
    """The first and only message that the server gets from its parent."""

    token: str
    listener: int
    """The descriptor of a listening socket."""
    endpoint: str
    """Where the loop takes requests."""
    scratch: str
    """A folder that only this user can enter. The server removes it if it is orphaned."""
    stop_file: str
    runs: str
    heartbeat_s: float


class Order(Struct, tag=True):
    id: int
    client: str
    sent_s: float
    """On the monotonic clock, which the two processes share."""
    name: str
    fields: dict[str, Any]


class Look(Struct, tag=True):
    id: int
    since: int
    """The serial number of the last tick that the server has."""
    pictured_ns: int | None
    """The capture time of the pictures that it has. None asks for no pictures."""


class Presence(Struct, tag=True):
    client: str
    heard_s: float | None
    """None says that it has gone."""


Request = Order | Look | Presence


class Answer(Struct):
    """Any further frames of the message are the pixels of `pictures`."""

    id: int
    refusal: str | None = None
    state: Any = None
    ticks: list[Any] = []
    pictures: dict[str, tuple[int, ...]] = {}
    """Each camera's shape."""
    pictured_ns: int = 0
