"""The robot's side of the protocol."""

import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault
from policyloop.robot.link import PolicyLink, Reply
from policyloop.robot.loading import is_address
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import PolicySpec, RobotSpec, require_positive
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.codec import ArrayReader, ArrayWriter, Buffer, encode, encode_request
from policyloop.robot.transport.keys import read_client_keys
from policyloop.robot.transport.messages import check_chunk
from policyloop.robot.transport.process import PolicyProcess
from policyloop.robot.transport.replicas import Replicas
from policyloop.robot.transport.server import serving
from policyloop.robot.transport.session import Session
from policyloop.robot.transport.shared import new_outbox
from policyloop.robot.transport.sockets import connect_endpoint

Expected = TypeVar("Expected", bound=wire.Message)

_HOLD_S = 0.25
"""How long a request may wait for a handshake before its observation is too old to send."""
_MESSAGES_PER_POLL = 64
_SLOW_MODEL = "it answers, but its model is hung, overloaded or slower than request_timeout_s"


@dataclass(slots=True)
class _Pending:
    """A request without an answer yet. Its times are on the client's monotonic clock."""

    started: float
    deadline: float
    cancelled: bool = False
    """It keeps its deadline, since a hung model shows only in unanswered requests."""


class _Answer(NamedTuple):
    message: wire.ServerMessage | None
    """None if the request was lost."""
    frames: Sequence[Buffer]
    round_trip_s: float


