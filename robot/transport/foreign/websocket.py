"""The client's side of openpi's WebSocket protocol, which StarVLA shares."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.uri import WebSocketURI, parse_uri

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.foreign.keys import VARIABLE
from policyloop.robot.transport.foreign.packing import Form, pack, unpack
from policyloop.robot.transport.foreign.peer import Peer, Timeouts
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES, WireError


class WebSocketPeer(Peer):
    """Connects at once. `metadata` is the map with which the server greets."""

    def __init__(self, project: str, address: str, timeouts: Timeouts | None = None) -> None:
        self._url = address.strip() if "://" in address else f"ws://{address.strip()}"
        self._uri = _parse(self._url)
        super().__init__(project, self._url, timeouts)
        self._resources = ExitStack()
        self._connection: ClientConnection | None = None
        with self.greeting() as timeout_s:
            self._connection, self.metadata = self._connect(timeout_s)

    def call(self, message: object, timeout_s: float) -> Any:
        """Use it within `planning`."""
        if self._connection is None:
            self._connection, self.metadata = self._connect(timeout_s)
        with _deadline(self._connection, timeout_s):
            self._connection.send(pack(message, Form.PI))
            return self._receive(self._connection)

    def close(self) -> None:
        self._connection = None
        self._resources.close()

    def _connect(self, timeout_s: float) -> tuple[ClientConnection, dict[Any, Any]]:
        # Given a socket, websockets takes no proxy from the environment and follows no redirect.
        plain = socket.create_connection((self._uri.host, self._uri.port), timeout_s)
        self._resources.enter_context(plain).settimeout(None)
        try:
            connection = self._resources.enter_context(
                connect(
                    self._url,
                    sock=plain,
                    additional_headers={"Authorization": f"Api-Key {self._key}"} if self._key else None,
                    compression=None,
                    max_size=MAX_MESSAGE_BYTES,
                    open_timeout=timeout_s,
                    close_timeout=0.1,
                    ping_interval=None,  # openpi answers no ping while its model runs.
                )
            )
        except (WebSocketException, ValueError) as error:
            raise ConnectionError(_handshake_problem(error)) from error
        with _deadline(connection, timeout_s):
            metadata = self._receive(connection)
        if not isinstance(metadata, dict):
            raise WireError(f"its greeting is a {type(metadata).__name__}, not a map")
        return connection, metadata

    def _receive(self, connection: ClientConnection) -> Any:
        message = connection.recv()
        if isinstance(message, str):
            raise self.refusal(message)
        return unpack(message)


@contextmanager
def _deadline(connection: ClientConnection, timeout_s: float) -> Iterator[None]:
    """Cuts the socket when time is up, since `send` has no timeout and a frozen server stops reading."""

    def cut() -> None:
        with suppress(OSError):  # It is closed already.
            connection.socket.shutdown(socket.SHUT_RDWR)

    due, timer = time.monotonic() + timeout_s, threading.Timer(timeout_s, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    except ConnectionClosed as error:
        if time.monotonic() >= due:
            raise TimeoutError from error
        raise ConnectionError("it closed the connection, so it may have died") from error
    finally:
        timer.cancel()


def _handshake_problem(error: BaseException) -> str:
    refused = error if isinstance(error, InvalidStatus) else error.__cause__
    if not isinstance(refused, InvalidStatus):
        return "what listens there does not speak WebSocket"
    status = refused.response.status_code
    if status in (401, 403):
        return f"it answers HTTP {status}. Put its API key in the environment variable {VARIABLE}"
    return f"it answers HTTP {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")


def _parse(url: str) -> WebSocketURI:
    if "@" in url:
        raise ConfigError(f"policy.address is stored with the run, so it takes no password. Use {VARIABLE}.")
    try:
        uri = parse_uri(url)
        if uri.port:
            return uri
    except (WebSocketException, ValueError):
        pass
    raise ConfigError(f"'{url}' is not a WebSocket address. Write ws://HOST:PORT or wss://HOST:PORT.")
