"""What a twin offers beside its servo bus: cameras, the task's outcome, and a reset of the scene.

The twin listens on a ZeroMQ ROUTER socket at `PORT.feed`. A client sends an `Ask`, and from then on gets a
`Report` thirty times a second. Both are MessagePack. Times compare, because both ends are on one host.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
import zmq
from msgspec import Meta, Struct

from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Camera, Image
from policyloop.robot.transport.sockets import connect_endpoint

VERSION = 1


class Message(Struct, frozen=True):
    version: int


class Ask(Message, frozen=True):
    token: int
    """Reports carry it once they show the scene as it is after this request."""
    seed: Annotated[int, Meta(ge=0)] | None
    """Lay the scene out afresh for this seed. None only subscribes."""


class Picture(Struct, frozen=True):
    camera: Camera
    capture_ns: int
    rgb: bytes

    def __post_init__(self) -> None:
        if len(self.rgb) != 3 * self.camera.height * self.camera.width:
            raise ValueError(f"{len(self.rgb)} bytes are not an image of '{self.camera.name}'")


class Report(Message, frozen=True):
    token: int
    instruction: str
    max_ticks: int
    judged_ns: int
    success: bool | None
    pictures: tuple[Picture, ...]
    attended: bool = False
    """A person starts and judges the episodes, as beside a physical arm."""


Kind = TypeVar("Kind", bound=Message)


def decode(data: bytes, kind: type[Kind]) -> Kind:
    """Raises `msgspec.DecodeError` for anything but a `kind` of this version."""
    try:
        if (version := msgspec.msgpack.decode(data, type=Message).version) != VERSION:
            raise msgspec.DecodeError(f"its version is {version}, and this policyloop speaks {VERSION}")
        return msgspec.msgpack.decode(data, type=kind)
    except (UnicodeError, RecursionError, ConfigError) as error:
        raise msgspec.DecodeError(str(error)) from error


def feed_path(port: str | Path) -> Path:
    """Where the twin whose bus is at `port` has its feed."""
    return Path(f"{port}.feed")


@dataclass(frozen=True, slots=True)
class View:
    """The newest of what a twin shows."""

    images: Mapping[str, Image]
    capture_ns: int
    """`time.monotonic_ns()` at the oldest of the images, or at the outcome if there are no cameras."""
    success: bool | None
    camera_ns: Mapping[str, int]
    """The same for each camera. A frozen camera's time stands still."""


class FeedClient:
    """Reads the feed whose socket is at `path`, from one thread. If the twin stops, the views grow old."""

    def __init__(self, path: str | Path, timeout_s: float = 20.0) -> None:
        self._path = Path(path).expanduser()
        self._timeout_s = timeout_s
        if not self._path.is_socket():
            raise ConfigError(f"There is no twin's feed at {self._path}. Start one with `policyloop twin`.")
        # Where the path is too long for a socket, the twin makes it a link to a shorter one.
        endpoint = connect_endpoint(f"ipc://{self._path.resolve()}")
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.CONFLATE, 1)  # Only the newest report is kept.
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.connect(endpoint)
        try:
            report = self._ask(seed=None)
        except BackendFault as error:
            self.close()
            raise ConfigError(str(error)) from error
        self.cameras = tuple(picture.camera for picture in report.pictures)
        self.instruction = report.instruction
        self.max_ticks, self.attended = report.max_ticks, report.attended

    def reset(self, seed: int) -> None:
        """Lay out the scene's objects, and leave the arm where it is. No older view is seen afterwards."""
        self._ask(seed)

    def latest(self) -> View:
        """Never waits."""
        if self._socket.poll(0):
            self._receive()
        return self._view

    def close(self) -> None:
        self._socket.close()

    def _ask(self, seed: int | None) -> Report:
        token = secrets.randbits(63)
        self._socket.send(msgspec.msgpack.encode(Ask(VERSION, token, seed)))
        while self._socket.poll(round(1000 * self._timeout_s)):
            if (report := self._receive()).token == token:
                return report
        raise BackendFault(
            f"The twin's feed at {self._path} was silent for {self._timeout_s:g} s. Start the twin again."
        )

    def _receive(self) -> Report:
        try:
            report = decode(self._socket.recv(), Report)
        except msgspec.DecodeError as error:
            raise BackendFault(f"Cannot read the twin's feed at {self._path}: {error}.") from error
        times = {picture.camera.name: picture.capture_ns for picture in report.pictures}
        images = {picture.camera.name: _image(picture) for picture in report.pictures}
        self._view = View(images, min(times.values(), default=report.judged_ns), report.success, times)
        return report


def _image(picture: Picture) -> Image:
    return np.frombuffer(picture.rgb, np.uint8).reshape(picture.camera.height, picture.camera.width, 3)