class PolicyClient:
    """A `PolicyLink` to a policy server, for use from one thread.

    Large arrays are sent without a copy: do not write to a request's arrays after `send`.
    A `LinkFault` is final, while the client can go on after a `PolicyFault`.
    The options are the keys under `link` in `configs/loop.yaml`.
    """

    def __init__(
        self,
        address: str,
        *,
        connect_timeout_s: float = 5.0,
        warm_up_timeout_s: float = 120.0,
        request_timeout_s: float = 5.0,
        reconnect_timeout_s: float = 10.0,
        keys: Path | str | None = None,
        jpeg_quality: int | None = None,
        shared_memory: bool = True,
        batch: bool = False,
    ) -> None:
        if jpeg_quality not in (None, *range(1, 101)):
            raise ConfigError(
                f"jpeg_quality must be from 1 to 100, or null for lossless, not {jpeg_quality}."
            )
        require_positive("connect_timeout_s", connect_timeout_s)
        require_positive("warm_up_timeout_s", warm_up_timeout_s)
        require_positive("request_timeout_s", request_timeout_s)
        require_positive("reconnect_timeout_s", reconnect_timeout_s)
        self.address = connect_endpoint(address)
        self._warm_up_timeout_s = warm_up_timeout_s
        self._request_timeout_s = request_timeout_s
        self._ids = itertools.count(1)
        self._kinds: set[tuple[str, ...]] = {("plain",)}
        self._jpeg_quality, self._batch = jpeg_quality, batch
        client_keys = None if keys is None else read_client_keys(keys)
        with ExitStack() as opened:
            self._outbox = new_outbox(self.address) if shared_memory else None
            offer = None if self._outbox is None else opened.enter_context(closing(self._outbox)).offer
            self._session = Session(self.address, client_keys, offer, connect_timeout_s, reconnect_timeout_s)
            opened.callback(self._session.close)
            if jpeg_quality is not None and not self._session.welcome.jpeg:
                raise ConfigError(f"The server at {self.address} takes no JPEG. Leave jpeg_quality out.")
            self._opened = opened.pop_all()
        self._pending: dict[int, _Pending] = {}
        self._answers: dict[int, _Answer] = {}
        """Those that the caller has not taken yet, oldest first."""
        self._held: tuple[int, Sequence[Buffer]] | None = None
        """While the session reconnects, the only pending request and its frames, which are still unsent."""

    @property
    def spec(self) -> PolicySpec:
        if self._session.welcome.spec is None:
            raise ConfigError(
                f"The policy at {self.address} adapts to a robot, and has not been shown one yet."
            )
        return self._session.welcome.spec

    def meet(self, robot: RobotSpec) -> None:
        self._session.negotiate(robot)

    def warm_up(self, request: Request) -> Reply:
        deadline = time.monotonic() + self._warm_up_timeout_s
        while (left_s := deadline - time.monotonic()) > 0:
            request_id = self._start(partial(self._encode, request, left_s), left_s)
            if (answer := self._wait_for(request_id)).message is not None:
                return self._reply(request_id, answer)
        raise LinkFault(
            f"The policy '{self.spec.name}' at {self.address} did not finish its warm-up within "
            f"{self._warm_up_timeout_s:g} s. If its first inference takes longer, raise warm_up_timeout_s."
        )

    def reset(self, seed: int) -> None:
        for request_id in [*self._pending, *self._answers]:
            self.cancel(request_id)
        self._call(lambda request_id: encode(wire.Reset(id=request_id, seed=seed)), wire.Done)

    def status(self) -> wire.Report:
        """What the server is doing. It waits for the answer, which a busy model does not hold up."""
        return self._call(lambda request_id: encode(wire.Status(id=request_id)), wire.Report)

    def send(self, request: Request) -> int:
        # A policy may load what a method needs when that is first used, and a simulator can wait for it.
        timeout_s, kind = self._request_timeout_s, (request.method, *request.options)
        if not request.realtime and kind not in self._kinds:
            self._kinds.add(kind)
            timeout_s = max(timeout_s, self._warm_up_timeout_s)
        return self._start(partial(self._encode, request, timeout_s), timeout_s)

    def cancel(self, request_id: int) -> None:
        self._answers.pop(request_id, None)
        if self._held is not None and self._held[0] == request_id:
            self._held = None
            del self._pending[request_id]
        elif (pending := self._pending.get(request_id)) and not pending.cancelled:
            pending.cancelled = True
            self._session.send(encode(wire.Cancel(id=request_id)))

    def receive(self, timeout_s: float) -> Reply | None:
        deadline = time.monotonic() + timeout_s
        self._poll(0.0 if self._answers else timeout_s)
        while not self._answers and (left_s := deadline - time.monotonic()) > 0:
            self._poll(left_s)
        if not self._answers:
            return None
        oldest = next(iter(self._answers))
        return self._reply(oldest, self._answers.pop(oldest))

    def close(self) -> None:
        """Disconnect at once, whatever is still unsent."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, encode_with_id: Callable[[int], list[Buffer]], timeout_s: float) -> int:
        frames = encode_with_id(request_id := next(self._ids))
        now = time.monotonic()
        if not self._session.ready:
            self._lose_pending()
            self._poll(0.0)
        self._pending[request_id] = _Pending(now, now + timeout_s)
        if self._session.ready:
            self._transmit(request_id, frames)
        else:
            self._held = request_id, frames
        return request_id

    def _transmit(self, request_id: int, frames: Sequence[Buffer]) -> None:
        self._held = None
        if not self._session.send(frames):
            self._finish(request_id)

    def _poll(self, timeout_s: float) -> None:
        """Take in what has arrived, waiting at most `timeout_s` for something, and enforce deadlines."""
        wait_s = max(0.0, min(timeout_s, self._next_deadline() - time.monotonic()))
        for _ in range(_MESSAGES_PER_POLL):
            received = self._session.receive(wait_s, expecting=bool(self._pending))
            if received is not None:
                self._accept(*received)
            if received is None or not self._pending or not self._session.ready:
                break
            wait_s = 0.0
        if time.monotonic() >= self._next_deadline():
            if self._held is None and self._session.ready:
                self._session.reconnect(_SLOW_MODEL)
            self._lose_pending()
        if self._session.ready:
            if self._held is not None:
                self._transmit(*self._held)
        elif self._held is None:
            self._lose_pending()

    def _next_deadline(self) -> float:
        if self._held is not None:
            held = self._pending[self._held[0]]
            return min(held.deadline, held.started + _HOLD_S)
        return min((pending.deadline for pending in self._pending.values()), default=math.inf)

    def _accept(self, message: wire.ServerMessage, frames: Sequence[Buffer]) -> None:
        if (pending := self._pending.get(message.id)) is None:
            return  # It is a duplicate, or came after its request was lost.
        match message:
            case wire.Error(code="no_session"):
                self._finish(message.id)
                self._session.reconnect("it keeps forgetting this client")
            case wire.Error(code="cancelled" | "dropped" | "expired"):
                self._finish(message.id)
                if not pending.cancelled or message.code != "cancelled":
                    self._session.note_setback(_SLOW_MODEL)
            case _:
                self._finish(message.id, message, frames)
                if isinstance(message, wire.Chunk | wire.Error):
                    self._session.note_success()

    def _finish(
        self, request_id: int, message: wire.ServerMessage | None = None, frames: Sequence[Buffer] = ()
    ) -> None:
        pending = self._pending.pop(request_id)
        if not pending.cancelled:
            self._answers[request_id] = _Answer(message, frames, time.monotonic() - pending.started)

    def _lose_pending(self) -> None:
        self._held = None
        for request_id in list(self._pending):
            self._finish(request_id)

    def _wait_for(self, request_id: int) -> _Answer:
        """Replies to other requests stay for `receive`."""
        try:
            while True:
                self._poll(0.0 if request_id in self._answers else math.inf)
                if request_id in self._answers:
                    return self._answers[request_id]
        finally:
            self.cancel(request_id)

    def _call(self, encode_with_id: Callable[[int], list[Buffer]], expected: type[Expected]) -> Expected:
        """Ask until there is an answer. The session's `LinkFault` bounds the wait."""
        answer = None
        while answer is None:
            answer = self._wait_for(self._start(encode_with_id, self._request_timeout_s)).message
        if not isinstance(answer, expected):
            raise LinkFault(
                f"The server at {self.address} answered {answer} in place of {expected.__name__}."
            )
        return answer

    def _encode(self, request: Request, deadline_s: float, request_id: int) -> list[Buffer]:
        # The outbox holds one request, so it is free only when every earlier one has been answered.
        is_idle = not self._pending and self._session.ready
        outbox = self._outbox if self._session.welcome.shared and is_idle else None
        if outbox is not None:
            outbox.clear()
        arrays = ArrayWriter(outbox, self._jpeg_quality)
        try:
            return encode_request(request, request_id, min(deadline_s, wire.MAX_SECONDS), arrays, self._batch)
        except wire.WireError as error:
            raise PolicyFault(f"The request cannot be sent to '{self.spec.name}': {error}.") from error

    def _reply(self, request_id: int, answer: _Answer) -> Reply:
        message, frames, round_trip_s = answer
        if message is None:
            return Reply(request_id, None, round_trip_s)
        policy = f"The policy '{self.spec.name}' at {self.address}"
        if isinstance(message, wire.Error):
            verb = "failed" if message.code == "policy" else "refused a request"
            raise PolicyFault(f"{policy} {verb}: {message.message}\n{message.traceback}".rstrip())
        if not isinstance(message, wire.Chunk):
            raise PolicyFault(f"{policy} answered a request with {type(message).__name__} and no chunk.")
        try:
            arrays = ArrayReader(frames)
            chunk, extras = arrays.take(message.actions).copy(), arrays.take_values(message.extras)
            check_chunk(chunk, self.spec)
        except wire.WireError as error:
            raise PolicyFault(f"{policy} sent a reply that cannot be executed: {error}.") from error
        return Reply(request_id, chunk, round_trip_s, message.queue_s, message.model_s, extras)


