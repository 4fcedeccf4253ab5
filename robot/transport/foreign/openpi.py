"""openpi's WebSocket protocol, which StarVLA shares: a client and a server."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import Any

import msgspec
import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.client import ClientConnection, connect
from websockets.sync.server import ServerConnection, serve
from websockets.uri import WebSocketURI, parse_uri

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.foreign.host import EXTRAS, ClientState, Host, explain, sensor_key
from policyloop.robot.transport.foreign.packing import Form, entry, numbers, pack, unpack
from policyloop.robot.transport.foreign.peer import Peer, Timeouts
from policyloop.robot.transport.keys import API_KEY_VARIABLE, api_key, matches
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES, WireError
from policyloop.robot.transport.sockets import bind_endpoint

log = logging.getLogger(__name__)


class WebSocketPeer(Peer):
    """Connects at once. `metadata` is the map with which the server greets."""

    def __init__(self, project: str, address: str, timeouts: Timeouts | None = None) -> None:
        self._url = address.strip() if "://" in address else f"ws://{address.strip()}"
        self._uri = _parse(self._url)
        super().__init__(project, self._url, timeouts)
        self._resources = ExitStack()
        self._connection: ClientConnection | None = None
        with self.connecting() as timeout_s:
            self._connection, self.metadata = self._connect(timeout_s)

    def call(self, message: object, timeout_s: float) -> Any:
        """Use it within `inferring`."""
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
        return f"it answers HTTP {status}. Put its API key in the environment variable {API_KEY_VARIABLE}"
    return f"it answers HTTP {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")


def _parse(url: str) -> WebSocketURI:
    if "@" in url:
        raise ConfigError(
            f"policy.address is stored with the run, so it takes no password. Use {API_KEY_VARIABLE}."
        )
    try:
        uri = parse_uri(url)
        if uri.port:
            return uri
    except (WebSocketException, ValueError):
        pass
    raise ConfigError(f"'{url}' is not a WebSocket address. Write ws://HOST:PORT or wss://HOST:PORT.")


class OpenPiServer:
    """It listens from construction, and answers during `serve_forever`, with a thread for each client."""

    def __init__(self, host: Host, bind: str = "127.0.0.1:8000", *, insecure: bool = False) -> None:
        self._host, self._key = host, api_key()
        self._connections: set[ServerConnection] = set()
        listener = _listen(bind, insecure)
        ip, port = listener.getsockname()[:2]
        self.address = f"ws://[{ip}]:{port}" if ":" in ip else f"ws://{ip}:{port}"
        self._server = serve(
            self._serve_client,
            sock=listener,
            process_request=self._admit,
            origins=[None],  # Or any web page that the user opens could reach a loopback port.
            compression=None,
            max_size=MAX_MESSAGE_BYTES,
            max_queue=2,
            ping_interval=None,
            close_timeout=1,
        )
        if len(host.spec.history) > 1:
            log.warning(
                "openpi's clients send one observation, so the policy gets it %d times in place of a history",
                len(host.spec.history),
            )

    def serve_forever(self) -> None:
        self._server.serve_forever()

    def close(self) -> None:
        for connection in list(self._connections):
            connection.close(CloseCode.GOING_AWAY)
        self._server.shutdown()

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = "".join(request.headers.get_all("Authorization"))
        if self._key and not matches(given, f"Api-Key {self._key}"):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.\n")
        return None

    def _serve_client(self, connection: ServerConnection) -> None:
        client = ClientState()
        self._connections.add(connection)
        with suppress(ConnectionClosed):
            connection.send(pack({EXTRAS: msgspec.to_builtins(self._host.spec)}, Form.PI))
            for message in connection:
                try:
                    reply = self._infer(message, client)
                except Exception as error:  # noqa: BLE001 (The client is told, in openpi's way.)
                    connection.send(explain(error).encode(errors="backslashreplace").decode())
                    connection.close(CloseCode.INTERNAL_ERROR)
                    break
                connection.send(reply)
        self._connections.discard(connection)

    def _infer(self, message: str | bytes, client: ClientState) -> bytes:
        if isinstance(message, str):
            raise WireError("an observation is a binary message, not text")
        started, observation = time.monotonic(), unpack(message)
        state = _state(observation)
        images = {name: [_picture(observation, theirs)] for name, theirs in self._host.cameras.items()}
        client.advance(observation)
        sensors = self._sensors(observation)
        actions, extras = self._host.plan(client, [state], images, observation.get("prompt"), sensors)
        # openpi's broker takes every array in a reply to have a row for each action.
        reply = {
            name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in extras.items()
        }
        timing = {"infer_ms": (time.monotonic() - started) * 1000}
        return pack({**reply, "actions": actions, "policy_timing": timing, "server_timing": timing}, Form.PI)

    def _sensors(self, observation: dict[Any, Any]) -> dict[str, list[Any]]:
        """Those of the policy's that are under `sensors`, or flat as `observation/NAME`."""
        nested = observation.get("sensors")
        found = {}
        for sensor in self._host.spec.sensors:
            flat = f"observation/{sensor_key(sensor, ['state', *self._host.cameras.values()])}"
            if isinstance(nested, dict) and sensor.name in nested:
                found[sensor.name] = [nested[sensor.name]]
            elif flat in observation:
                found[sensor.name] = [observation[flat]]
        return found


def _state(observation: object) -> Any:
    droid = ("observation/joint_position", "observation/gripper_position")
    if isinstance(observation, dict) and droid[0] in observation:
        return np.concatenate([numbers(entry(observation, key), key).ravel() for key in droid])
    return entry(observation, "state", "observation/state")


def _picture(observation: dict[Any, Any], name: str) -> Any:
    try:
        return entry(observation.get("images", observation), name, f"observation/{name}")
    except WireError as error:
        raise WireError(f"{error}. Serve with cameras.POLICY_NAME=CLIENT_NAME if names differ") from None


def _listen(bind: str, insecure: bool) -> socket.socket:
    if bind.strip().lower().startswith(("ipc://", "wss://")):
        raise ConfigError(f"protocol=openpi listens on HOST:PORT or ws://HOST:PORT, not on '{bind}'.")
    endpoint = bind_endpoint(bind.strip().removeprefix("ws://"), insecure=insecure)
    ip, _, port = endpoint.removeprefix("tcp://").rpartition(":")
    family = socket.AF_INET6 if ip.startswith("[") else socket.AF_INET
    try:
        return socket.create_server((ip.strip("[]*"), int(port.replace("*", "0"))), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise ConfigError(f"Cannot listen on {bind}: {cause}. Choose another with bind=HOST:PORT.") from error
