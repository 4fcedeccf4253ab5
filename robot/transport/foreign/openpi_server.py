"""A server that openpi's clients can use."""

import logging
import os
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.address import bind_endpoint
from policyloop.robot.transport.foreign.fields import entry, numbers
from policyloop.robot.transport.foreign.host import EXTRAS, Host, Visit, explain
from policyloop.robot.transport.foreign.keys import api_key, matches
from policyloop.robot.transport.foreign.packing import Form, pack, unpack
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES, WireError

log = logging.getLogger(__name__)


class OpenPiServer:
    """It listens from construction, and answers during `serve_forever`, with a thread for each client."""

    def __init__(self, host: Host, bind: str = "127.0.0.1:8000", *, insecure: bool = False) -> None:
        self._host, self._key = host, api_key()
        self._clients: set[ServerConnection] = set()
        listener = _listen(bind, insecure)
        ip, port = listener.getsockname()[:2]
        self.address = f"ws://[{ip}]:{port}" if ":" in ip else f"ws://{ip}:{port}"
        self._server = serve(
            self._attend,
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
        for client in list(self._clients):
            client.close(CloseCode.GOING_AWAY)
        self._server.shutdown()

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = "".join(request.headers.get_all("Authorization"))
        if self._key and not matches(given, f"Api-Key {self._key}"):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.\n")
        return None

    def _attend(self, connection: ServerConnection) -> None:
        visit = Visit()
        self._clients.add(connection)
        with suppress(ConnectionClosed):
            connection.send(pack({EXTRAS: msgspec.to_builtins(self._host.spec)}, Form.PI))
            for message in connection:
                try:
                    reply = self._infer(message, visit)
                except Exception as error:  # noqa: BLE001 (The client is told, in openpi's way.)
                    connection.send(explain(error).encode(errors="backslashreplace").decode())
                    connection.close(CloseCode.INTERNAL_ERROR)
                    break
                connection.send(reply)
        self._clients.discard(connection)

    def _infer(self, message: str | bytes, visit: Visit) -> bytes:
        if isinstance(message, str):
            raise WireError("an observation is a binary message, not text")
        started, observation = time.monotonic(), unpack(message)
        state = _state(observation)
        images = {name: [_picture(observation, theirs)] for name, theirs in self._host.cameras.items()}
        visit.advance(observation)
        actions = self._host.plan(visit, [state], images, observation.get("prompt"))
        timing = {"infer_ms": (time.monotonic() - started) * 1000}
        return pack({"actions": actions, "policy_timing": timing, "server_timing": timing}, Form.PI)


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