@contextmanager
def connect(policy: Policy | PolicyProcess | PolicyLink | str | Path) -> Iterator[PolicyLink]:
    """A link to an address, to a process, or to an object that is served from a thread.

    Whatever `load_policy` takes gets a process. A link is used as it is.
    """
    with ExitStack() as stack:
        if not isinstance(policy, Policy | PolicyProcess | str | Path) and hasattr(policy, "receive"):
            yield policy
            return
        if isinstance(policy, type) and issubclass(policy, Policy):
            raise ConfigError(
                f"`policy` is the class {policy.__name__}. Pass an object, or a PolicyProcess of it."
            )
        if isinstance(policy, Path) or (isinstance(policy, str) and not is_address(policy.strip())):
            policy = stack.enter_context(PolicyProcess(policy))
        if isinstance(policy, PolicyProcess):
            policy = policy.address()
        address = policy if isinstance(policy, str) else stack.enter_context(serving(cast(Policy, policy)))
        yield stack.enter_context(connect_servers(address))


@contextmanager
def connect_servers(addresses: str | Sequence[str], **options: Any) -> Iterator[PolicyLink]:
    """A link to one server, or to replicas whose addresses are in a list or have commas between them."""
    if not isinstance(addresses, Sequence) or isinstance(addresses, str):
        # A command line gives a list as text, and a socket file's name may hold a comma itself.
        text = re.sub(r"^\[(.*)\]$", r"\1", str(addresses).strip())
        addresses = re.split(r",(?=\s*(?:\w+://|[^/,]*:\d+\s*(?:,|$)))", text)
    if not addresses:
        raise ConfigError("policy.address is an empty list. Give a server's address, such as localhost:5555.")
    with ExitStack() as stack:
        clients = [stack.enter_context(PolicyClient(address, **options)) for address in addresses]
        yield clients[0] if len(clients) == 1 else Replicas([(each.address, each) for each in clients])
