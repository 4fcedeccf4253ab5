"""The policy server: its threads, its answer to each message, and the clients that it knows.

The model's thread reads the socket itself, which saves a request two hand-overs between threads. While the
model is busy, the caller's thread takes the socket over, so that all other messages are still answered.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import AdaptivePolicy, Policy, name_of
from policyloop.robot.spec import PolicySpec, RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.codec import (
    ArrayReader,
    Buffer,
    decode_from_client,
    decode_from_server,
    decode_request,
    encode,
)
from policyloop.robot.transport.inference import ModelRunner, QueuedRequest, RequestQueue, sendable
from policyloop.robot.transport.keys import read_server_keys
from policyloop.robot.transport.messages import Welcome, WireError, check_request
from policyloop.robot.transport.shared import Inbox, accept, port_of
from policyloop.robot.transport.sockets import Listener, bind_endpoint

_IDLE_WAKE_MS = 200
"""Work wakes the server at once. This is for expiry, and for a Ctrl-C that went to another thread."""
_TAKE_OVER_EVERY_S = 0.01
_MODEL_GRACE_S = 0.5
_MESSAGES_PER_TURN = 64
_GATHER_SHARE = 0.25
"""A batch waits this share of the model's time for the clients of the last batch."""
_LONGEST_GATHER_S, _LONGEST_PATIENT_GATHER_S = 0.1, 1.0
"""Since the model's last time may be that of a warm-up, which can take a minute."""

_SWEEP_EVERY_S = 1.0

