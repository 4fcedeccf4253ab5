"""The policy server: one thread on the socket, and one on the model."""

import os
import socket
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Self

import zmq

from robot.errors import ConfigError
from robot.policy import AdaptivePolicy, Policy
from robot.spec import PolicySpec
from robot.transport.address import bind_endpoint, ipc_path
from robot.transport.arrays import Buffer
from robot.transport.codec import decode_from_server, encode
from robot.transport.messages import MAX_MESSAGE_BYTES, Welcome, WireError
from robot.transport.service import Service
from robot.transport.worker import Worker

_IDLE_WAKE_MS = 200
"""Work wakes the server at once. This is for expiry, and for a Ctrl-C that went to another thread."""
_MODEL_GRACE_S = 0.5
_UNREAD_MESSAGES_PER_CLIENT = 16


class PolicyServer:
    """Serves one policy to many clients. It listens from construction, and answers during `serve_forever`."""

    address: str
    """The endpoint that was bound, with the real port."""

    def __init__(self, policy: Policy, bind: str = "tcp://127.0.0.1:5555", *, insecure: bool = False) -> None:
        _check_policy(policy)
        self._policy = policy
        self._socket = listen(bind_endpoint(bind, insecure=insecure), zmq.ROUTER)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._answers: deque[tuple[bytes, list[Buffer]]] = deque()
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self._stopping = False
        self._in_use = threading.Lock()

    def serve_forever(self) -> None:
        """Answer clients until `stop` or Ctrl-C."""
        with self._in_use:
            worker = Worker(self._post)
            try:
                self._serve(Service(self._policy, worker))
            finally:
                worker.stop(_MODEL_GRACE_S)

    def stop(self) -> None:
        """Make `serve_forever` return. Safe from any thread, and from a signal handler."""
        self._stopping = True
        self._ring()

    def close(self) -> None:
        """Stop, wait for `serve_forever` to return, and free the address."""
        self.stop()
        with self._in_use:
            if self._socket.closed:
                return
            self._socket.context.destroy(linger=0)
            self._bell.close()
            self._bell_push.close()
            if path := ipc_path(self.address):
                path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self, service: Service) -> None:
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._bell.fileno(), zmq.POLLIN)
        while not self._stopping:
            service.expire_idle_clients()
            ready = dict(poller.poll(_IDLE_WAKE_MS))
            if self._bell.fileno() in ready:
                self._bell.recv(4096)
            while self._answers:
                self._send(*self._answers.popleft())
            if self._socket in ready:
                route, *frames = self._socket.recv_multipart(copy=False)
                if answer := service.handle(route.bytes, [frame.buffer for frame in frames]):
                    self._send(route.bytes, encode(answer))

    def _send(self, route: bytes, frames: list[Buffer]) -> None:
        """Never waits: a ROUTER discards what it cannot deliver to a client that is gone or does not read."""
        self._socket.send_multipart([route, *frames])

    def _post(self, route: bytes, frames: list[Buffer]) -> None:
        """Hand an answer to the socket's thread, the only one that may touch the socket."""
        self._answers.append((route, frames))
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # Full means that it is ringing already; closed, that nobody listens.
            self._bell_push.send(b"\0")


@contextmanager
def serving(policy: Policy) -> Iterator[str]:
    """Serve a policy from a background thread on a free loopback port, and give its address."""
    with PolicyServer(policy, "tcp://127.0.0.1:*") as server, ThreadPoolExecutor(1, "policyloop") as thread:
        running = thread.submit(server.serve_forever)
        try:
            yield server.address
        finally:
            server.stop()
            running.result()


def _check_policy(policy: Policy) -> None:
    name = type(policy).__name__
    if isinstance(policy, AdaptivePolicy):
        return
    if not isinstance(getattr(policy, "spec", None), PolicySpec):
        raise ConfigError(f"{name} cannot be served: set its `spec` attribute to a PolicySpec.")
    try:
        decode_from_server(encode(Welcome(spec=policy.spec)))
    except WireError as error:
        raise ConfigError(f"The spec of {name} cannot be sent to clients: {error}.") from error


def listen(endpoint: str, kind: int) -> zmq.Socket[bytes]:
    # A context of its own, because only ending a context waits until the port is free again.
    context = zmq.Context()
    listener: zmq.Socket[bytes] = context.socket(kind)
    listener.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
    listener.set(zmq.RCVHWM, _UNREAD_MESSAGES_PER_CLIENT)
    listener.set(zmq.IPV6, endpoint.startswith("tcp://["))
    try:
        listener.bind(endpoint)
    except zmq.ZMQError as error:
        context.destroy(linger=0)
        advice = (
            "Stop the program that listens there, or choose another port."
            if error.errno == zmq.EADDRINUSE
            else "Give an IP address of this machine, or an ipc:// path in a folder that exists."
        )
        raise ConfigError(
            f"Cannot listen on {endpoint}: {os.strerror(error.errno or 0)}. {advice}"
        ) from error
    return listener
