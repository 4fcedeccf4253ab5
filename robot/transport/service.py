"""What a server does with each message. It owns no socket."""

import logging
import math
import time
from collections.abc import Sequence

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import AdaptivePolicy, Policy, name_of
from policyloop.robot.spec import RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.arrays import ArrayReader, Buffer
from policyloop.robot.transport.backlog import Backlog, Job
from policyloop.robot.transport.codec import decode_from_client, decode_request, encode
from policyloop.robot.transport.roster import MAX_CLIENTS, Client, Roster
from policyloop.robot.transport.shapes import check_request
from policyloop.robot.transport.shared import accept
from policyloop.robot.transport.worker import Worker, sendable

log = logging.getLogger(__name__)


class Service:
    """Queues plans and answers all else at once, however busy the model is."""

    def __init__(self, policy: Policy, backlog: Backlog, worker: Worker, port: int) -> None:
        self._backlog = backlog
        self._port = port
        self._policy = policy
        self._worker = worker
        self._roster = Roster()

    def handle(self, route: bytes, frames: Sequence[Buffer]) -> wire.ServerMessage | None:
        """The immediate answer to one message, if it has one."""
        try:
            return self._dispatch(route, decode_from_client(frames), frames)
        except wire.WireError as error:
            return _refusal(error.request_id, error)

    def expire_idle_clients(self) -> None:
        self._roster.expire(time.monotonic())

    def close(self) -> None:
        self._roster.expire(math.inf)

    def _dispatch(
        self, route: bytes, message: wire.ClientMessage, frames: Sequence[Buffer]
    ) -> wire.ServerMessage | None:
        client = self._roster.heard_from(route, time.monotonic())
        match message:
            case wire.Hello():
                return self._greet(route, message, client)
            case wire.Status():
                return self._report(message)
            case wire.Cancel():
                self._backlog.cancel(route, message.id)
            case wire.Bye():
                self._dismiss(route)
            case _ if client is None:
                return wire.Error(id=message.id, code="no_session", message="Send hello first.")
            case wire.Reset():
                self._backlog.cancel(route)
                # A new dict, because a request of the last episode may still be writing to the old one.
                client.memory = {}
                log.debug("A client starts the episode with seed %d", message.seed)
                return wire.Done(id=message.id)
            case wire.Plan():
                return self._submit(client, message, frames)
        return None

    def _greet(self, route: bytes, hello: wire.Hello, known: Client | None) -> wire.ServerMessage:
        try:
            policy = self._policy_for(hello.robot)
        except ConfigError as error:
            return wire.Error(id=hello.id, code="mismatch", message=sendable(str(error)))
        except Exception as error:  # One client's odd robot must not end the service of the others.
            log.exception("The policy failed to adapt to a robot")
            return wire.Error(id=hello.id, code="mismatch", message=sendable(repr(error)))
        client = Client(route, hello.token, time.monotonic(), policy=policy)
        if former := known or self._roster.with_token(hello.token):
            self._dismiss(former.route)
            client.memory = former.memory
        if not self._roster.admit(client):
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

    def _dismiss(self, route: bytes) -> None:
        self._backlog.cancel(route)
        self._roster.remove(route)

    def _submit(self, client: Client, plan: wire.Plan, frames: Sequence[Buffer]) -> wire.Error | None:
        if client.policy is None:
            return wire.Error(id=plan.id, code="mismatch", message="This policy needs a hello with a robot.")
        arrays = ArrayReader(frames, client.inbox)
        try:
            check_request(plan, client.policy.spec)
            request = decode_request(plan, arrays, client.memory)
        except wire.WireError as error:
            return _refusal(plan.id, error)
        except MemoryError:
            log.warning("There is no memory for a request of %d bytes", arrays.size_bytes)
            return wire.Error(id=plan.id, code="dropped", message="The server has no memory for it.")
        arrived, size = client.last_seen, len(frames[0]) + arrays.size_bytes
        self._backlog.submit(
            Job(client.route, plan.id, client.policy, request, size, arrived, arrived + plan.deadline_s)
        )
        return None

    def _report(self, status: wire.Status) -> wire.Report:
        return wire.Report(
            id=status.id,
            policy=name_of(self._policy),
            clients=len(self._roster),
            queued=len(self._backlog),
            busy_s=self._worker.busy_s,
            served=self._worker.served,
        )


def _refusal(request_id: int, error: wire.WireError) -> wire.Error:
    message = sendable(str(error))
    log.warning("Refused a message: %.200s", message)
    return wire.Error(id=request_id, code=error.code, message=message)
