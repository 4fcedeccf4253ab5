"""A client's questions in flight. Each ends once: with its answer, or as lost."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.codec import encode
from policyloop.robot.transport.session import Session

_HOLD_S = 0.25
"""How long a request may wait for a handshake before its observation is too old to send."""
_MESSAGES_PER_STEP = 64
_SLOW_MODEL = "it answers, but its model is hung, overloaded or slower than request_timeout_s"


@dataclass(slots=True)
class Exchange:
    """One question. Its times are on the client's monotonic clock."""

    id: int
    started: float
    deadline: float
    wanted: bool = True
    """False once cancelled. It is still followed, since a hung model shows only in unanswered requests."""
    answer: wire.ServerMessage | None = None
    frames: Sequence[Buffer] = ()
    """Those of the question while it is held back, and those of the answer in the end."""
    round_trip_s: float = 0.0


class Exchanges:
    """Matches answers to questions, and drops duplicate, late and unknown ones."""

    def __init__(self, session: Session) -> None:
        self.ended: dict[int, Exchange] = {}
        """Oldest first, for the caller to take."""
        self._session = session
        self._sent: dict[int, Exchange] = {}
        self._held: Exchange | None = None

    @property
    def idle(self) -> bool:
        """Whether a question would go out at once, with no earlier one still at the server."""
        return not self._sent and self._session.ready

    def start(self, exchange: Exchange, frames: Sequence[Buffer]) -> None:
        if not self._session.ready:
            self._lose_held()
            self.advance(0.0)
        if self._session.ready:
            self._send(exchange, frames)
        else:
            exchange.frames = frames
            self._held = exchange

    def cancel(self, exchange_id: int) -> None:
        self.ended.pop(exchange_id, None)
        if self._held is not None and self._held.id == exchange_id:
            self._held = None
        if (exchange := self._sent.get(exchange_id)) and exchange.wanted:
            exchange.wanted = False
            self._session.send(encode(wire.Cancel(id=exchange_id)))

    def cancel_all(self) -> None:
        self._lose_held()
        for exchange_id in [*self._sent, *self.ended]:
            self.cancel(exchange_id)

    def advance(self, timeout_s: float) -> None:
        """Take in what has arrived, waiting at most `timeout_s` for something to happen."""
        wait_s = max(0.0, min(timeout_s, self._next_deadline() - time.monotonic()))
        for _ in range(_MESSAGES_PER_STEP):
            received = self._session.receive(wait_s, expecting=bool(self._sent))
            if received is not None:
                self._accept(*received)
            if received is None or not self._sent or not self._session.ready:
                break
            wait_s = 0.0
        self._enforce_deadlines()

    def _next_deadline(self) -> float:
        if self._held is not None:
            return min(self._held.deadline, self._held.started + _HOLD_S)
        return min((exchange.deadline for exchange in self._sent.values()), default=float("inf"))

    def _enforce_deadlines(self) -> None:
        if time.monotonic() >= self._next_deadline():
            if self._held is not None:
                self._lose_held()
            elif self._session.ready:
                self._session.reconnect(_SLOW_MODEL)
        if not self._session.ready:
            for exchange_id in list(self._sent):
                self._end(self._sent.pop(exchange_id))
        elif self._held is not None:
            held, self._held = self._held, None
            self._send(held, held.frames)

    def _accept(self, answer: wire.ServerMessage, frames: Sequence[Buffer]) -> None:
        exchange = self._sent.pop(answer.id, None)
        if exchange is None:
            return
        match answer:
            case wire.Error(code="no_session"):
                self._end(exchange)
                self._session.reconnect("it keeps forgetting this client")
            case wire.Error(code="cancelled" | "dropped" | "expired"):
                self._end(exchange)
                if exchange.wanted or answer.code != "cancelled":
                    self._session.note_setback(_SLOW_MODEL)
            case _:
                self._end(exchange, answer, frames)
                if isinstance(answer, wire.Chunk | wire.Error):
                    self._session.note_success()

    def _send(self, exchange: Exchange, frames: Sequence[Buffer]) -> None:
        exchange.frames = ()
        if self._session.send(frames):
            self._sent[exchange.id] = exchange
        else:
            self._end(exchange)

    def _lose_held(self) -> None:
        if self._held is not None:
            self._end(self._held)
            self._held = None

    def _end(
        self, exchange: Exchange, answer: wire.ServerMessage | None = None, frames: Sequence[Buffer] = ()
    ) -> None:
        exchange.answer, exchange.frames = answer, frames
        exchange.round_trip_s = time.monotonic() - exchange.started
        if exchange.wanted:
            self.ended[exchange.id] = exchange
