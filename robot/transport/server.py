"""The policy server.

The model's thread reads the socket itself, which saves a request two hand-overs between threads. While the
model is busy, the caller's thread stands in at the socket, so that all other messages are still answered.
"""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import AdaptivePolicy, Policy
from policyloop.robot.spec import PolicySpec
from policyloop.robot.transport.address import bind_endpoint
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.backlog import Backlog, Job
from policyloop.robot.transport.codec import decode_from_server, encode
from policyloop.robot.transport.keys import read_server_keys
from policyloop.robot.transport.listener import Listener
from policyloop.robot.transport.messages import Welcome, WireError
from policyloop.robot.transport.service import Service
from policyloop.robot.transport.shared import port_of
from policyloop.robot.transport.worker import Worker

_IDLE_WAKE_MS = 200
"""Work wakes the server at once. This is for expiry, and for a Ctrl-C that went to another thread."""
_STAND_IN_EVERY_S = 0.01
_MODEL_GRACE_S = 0.5
_MESSAGES_PER_TURN = 64
_GATHER_SHARE = 0.25
"""A batch waits this share of the model's time for the clients of the last batch."""
_LONGEST_GATHER_S = 0.1
"""Since the model's last time may be that of a warm-up, which can take a minute."""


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
        self._backlog, self._worker = Backlog(self._listener.send), Worker()
        self._service = Service(policy, self._backlog, self._worker, port_of(self.address))
        self._at_socket = threading.Lock()
        """Guards the listener, the backlog and the service."""
        self._stopping = False
        self._failure: BaseException | None = None

    def serve_forever(self) -> None:
        """Answer clients until `stop` or Ctrl-C."""
        # A daemon, so that a hung model cannot keep the process alive.
        model = threading.Thread(target=self._run_model, name="policyloop-model", daemon=True)
        model.start()
        try:
            while not self._stopping:
                time.sleep(_STAND_IN_EVERY_S)
                self._stand_in()
        finally:
            self.stop()
            model.join(_MODEL_GRACE_S)
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        """Make `serve_forever` return. Safe from any thread, and from a signal handler."""
        self._stopping = True
        self._listener.ring()

    def close(self) -> None:
        """Stop, and free the address."""
        self.stop()
        with self._at_socket:
            self._listener.close()
            self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_model(self) -> None:
        try:
            answers: dict[Job, list[Buffer]] = {}
            while True:
                if self._at_socket.locked():
                    self._listener.ring()
                with self._at_socket:
                    if self._stopping:
                        return
                    for job, frames in answers.items():
                        self._listener.send(job.route, frames)
                    jobs = self._backlog.take() if self._await_work() else []
                answers = self._worker.run(jobs)
        except BaseException as error:  # noqa: BLE001 - raised again by serve_forever
            self._failure = error
            self.stop()

    def _await_work(self) -> bool:
        self._service.expire_idle_clients()
        if not self._backlog:
            self._attend(_IDLE_WAKE_MS)
        else:
            self._catch_up()
        if self._backlog and self._backlog.expects_company:
            deadline = time.monotonic() + min(_GATHER_SHARE * self._worker.last_model_s, _LONGEST_GATHER_S)
            while self._backlog.expects_company and (left_s := deadline - time.monotonic()) > 0:
                self._attend(math.floor(1000 * left_s))
            self._catch_up()
        return bool(self._backlog)

    def _catch_up(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not self._attend(0):
                break

    def _stand_in(self) -> None:
        if self._worker.busy_s is not None and self._at_socket.acquire(blocking=False):
            try:
                while self._worker.busy_s is not None and not self._stopping:
                    self._attend(_IDLE_WAKE_MS)
            finally:
                self._at_socket.release()

    def _attend(self, timeout_ms: int) -> bool:
        """Deal with one message, if one comes."""
        received = self._listener.receive(timeout_ms)
        if received is not None and (answer := self._service.handle(*received)):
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
