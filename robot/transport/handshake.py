"""The client's side of the handshake: say hello on new connections until one brings a welcome."""

import time
from dataclasses import dataclass

import zmq

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.codec import decode_from_server, encode
from policyloop.robot.transport.connection import Connection
from policyloop.robot.transport.keys import ClientKeys

_RETRY_AFTER_S = 0.1


class Refused(Exception):
    """The peer answered, and trying again would not help."""


class Garbled(Refused):
    """The answer cannot be read. From a server that is known to be ours, the next one may do."""


@dataclass(frozen=True)
class Peer:
    endpoint: str
    keys: ClientKeys | None


class Handshake:
    """Advances only within `poll`. An attempt that is not answered within `patience_s` is started anew."""

    def __init__(self, peer: Peer, hello: wire.Hello, patience_s: float) -> None:
        self.reached = False
        """Whether something accepted the latest attempt that got as far as an outcome."""
        self._endpoint, self._keys = peer.endpoint, peer.keys
        self._hello = encode(hello)
        self._patience_s = patience_s
        self._redial_at = 0.0
        self._dial()

    def poll(self, timeout_s: float) -> wire.Welcome | None:
        """The welcome, once it has come. From then on `connection` is the caller's."""
        wait_s = max(0.0, min(timeout_s, self._redial_at - time.monotonic()))
        was_broken = self.connection.broken
        if frames := self.connection.receive(wait_s):
            return self._read(frames)
        if self.connection.reached or self.connection.broken:
            self.reached = self.connection.reached
        if self.connection.broken and not was_broken:
            self._redial_at = time.monotonic() + _RETRY_AFTER_S
        elif time.monotonic() >= self._redial_at:
            self.connection.close()
            self._dial()
        return None

    def _dial(self) -> None:
        try:
            self.connection = Connection(self._endpoint, self._keys)
        except zmq.ZMQError as error:
            raise Refused(f"Cannot connect to {self._endpoint}: {error.strerror}.") from error
        self.connection.send(self._hello)
        self._redial_at = time.monotonic() + self._patience_s

    def _read(self, frames: list[Buffer]) -> wire.Welcome:
        try:
            answer = decode_from_server(frames)
        except wire.VersionError as error:
            raise Refused(
                f"The server at {self._endpoint} speaks another protocol version: {error}. "
                "Install the same policyloop release on both machines."
            ) from error
        except wire.WireError as error:
            self._redial_at = time.monotonic() + _RETRY_AFTER_S
            raise Garbled(f"The program at {self._endpoint} is not a policyloop server ({error}).") from error
        if isinstance(answer, wire.Welcome):
            return answer
        reason = answer.message if isinstance(answer, wire.Error) else "It did not answer hello with welcome."
        raise Refused(f"The server at {self._endpoint} refused this client. {reason}")


def first_handshake(peer: Peer, hello: wire.Hello, timeout_s: float) -> tuple[Connection, wire.Welcome]:
    """Wait for a server. Nothing has moved yet, so every failure is a `ConfigError`."""
    deadline = time.monotonic() + timeout_s
    try:
        handshake = Handshake(peer, hello, timeout_s)
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                if welcome := handshake.poll(left_s):
                    return handshake.connection, welcome
            raise Refused(_no_answer(peer.endpoint, timeout_s, handshake.reached))
        except BaseException:
            handshake.connection.close()
            raise
    except Refused as error:
        raise ConfigError(str(error)) from None


def _no_answer(endpoint: str, timeout_s: float, reached: bool) -> str:
    if reached:
        return (
            f"The program at {endpoint} did not answer within {timeout_s:g} s: it is frozen, or it is "
            "not a policyloop server, or link.keys is missing or not one of its own. Check the address, or "
            "start one: "
            "policyloop serve policy=... bind=ADDRESS"
        )
    return (
        f"No policy server answered at {endpoint} within {timeout_s:g} s. "
        f"Check the address, or start one: policyloop serve policy=... bind={endpoint}"
    )
