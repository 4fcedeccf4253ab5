"""The loop's side of the conversation with the policy: history, conversion and injected latency."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from robot.backend import Observation
from robot.control.binding import Binding
from robot.control.clocks import Clock
from robot.control.latency import Latency, to_ticks
from robot.control.monitors import Guidance
from robot.control.planner import Ticket
from robot.control.strategies import Order
from robot.control.timing import Timing
from robot.link import PolicyLink, Reply
from robot.policy import Request
from robot.spec import Array

_LATENCY_STREAM = 0x1A7  # Keeps these draws apart from everything else that uses the episode's seed.
_WAIT_SLICE_S = 0.2


@dataclass(slots=True)
class _Pending:
    ticket: Ticket
    request_id: int
    anchor: Array
    due_tick: int
    capture_s: float
    encode_s: float
    reply: Reply | None = None


class Exchange:
    """Serves one episode. A reply is handed over no sooner than the injected latency allows.

    With a `lead`, that many commands are on their way to the arm, and take the place of a chunk's first rows.
    """

    def __init__(
        self,
        link: PolicyLink,
        binding: Binding,
        clock: Clock,
        latency: Latency,
        seed: int,
        instruction: str,
        lookback: int,
        lead: int,
    ) -> None:
        self.timings: deque[Timing] = deque(maxlen=1000)
        self._link = link
        self._binding = binding
        self._clock = clock
        self._latency = latency
        self._seed = seed
        self._instruction = instruction
        self._rng = np.random.default_rng([seed, _LATENCY_STREAM, 1])
        self._recent: deque[Observation] = deque(maxlen=1 + lookback - link.spec.history[0])
        self._lead = lead
        self._on_their_way: deque[Array] = deque(maxlen=lead)
        self._tick = -1
        self._pending: _Pending | None = None

    def note(self, observation: Observation, executed: Array) -> None:
        """Call once a tick, requests or not, so that history keeps the policy's own spacing."""
        self._recent.append(observation)
        self._on_their_way.extend([executed] * (1 if self._on_their_way else self._lead))
        self._tick += 1

    def request(self, order: Order, guidance: Guidance | None = None) -> Request:
        binding, now, anchor = self._binding, self._recent[-1], self._anchor(order)
        # Before there is enough history, the episode's first observation stands in.
        ticks = [max(0, self._tick - order.image_age + offset) for offset in self._link.spec.history]
        frames = (
            binding.frame(tick, self._recent[tick - self._tick - 1], order.with_images) for tick in ticks
        )
        committed = None if order.committed is None else np.vstack([*self._on_their_way, order.committed])
        options = dict(order.options)
        if guidance is not None:
            options["guide_actions"] = binding.to_model(guidance.actions, anchor)
            options |= {
                "guide_changes": guidance.changes,
                "guide_wanted": guidance.wanted,
                "guide_rate": guidance.rate,
            }
        return Request(
            tick=self._tick + order.lead,
            state=binding.state(anchor),
            history=tuple(frames),
            seed=self._seed,
            instruction=self._instruction,
            privileged=now.privileged if self._link.spec.privileged else {},
            method=order.method,
            committed=None if committed is None else binding.to_model(committed, anchor),
            delay=order.delay + (0 if committed is None else self._lead),
            options=options,
            realtime=not self._clock.waits_for_replies,
        )

    def send(self, ticket: Ticket) -> None:
        now, order = self._recent[-1], ticket.order
        if order.with_images and not order.image_age:
            self._binding.fetch_images(now)
        captured_ns = time.monotonic_ns()
        request = self.request(order, ticket.guidance)
        request_id = self._link.send(request)
        capture_s, encode_s = (captured_ns - now.capture_ns) / 1e9, (time.monotonic_ns() - captured_ns) / 1e9
        due_tick = self._tick + to_ticks(self._latency.draw_s(self._rng), self._clock.rate_hz)
        self._pending = _Pending(ticket, request_id, self._anchor(order), due_tick, capture_s, encode_s)
        if self._clock.waits_for_replies:
            self._pending.reply = self._await_reply(request)

    def listen(self, timeout_s: float) -> None:
        """Take the reply in if it comes in time. Between ticks, that times it truly and spares the next."""
        if (pending := self._pending) is not None and pending.reply is None:
            reply = self._link.receive(timeout_s)
            pending.reply = reply if reply and reply.request_id == pending.request_id else None

    def collect(self) -> tuple[Ticket, Array | None] | None:
        """The ticket and rows that land at this tick, if any. The rows of a lost request are None."""
        self.listen(0)
        if (pending := self._pending) is None or pending.reply is None or self._tick < pending.due_tick:
            return None
        self._pending = None
        if pending.reply.chunk is None:
            return pending.ticket, None
        self.timings.append(Timing.of(pending.capture_s, pending.encode_s, pending.reply))
        return pending.ticket, self._binding.to_robot(pending.reply.chunk, pending.anchor)[self._lead :]

    def void(self) -> None:
        if self._pending is not None and self._pending.reply is None:
            self._link.cancel(self._pending.request_id)
        self._pending = None

    def _anchor(self, order: Order) -> Array:
        """The state that relative rows are offsets from."""
        return self._recent[-1].state if order.state is None else order.state

    def _await_reply(self, request: Request) -> Reply:
        """Repeats a lost request, so that a hiccup cannot change a result. The link ends this by a fault."""
        while True:
            reply = self._link.receive(_WAIT_SLICE_S)
            if reply is None:
                continue
            if reply.chunk is not None:
                return reply
            self._link.send(request)