MAX_CLIENTS = 256
EXPIRE_AFTER_S = 600.0
EVICT_AFTER_S = 30.0
"""On a full server, a client that has been silent this long gives its place to a new one."""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Client:
    route: bytes
    """ZeroMQ's name for the client's present connection."""
    token: str
    last_seen: float
    memory: dict[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    """As adapted to this client. None until an adaptive one has been shown its robot."""
    inbox: Inbox | None = None


class ClientRegistry:
    """Clients by connection, the longest silent first. Times are the caller's monotonic seconds."""

    def __init__(self) -> None:
        self._clients: dict[bytes, Client] = {}
        self._swept = -math.inf

    def __len__(self) -> int:
        return len(self._clients)

    def touch(self, route: bytes, now: float) -> Client | None:
        """The client on that connection, or None if it has not said hello or has expired."""
        client = self._clients.pop(route, None)
        if client is not None:
            client.last_seen = now
            self._clients[route] = client
        return client

    def with_token(self, token: str) -> Client | None:
        return next((client for client in self._clients.values() if token and client.token == token), None)

    def admit(self, client: Client) -> bool:
        """Add a client, unless the server is full of active ones."""
        if len(self) >= MAX_CLIENTS and not self._remove_longest_silent(client.last_seen - EVICT_AFTER_S):
            return False
        self._clients[client.route] = client
        return True

    def remove(self, route: bytes) -> None:
        client = self._clients.pop(route, None)
        if client is not None and client.inbox is not None:
            client.inbox.close()

    def expire(self, now: float) -> None:
        while self._remove_longest_silent(now - EXPIRE_AFTER_S):
            pass
        if now - self._swept >= _SWEEP_EVERY_S:
            self._swept = now
            for client in list(self._clients.values()):
                # A killed client says no goodbye, and its shared memory lasts for as long as it is open here.
                if client.inbox is not None and client.inbox.is_abandoned:
                    self.remove(client.route)

    def _remove_longest_silent(self, seen_before: float) -> bool:
        client = next(iter(self._clients.values()), None)
        if client is None or client.last_seen >= seen_before:
            return False
        self.remove(client.route)
        return True


class MessageHandler:
    """Queues inference requests and answers all else at once, however busy the model is. It has no socket."""

    def __init__(self, policy: Policy, queue: RequestQueue, runner: ModelRunner, port: int) -> None:
        self._queue = queue
        self._port = port
        self._policy = policy
        self._runner = runner
        self._clients = ClientRegistry()

    def handle(self, route: bytes, frames: Sequence[Buffer]) -> wire.ServerMessage | None:
        """The immediate answer to one message, if it has one."""
        try:
            return self._dispatch(route, decode_from_client(frames), frames)
        except wire.WireError as error:
            return _wire_error(error.request_id, error)

    def expire_idle_clients(self) -> None:
        self._clients.expire(time.monotonic())

    def close(self) -> None:
        self._clients.expire(math.inf)

    def _dispatch(
        self, route: bytes, message: wire.ClientMessage, frames: Sequence[Buffer]
    ) -> wire.ServerMessage | None:
        client = self._clients.touch(route, time.monotonic())
        match message:
            case wire.Hello():
                return self._welcome(route, message, client)
            case wire.Status():
                return self._report(message)
            case wire.Cancel():
                self._queue.cancel(route, message.id)
            case wire.Bye():
                self._disconnect(route)
            case _ if client is None:
                return wire.Error(id=message.id, code="no_session", message="Send hello first.")
            case wire.Reset():
                self._queue.cancel(route)
                # A new dict, because a request of the last episode may still be writing to the old one.
                client.memory = {}
                log.debug("A client starts the episode with seed %d", message.seed)
                return wire.Done(id=message.id)
            case wire.Plan():
                return self._submit(client, message, frames)
        return None

    def _welcome(self, route: bytes, hello: wire.Hello, known: Client | None) -> wire.ServerMessage:
        try:
            policy = self._policy_for(hello.robot)
            _require_understood(policy, hello)
        except ConfigError as error:
            return wire.Error(id=hello.id, code="mismatch", message=sendable(str(error)))
        except Exception as error:  # One client's odd robot must not end the service of the others.
            log.exception("The policy failed to adapt to a robot")
            return wire.Error(id=hello.id, code="mismatch", message=sendable(repr(error)))
        client = Client(route, hello.token, time.monotonic(), policy=policy)
        if former := known or self._clients.with_token(hello.token):
            self._disconnect(former.route)
            client.memory = former.memory
        if not self._clients.admit(client):
            return wire.Error(id=hello.id, code="full", message=f"It already has {MAX_CLIENTS} clients.")
        client.inbox = accept(hello.shared, self._port)
        return wire.Welcome(
            id=hello.id,
            spec=policy.spec if policy else None,
            resumed=former is not None,
            shared=client.inbox is not None,
            jpeg=True,
        )

    def _policy_for(self, robot: RobotSpec | None) -> Policy | None:
        if not isinstance(self._policy, AdaptivePolicy):
            return self._policy
        if robot is None:
            return None
        policy = self._policy.adapted_to(robot)
        encode(wire.Welcome(id=2**63, spec=policy.spec))  # The spec can outgrow a header.
        return policy

    def _disconnect(self, route: bytes) -> None:
        self._queue.cancel(route)
        self._clients.remove(route)

    def _submit(self, client: Client, plan: wire.Plan, frames: Sequence[Buffer]) -> wire.Error | None:
        if client.policy is None:
            return wire.Error(id=plan.id, code="mismatch", message="This policy needs a hello with a robot.")
        arrays = ArrayReader(frames, client.inbox)
        try:
            check_request(plan, client.policy.spec)
            request = decode_request(plan, arrays, client.memory)
        except wire.WireError as error:
            return _wire_error(plan.id, error)
        except MemoryError:
            log.warning("There is no memory for a request of %d bytes", arrays.size_bytes)
            return wire.Error(id=plan.id, code="dropped", message="The server has no memory for it.")
        arrived, size = client.last_seen, len(frames[0]) + arrays.size_bytes
        deadline = arrived + plan.deadline_s
        self._queue.submit(
            QueuedRequest(client.route, plan.id, client.policy, request, size, arrived, deadline, plan.batch)
        )
        return None

    def _report(self, status: wire.Status) -> wire.Report:
        return wire.Report(
            id=status.id,
            policy=name_of(self._policy),
            clients=len(self._clients),
            queued=len(self._queue),
            busy_s=self._runner.busy_s,
            served=self._runner.served,
        )


def _wire_error(request_id: int, error: wire.WireError) -> wire.Error:
    message = sendable(str(error))
    log.warning("Refused a message: %.200s", message)
    return wire.Error(id=request_id, code=error.code, message=message)


class PolicyServer:
    """Serves one policy to many clients. It listens from construction, and answers during `serve_forever`.

    `keys` is the folder that `policyloop keys` wrote. Beyond loopback it is needed, unless `insecure`.
    """

    address: str
    """The endpoint that was bound, with the real port."""

    def __init__(
        self,
        policy: Policy,
        bind: str = "tcp://127.0.0.1:5555",
        *,
        insecure: bool = False,
        keys: Path | str | None = None,
    ) -> None:
        _check_policy(policy)
        server_keys = None if keys is None else read_server_keys(keys)
        self._listener = Listener(bind_endpoint(bind, insecure=insecure or keys is not None), server_keys)
        self.address = self._listener.address
        self._queue, self._runner = RequestQueue(self._listener.send), ModelRunner()
        self._handler = MessageHandler(policy, self._queue, self._runner, port_of(self.address))
        self._socket_lock = threading.Lock()
        """Guards the listener, the queue and the handler."""
        self._stopping = False
        self._failure: BaseException | None = None

    def serve_forever(self) -> None:
        """Answer clients until `stop` or Ctrl-C."""
        # A daemon, so that a hung model cannot keep the process alive.
        model = threading.Thread(target=self._run_model, name="policyloop-model", daemon=True)
        model.start()
        try:
            while not self._stopping:
                time.sleep(_TAKE_OVER_EVERY_S)
                self._poll_while_model_runs()
        finally:
            self.stop()
            model.join(_MODEL_GRACE_S)
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        """Make `serve_forever` return. Safe from any thread, and from a signal handler."""
        self._stopping = True
        self._listener.wake()

    def close(self) -> None:
        """Stop, and free the address."""
        self.stop()
        with self._socket_lock:
            self._listener.close()
            self._handler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_model(self) -> None:
        try:
            answers: dict[QueuedRequest, list[Buffer]] = {}
            while True:
                if self._socket_lock.locked():
                    self._listener.wake()
                with self._socket_lock:
                    if self._stopping:
                        return
                    for job, frames in answers.items():
                        self._listener.send(job.route, frames)
                    jobs = self._queue.take() if self._await_work() else []
                answers = self._runner.run(jobs)
        except BaseException as error:  # noqa: BLE001 - raised again by serve_forever
            self._failure = error
            self.stop()

    def _await_work(self) -> bool:
        self._handler.expire_idle_clients()
        if not self._queue:
            self._poll(_IDLE_WAKE_MS)
        else:
            self._drain()
        if self._queue and self._queue.batch_may_grow:
            began_s = time.monotonic()
            while (
                self._queue.batch_may_grow and (left_s := began_s + self._gather_s() - time.monotonic()) > 0
            ):
                self._poll(math.floor(1000 * left_s))
            self._drain()
        return bool(self._queue)

    def _gather_s(self) -> float:
        """Simulators wait up to a whole call, which is what a second batch would cost them."""
        if self._queue.is_patient:
            return min(self._runner.last_model_s, _LONGEST_PATIENT_GATHER_S)
        return min(_GATHER_SHARE * self._runner.last_model_s, _LONGEST_GATHER_S)

    def _drain(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not self._poll(0):
                break

    def _poll_while_model_runs(self) -> None:
        if self._runner.busy_s is not None and self._socket_lock.acquire(blocking=False):
            try:
                while self._runner.busy_s is not None and not self._stopping:
                    self._poll(_IDLE_WAKE_MS)
            finally:
                self._socket_lock.release()

    def _poll(self, timeout_ms: int) -> bool:
        """Deal with one message, if one comes."""
        received = self._listener.receive(timeout_ms)
        if received is not None and (answer := self._handler.handle(*received)):
            self._listener.send(received[0], encode(answer))
        return received is not None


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


def _require_understood(policy: Policy | None, hello: wire.Hello) -> None:
    """An older client would skip these fields, and so send no sensors, or take velocities for positions."""
    if policy is None or hello.knows_sensors:
        return
    if policy.spec.sensors or any(channel.action_kind for channel in policy.spec.action):
        raise ConfigError(
            "This policy reads sensors or mixes kinds of action. Upgrade the client's policyloop."
        )
