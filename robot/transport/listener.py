"""A server's socket."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import zmq

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.address import ipc_path
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.frames import receive_frames, send_frames
from policyloop.robot.transport.keys import ServerKeys
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES

_UNREAD_MESSAGES_PER_CLIENT = 16
_READABLE = int(zmq.POLLIN)


class Listener:
    """A ROUTER, for one thread at a time. Any thread may `ring`."""

    def __init__(self, endpoint: str, keys: ServerKeys | None) -> None:
        self._socket = _new_socket(endpoint, zmq.ROUTER)
        self._authenticator = None if keys is None else keys.guard(self._socket)
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self._watched: list[tuple[Any, int]] = [(self._socket, _READABLE), (self._bell.fileno(), _READABLE)]
        self.address = ""
        _bind(self._socket, endpoint, self.close)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def receive(self, timeout_ms: int) -> tuple[bytes, list[Buffer]] | None:
        """A message and its sender's route, unless the time is up or the bell rings first."""
        for ready, _ in zmq.zmq_poll(self._watched, timeout_ms):
            if ready is self._socket:
                route, *frames = receive_frames(self._socket)
                return bytes(route), frames
            self._bell.recv(4096)
        return None

    def send(self, route: bytes, frames: Sequence[Buffer]) -> None:
        """Never waits: a ROUTER discards what it cannot deliver to a client that is gone or does not read."""
        send_frames(self._socket, [route, *frames])

    def ring(self) -> None:
        with suppress(OSError):  # Full means that it is ringing already; closed, that nobody listens.
            self._bell_push.send(b"\0")

    def close(self) -> None:
        if self._socket.closed:
            return
        if self._authenticator is not None:
            self._authenticator.stop()
        self._socket.context.destroy(linger=0)
        self._bell.close()
        self._bell_push.close()
        if path := ipc_path(self.address):
            path.unlink(missing_ok=True)


def listen(endpoint: str, kind: int) -> zmq.Socket[bytes]:
    """A bound socket in a context of its own, which the caller destroys."""
    listener = _new_socket(endpoint, kind)
    _bind(listener, endpoint, lambda: listener.context.destroy(linger=0))
    return listener


def _new_socket(endpoint: str, kind: int) -> zmq.Socket[bytes]:
    # A context of its own, because only ending a context waits until the port is free again.
    listener: zmq.Socket[bytes] = zmq.Context().socket(kind)
    listener.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
    listener.set(zmq.RCVHWM, _UNREAD_MESSAGES_PER_CLIENT)
    listener.set(zmq.IPV6, endpoint.startswith("tcp://["))
    return listener


def _bind(listener: zmq.Socket[bytes], endpoint: str, give_up: Callable[[], None]) -> None:
    try:
        listener.bind(endpoint)
    except zmq.ZMQError as error:
        give_up()
        advice = (
            "Stop the program that listens there, or choose another port."
            if error.errno == zmq.EADDRINUSE
            else "Give an IP address of this machine, or an ipc:// path in a folder that exists."
        )
        raise ConfigError(
            f"Cannot listen on {endpoint}: {os.strerror(error.errno or 0)}. {advice}"
        ) from error
