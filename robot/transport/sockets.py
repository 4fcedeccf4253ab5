"""The ZeroMQ sockets of a client and of a server, and addresses as people write them."""

import ipaddress
import math
import os
import re
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.codec import Buffer
from policyloop.robot.transport.keys import ClientKeys, ServerKeys
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES

_IPC = "ipc://"
_TCP = re.compile(r"(?:tcp://)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9][a-z0-9_.-]*|\*):(?P<port>[0-9]{1,5}|\*)")

_UNSENT_MESSAGES = 32
_NEVER_MS = 10**9
_LONGEST_WAIT_S = 0.25
"""Short enough for callers to keep their own timers, and to see a Ctrl-C that went to another thread."""

_UNREAD_MESSAGES_PER_CLIENT = 16
_READABLE = int(zmq.POLLIN)

_NOW = int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
# pyzmq's multipart helpers combine enum flags and ask for an option once a frame, which costs more than
# the frames do.
_send, _receive = zmq.backend.Socket.send, zmq.backend.Socket.recv


def connect_endpoint(address: str) -> str:
    """The endpoint at which a client finds the server."""
    if path := ipc_path(address):
        return f"{_IPC}{path}"
    host, port = _host_and_port(address)
    if host == "*" or port == 0:
        raise ConfigError(f"Cannot connect to '{address}': name one host and one port, as in localhost:5555.")
    return f"tcp://{host}:{port}"


def bind_endpoint(address: str, *, insecure: bool) -> str:
    """The endpoint on which a server listens. Port `*` or 0 asks for any free port."""
    if path := ipc_path(address):
        _require_vacant(path)
        return f"{_IPC}{path}"
    host, port = _host_and_port(address)
    if not insecure and not _is_loopback(host):
        raise ConfigError(
            f"Binding to '{address}' lets anyone who can reach this machine use the policy, unencrypted. "
            "Bind to 127.0.0.1, or give keys= from `policyloop keys` (for policyloop's own protocol), or set "
            "insecure=true on a network that you trust."
        )
    return f"tcp://{host}:{port or '*'}"


def ipc_path(address: str) -> Path | None:
    """The socket file of an `ipc://` address, or None for any other address."""
    text = str(address).strip()
    if not text.lower().startswith(_IPC):
        return None
    if sys.platform == "win32":
        raise ConfigError(f"ZeroMQ has no {_IPC} on Windows. Write 127.0.0.1:PORT in place of '{address}'.")
    name = text.removeprefix(text[: len(_IPC)])
    if name in ("", "*") or "\0" in name:
        raise _not_an_address(address)
    path = Path(name).expanduser().absolute()
    if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
        raise ConfigError(f"The path in '{address}' is longer than a socket's {zmq.IPC_PATH_MAX_LEN} bytes.")
    return path


