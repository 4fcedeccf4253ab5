"""The robot's side of the protocol."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast

from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault
from policyloop.robot.link import PolicyLink, Reply
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import PolicySpec, RobotSpec, require_positive
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.address import connect_endpoint
from policyloop.robot.transport.arrays import ArrayReader, ArrayWriter, Buffer
from policyloop.robot.transport.codec import encode, encode_request
from policyloop.robot.transport.exchanges import Exchange, Exchanges
from policyloop.robot.transport.handshake import Peer
from policyloop.robot.transport.keys import read_client_keys
from policyloop.robot.transport.server import serving
from policyloop.robot.transport.session import Session
from policyloop.robot.transport.shapes import check_chunk
from policyloop.robot.transport.shared import new_outbox

Answer = TypeVar("Answer", bound=wire.Message)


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
        self._jpeg_quality = jpeg_quality
        peer = Peer(self.address, None if keys is None else read_client_keys(keys))
        with ExitStack() as opened:
            self._outbox = new_outbox(self.address) if shared_memory else None
            offer = None if self._outbox is None else opened.enter_context(closing(self._outbox)).offer
            self._session = Session(peer, offer, connect_timeout_s, reconnect_timeout_s)
            opened.callback(self._session.close)
            if jpeg_quality is not None and not self._session.welcome.jpeg:
                raise ConfigError(f"The server at {self.address} takes no JPEG. Leave jpeg_quality out.")
            self._opened = opened.pop_all()
        self._exchanges = Exchanges(self._session)

    @property
    def spec(self) -> PolicySpec:
        if self._session.welcome.spec is None:
            raise ConfigError(f"The policy at {self.address} adapts to a robot, and has not met one yet.")
        return self._session.welcome.spec

    def meet(self, robot: RobotSpec) -> None:
        self._session.meet(robot)

    def warm_up(self, request: Request) -> Reply:
        deadline = time.monotonic() + self._warm_up_timeout_s
        while (left_s := deadline - time.monotonic()) > 0:
            exchange = self._ask(partial(self._encode, request, left_s), left_s)
            if exchange.answer is not None:
                return self._reply(exchange)
        raise LinkFault(
            f"The policy '{self.spec.name}' at {self.address} did not finish its warm-up within "
            f"{self._warm_up_timeout_s:g} s. If its first plan takes longer, raise warm_up_timeout_s."
        )

    def reset(self, seed: int) -> None:
        self._exchanges.cancel_all()
        self._call(lambda request_id: encode(wire.Reset(id=request_id, seed=seed)), wire.Done)

    def status(self) -> wire.Report:
        """What the server is doing. It waits for the answer, which a busy model does not hold up."""
        return self._call(lambda request_id: encode(wire.Status(id=request_id)), wire.Report)

    def send(self, request: Request) -> int:
        timeout_s = self._request_timeout_s
        return self._start(partial(self._encode, request, timeout_s), timeout_s)

    def cancel(self, request_id: int) -> None:
        self._exchanges.cancel(request_id)

    def receive(self, timeout_s: float) -> Reply | None:
        deadline = time.monotonic() + timeout_s
        ended = self._exchanges.ended
        self._exchanges.advance(0.0 if ended else timeout_s)
        while not ended and (left_s := deadline - time.monotonic()) > 0:
            self._exchanges.advance(left_s)
        return self._reply(ended.pop(next(iter(ended)))) if ended else None

    def close(self) -> None:
        """Disconnect at once, whatever is still unsent."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, question: Callable[[int], list[Buffer]], timeout_s: float) -> int:
        frames = question(exchange_id := next(self._ids))
        now = time.monotonic()
        self._exchanges.start(Exchange(exchange_id, now, now + timeout_s), frames)
        return exchange_id

    def _ask(self, question: Callable[[int], list[Buffer]], timeout_s: float) -> Exchange:
        """Wait for one exchange to end. Replies to other requests stay for `receive`."""
        exchange_id = self._start(question, timeout_s)
        try:
            while True:
                self._exchanges.advance(0.0 if exchange_id in self._exchanges.ended else math.inf)
                if exchange := self._exchanges.ended.get(exchange_id):
                    return exchange
        finally:
            self._exchanges.cancel(exchange_id)

    def _call(self, question: Callable[[int], list[Buffer]], expected: type[Answer]) -> Answer:
        """Ask until there is an answer. The session's `LinkFault` bounds the wait."""
        while (answer := self._ask(question, self._request_timeout_s).answer) is None:
            pass
        if not isinstance(answer, expected):
            raise LinkFault(
                f"The server at {self.address} answered {answer} in place of {expected.__name__}."
            )
        return answer

    def _encode(self, request: Request, deadline_s: float, request_id: int) -> list[Buffer]:
        # The outbox holds one request, so it is free only when every earlier one has been answered.
        outbox = self._outbox if self._session.welcome.shared and self._exchanges.idle else None
        if outbox is not None:
            outbox.clear()
        arrays = ArrayWriter(outbox, self._jpeg_quality)
        try:
            return encode_request(request, request_id, min(deadline_s, wire.MAX_SECONDS), arrays)
        except wire.WireError as error:
            raise PolicyFault(f"The request cannot be sent to '{self.spec.name}': {error}.") from error

    def _reply(self, exchange: Exchange) -> Reply:
        answer = exchange.answer
        if answer is None:
            return Reply(exchange.id, None, exchange.round_trip_s)
        policy = f"The policy '{self.spec.name}' at {self.address}"
        if isinstance(answer, wire.Error):
            verb = "failed" if answer.code == "policy" else "refused a request"
            raise PolicyFault(f"{policy} {verb}: {answer.message}\n{answer.traceback}".rstrip())
        if not isinstance(answer, wire.Chunk):
            raise PolicyFault(f"{policy} answered a request with {type(answer).__name__} and no chunk.")
        try:
            chunk = ArrayReader(exchange.frames).take(answer.actions).copy()
            check_chunk(chunk, self.spec)
        except wire.WireError as error:
            raise PolicyFault(f"{policy} sent a reply that cannot be played: {error}.") from error
        return Reply(exchange.id, chunk, exchange.round_trip_s, answer.queue_s, answer.model_s)


@contextmanager
def connect(policy: Policy | PolicyLink | str) -> Iterator[PolicyLink]:
    """A link to an address, or to an object that is served from a thread. A link is used as it is."""
    with ExitStack() as stack:
        if not isinstance(policy, Policy | str) and hasattr(policy, "receive"):
            yield policy
        else:
            address = (
                policy if isinstance(policy, str) else stack.enter_context(serving(cast(Policy, policy)))
            )
            yield stack.enter_context(PolicyClient(address))
