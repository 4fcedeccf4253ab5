"""The channel between the loop's process and the web server's: its messages, and the loop's end of it.

The loop speaks only when it is asked. Once the server has started, nothing here waits.
"""

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import zmq
from msgspec import Struct

from policyloop.robot.errors import ConfigError, Fault, StopReason
from policyloop.robot.processes import ChildProcess, bind_private
from policyloop.robot.spec import Array

KEPT_TICKS = 300
_MAX_REQUESTS_PER_TICK = 32
_START_S = 120.0


class Launch(Struct):
    """The first and only message that the server gets from its parent."""

    token: str
    port: int
    endpoint: str
    """Where the loop takes requests."""
    scratch: str
    """A folder that only this user can enter. The server removes it if it is orphaned."""
    stop_file: str
    runs: str
    heartbeat_s: float


class CommandRequest(Struct, tag=True):
    id: int
    client: str
    sent_s: float
    """On the monotonic clock, which the two processes share."""
    name: str
    fields: dict[str, Any]


class StateRequest(Struct, tag=True):
    id: int
    since: int
    """The serial number of the last tick that the server has."""
    images_ns: int | None
    """The capture time of the images that it has. None asks for no images."""


class Heartbeat(Struct, tag=True):
    client: str
    heard_s: float | None
    """None says that the client has disconnected."""


Request = CommandRequest | StateRequest | Heartbeat
_DECODER: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)


class Answer(Struct):
    """Any further frames of the message are the pixels of the images in `image_shapes`.

    Those in `depth_units` are float32 depth, which the server colours so that the loop need not.
    """

    id: int
    refusal: str | None = None
    state: Any = None
    ticks: list[Any] = []
    image_shapes: dict[str, tuple[int, ...]] = {}
    images_ns: int = 0
    depth_units: dict[str, str] = {}
    surprise: dict[str, str] = {}
    """The monitor's maps of those images, as text. One with nothing to draw is left out."""


class ServerFault(Fault):
    """The console's server is gone, and with it the stop button."""

    reason = StopReason.INTERRUPTED


class Channel:
    def __init__(self, server: ChildProcess, pair: zmq.Socket[bytes], link: str) -> None:
        self.link = link
        self._process, self._pair = server.process, pair

    def receive(self) -> Iterator[Request]:
        if (status := self._process.poll()) is not None:
            raise ServerFault(f"The console's server ended with status {status}, so the arm was held.")
        for _ in range(_MAX_REQUESTS_PER_TICK):
            try:
                yield _DECODER.decode(self._pair.recv(zmq.NOBLOCK))
            except zmq.Again:
                return

    def answer(self, answer: Answer, images: Sequence[Array] = ()) -> None:
        frames = [msgspec.msgpack.encode(answer), *(image.tobytes() for image in images)]
        with suppress(zmq.Again):  # A server this far behind has stopped waiting for it.
            self._pair.send_multipart(frames, zmq.NOBLOCK, copy=False)


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Cannot listen on port {port}: {cause}. Choose another console.port.") from error


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="policyloop-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def open_channel(
    port: int, scratch: Path, stop_file: Path, runs: Path, heartbeat_s: float
) -> Iterator[Channel]:
    token = secrets.token_urlsafe(24)
    with ExitStack() as stack:
        pair: zmq.Socket[bytes] = stack.enter_context(zmq.Context.instance().socket(zmq.PAIR))
        pair.linger = 0
        endpoint = bind_private(pair, scratch)
        launch = Launch(token, port, endpoint, str(scratch), str(stop_file), str(runs), heartbeat_s)
        server = ChildProcess("policyloop.robot.console.server")
        stack.callback(server.stop, grace_s=1.0)
        server.send(msgspec.json.encode(launch))
        try:
            port = int(server.receive(_START_S))
        except (EOFError, TimeoutError):
            raise ServerFault("The console's server did not start.") from None
        yield Channel(server, pair, f"http://127.0.0.1:{port}/#token={token}")