def _host_and_port(address: str) -> tuple[str, int]:
    match = _TCP.fullmatch(str(address).strip().lower())
    if match is None or (port := int(match["port"].replace("*", "0"))) > 65535:
        raise _not_an_address(address)
    return "127.0.0.1" if match["host"] == "localhost" else match["host"], port


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _require_vacant(path: Path) -> None:
    """ZeroMQ deletes whatever is at the path, be it a user's file or a running server's socket."""
    if sys.platform == "win32" or not path.exists():
        return
    if not path.is_socket():
        raise ConfigError(f"Cannot listen on {_IPC}{path}: that path exists and is not a socket.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1.0)
        if probe.connect_ex(str(path)) == 0:
            raise ConfigError(f"Cannot listen on {_IPC}{path}: Address already in use. Choose another path.")


def _not_an_address(address: str) -> ConfigError:
    return ConfigError(
        f"'{address}' is not an address. Write HOST:PORT, tcp://HOST:PORT or ipc://PATH, "
        "with a port up to 65535, as in localhost:5555."
    )


class Connection:
    """A DEALER socket that never waits to send, and that says when its peer is gone.

    It is one attempt to connect. Closing it discards all that it has not yet sent or received.
    """

    def __init__(self, endpoint: str, keys: ClientKeys | None) -> None:
        self.reached = False
        """Whether something accepted the connection."""
        self.broken = False
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket: zmq.Socket[bytes] = context.socket(zmq.DEALER)
        self._socket.set(zmq.LINGER, 0)
        self._socket.set(zmq.SNDHWM, _UNSENT_MESSAGES)
        self._socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        self._socket.set(zmq.IPV6, endpoint.startswith("tcp://["))
        # ZeroMQ's own reconnection would hand old observations to whichever server comes up next.
        self._socket.set(zmq.RECONNECT_IVL, _NEVER_MS)
        self._events: zmq.Socket[bytes] = self._socket.get_monitor_socket(
            zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        )
        self._watched = [(self._socket, _READABLE), (self._events, _READABLE)]
        try:
            if keys is not None:
                keys.present(self._socket)
            self._socket.connect(endpoint)
        except (zmq.ZMQError, ConfigError):
            self.close()
            raise

    def send(self, frames: Sequence[Buffer]) -> bool:
        """False if the message was not taken, because too many earlier ones are still unsent."""
        try:
            send_frames(self._socket, frames)
        except zmq.Again:
            return False
        return True

    def receive(self, timeout_s: float) -> list[Buffer] | None:
        """The next message, or None. It may return before the time is up, as when `broken` changes."""
        timeout_ms = math.ceil(min(timeout_s, _LONGEST_WAIT_S) * 1000)
        for ready, _ in zmq.zmq_poll(self._watched, timeout_ms):
            if ready is self._socket:
                return receive_frames(self._socket)
            if recv_monitor_message(self._events)["event"] == zmq.EVENT_CONNECTED:
                self.reached = True
            else:
                self.broken = True
        return None

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._events.close(linger=0)
            self._socket.close()


class Listener:
    """A server's ROUTER socket, for one thread at a time. Any thread may call `wake`."""

    def __init__(self, endpoint: str, keys: ServerKeys | None) -> None:
        self._socket = _new_socket(endpoint, zmq.ROUTER)
        self._authenticator = None if keys is None else keys.guard(self._socket)
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._watched: list[tuple[Any, int]] = [
            (self._socket, _READABLE),
            (self._wake_reader.fileno(), _READABLE),
        ]
        self.address = ""
        _bind(self._socket, endpoint, self.close)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def receive(self, timeout_ms: int) -> tuple[bytes, list[Buffer]] | None:
        """A message and its sender's route, unless the time is up or `wake` is called first."""
        for ready, _ in zmq.zmq_poll(self._watched, timeout_ms):
            if ready is self._socket:
                route, *frames = receive_frames(self._socket)
                return bytes(route), frames
            self._wake_reader.recv(4096)
        return None

    def send(self, route: bytes, frames: Sequence[Buffer]) -> None:
        """Never waits: a ROUTER discards what it cannot deliver to a client that is gone or does not read."""
        send_frames(self._socket, [route, *frames])

    def wake(self) -> None:
        with suppress(OSError):  # If it is full, a wake-up is pending. If it is closed, nobody waits.
            self._wake_writer.send(b"\0")

    def close(self) -> None:
        if self._socket.closed:
            return
        if self._authenticator is not None:
            self._authenticator.stop()
        self._socket.context.destroy(linger=0)
        self._wake_reader.close()
        self._wake_writer.close()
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


def send_frames(socket: zmq.Socket[bytes], frames: Sequence[Buffer]) -> None:
    """Never waits: raises `zmq.Again` if the message cannot be taken. Large frames are not copied."""
    for frame in frames[:-1]:
        _send(socket, frame, _MORE, False)
    _send(socket, frames[-1], _NOW, False)


def receive_frames(socket: zmq.Socket[bytes]) -> list[Buffer]:
    """The message that a poll has announced."""
    frames: list[Buffer] = []
    while True:
        frame = _receive(socket, _NOW, False)
        assert isinstance(frame, zmq.Frame)
        frames.append(frame.buffer)
        if not frame.more:
            return frames
