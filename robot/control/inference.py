"""From observations to a request, and from its reply to the robot's actions.

This is where history is kept, units are converted and latency is injected. For an arm that obeys `lead`
ticks late, the commands on their way to it take the place of a chunk's first actions (latency matching,
UMI, arXiv 2402.10329).
"""

import dataclasses
import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from policyloop.robot.backend import Observation
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.clocks import Clock
from policyloop.robot.control.latency import MEASURED, ROUNDING_TICKS, Latency, Timing
from policyloop.robot.control.scheduler import InFlight
from policyloop.robot.control.strategies import RequestOptions
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.link import PolicyLink, Reply
from policyloop.robot.policy import Request
from policyloop.robot.spec import Array, PolicySpec

log = logging.getLogger(__name__)
_MEASURED_CALLS, _MEASURING_S = 20, 5.0
_LATENCY_STREAM = 0x1A7  # Keeps these draws apart from everything else that uses the episode's seed.
_WAIT_SLICE_S = 0.2
_KEEP_THEIR_OWN_TIME = ("future_state", "stream")


class Inference:
    """A reply is handed over no sooner than the injected latency allows."""

    def __init__(self, link: PolicyLink, binding: Binding, clock: Clock, latency: Latency, lead: int) -> None:
        self.link, self.binding, self.latency = link, binding, latency
        self._clock, self._lead = clock, lead
        self._warm_up_s = 0.0
        """How long the warm-up took, until the next reply shows whether that was only the first call."""
        self.restart(0, "")

    def restart(self, seed: int, instruction: str, lookback: int = 0) -> None:
        """Begin an episode. `lookback` is the largest `image_age` that will be asked for."""
        self.timings: deque[Timing] = deque(maxlen=1000)
        self._seed, self.instruction = seed, instruction
        self._rng = np.random.default_rng([seed, _LATENCY_STREAM, 1])
        self._history: deque[Observation] = deque(maxlen=1 + lookback - self.link.spec.history[0])
        self._on_their_way: deque[tuple[Array, bool]] = deque(maxlen=self._lead)
        self._tick, self._tick_began_s = -1, 0.0
        self._unanswered: dict[int, InFlight] = {}

    def warm_up(self, request: Request) -> Reply:
        reply = self.link.warm_up(request)
        is_instant = self._clock.is_virtual and self.latency == Latency() and not self.link.spec.privileged
        self._warm_up_s = reply.round_trip_s * is_instant
        return reply

    def measure(self, request: Request) -> float:
        """The seconds that a reply takes once warm. On the virtual clock, replies then take that long."""
        taken = [self.link.warm_up(request).round_trip_s for _ in range(3)]
        if not self._clock.is_virtual:  # There, the delay forecast goes on learning.
            return statistics.median(taken)
        while len(taken) < _MEASURED_CALLS and sum(taken) < _MEASURING_S:
            taken.append(self.link.warm_up(request).round_trip_s)
        taken_s = float(np.percentile(taken, 90))
        self.latency = Latency(milliseconds := math.ceil(1000 * taken_s))
        log.info(
            f"Nine replies in ten are as quick as {argument('latency_ms', milliseconds)}, so that is used."
        )
        return taken_s

    def forget_history(self) -> None:
        """After a pause, earlier observations would not have the spacing that the policy was trained on."""
        self._history.clear()
        self._on_their_way.clear()

    def note(self, observation: Observation, executed: Array, was_stall: bool) -> None:
        """Call once a tick, requests or not, with the last tick's action."""
        if self._history:
            self._on_their_way.append((executed, was_stall))
        else:
            self._on_their_way.extend([(executed, True)] * self._lead)
        self._history.append(observation)
        self._tick, self._tick_began_s = self._tick + 1, self._clock.now_s()

    def request(self, options: RequestOptions, newest: Observation | None = None) -> Request:
        """`newest` takes the place of this tick's observation."""
        binding, anchor, first = self.binding, self._anchor(options), self._tick + 1 - len(self._history)
        history = self._history if newest is None else [*list(self._history)[:-1], newest]
        # Before there is enough history, the first observation stands in.
        ticks = [max(first, self._tick - options.image_age + offset) for offset in self.link.spec.history]
        frames = (binding.frame(tick, history[tick - first], options.with_images) for tick in ticks)
        committed = options.committed
        if committed is not None:
            committed = np.vstack([*(action for action, _ in self._on_their_way), committed])
        return Request(
            tick=self._tick + options.lead,
            state=binding.state(anchor),
            history=tuple(frames),
            seed=self._seed,
            instruction=self.instruction,
            privileged=self._history[-1].privileged if self.link.spec.privileged else {},
            method=options.method,
            committed=None if committed is None else binding.to_model(committed, anchor),
            delay=options.delay + (0 if committed is None else self._lead),
            options=dict(options.options),
            realtime=not self._clock.is_virtual,
        )

    def send(
        self, pending: InFlight, at_tick: float | None = None, glance: Observation | None = None
    ) -> None:
        """A request between two ticks is sent `at_tick`, with the images of `glance` if there is one.

        Its joints stay the tick's, so that the chunk starts at a whole tick.
        """
        now, options, source = self._history[-1], pending.options, self._clock.source
        newest = None
        if glance is not None and len(self.link.spec.history) == 1:  # A history must keep its spacing.
            now = newest = dataclasses.replace(
                now, images=glance.images, sensors=glance.sensors, capture_ns=glance.capture_ns
            )
        if options.with_images and not options.image_age:
            self.binding.fetch_images(now)
        captured_ns, began_ns = source.monotonic_ns(), time.monotonic_ns()
        request = self.request(options, newest)
        pending.id, pending.anchor = self.link.send(request), self._anchor(options)
        pending.capture_s = (captured_ns - now.capture_ns) / 1e9
        pending.encode_s = (time.monotonic_ns() - began_ns) / 1e9
        pending.lands = (at_tick or self._tick) + self.latency.draw_s(self._rng) * self._clock.rate_hz
        # A command that only held the arm takes it nowhere, unless the policy was told to start with it.
        told = options.committed is not None
        pending.skipped = sum(told or not was_stall for _, was_stall in self._on_their_way)
        if self._clock.is_virtual:
            pending.reply = self._await_reply(request)
            self._warn_if_slow(pending.reply)
        else:
            self._unanswered[pending.id] = pending

    def receive(self, timeout_s: float = 0.0) -> None:
        """Take in the replies that have come, and wait up to `timeout_s` if there is none."""
        while self._unanswered and (reply := self.link.receive(timeout_s)):
            if (pending := self._unanswered.pop(reply.request_id, None)) is not None:
                pending.reply = reply
            timeout_s = 0.0

    def has_landed(self, pending: InFlight) -> bool:
        """Whether its reply may be used at this tick."""
        return pending.reply is not None and pending.lands <= self._tick + ROUNDING_TICKS

    def await_landing(self, in_flight: Iterable[InFlight], until_s: float = math.inf) -> float | None:
        """The fractional tick at which a chunk lands before the next tick, if one does.

        On the wall clock this waits out its injected latency, unless that lasts beyond `until_s`.
        """
        answered = [
            each.lands for each in in_flight if each.reply is not None and each.reply.chunk is not None
        ]
        if (lands := min(answered, default=math.inf)) >= self._tick + 1 - ROUNDING_TICKS:
            return None
        if self._clock.is_virtual:
            return lands
        rate_hz, now_s = self._clock.rate_hz, self._clock.now_s()
        if (lands_s := self._tick_began_s + (lands - self._tick) / rate_hz) > until_s:
            return None
        self._clock.source.sleep(max(0.0, lands_s - now_s))
        return self._tick + (max(lands_s, now_s) - self._tick_began_s) * rate_hz

    def actions(self, landed: InFlight) -> Array | None:
        """The chunk in the robot's terms, or None if the request was lost."""
        assert landed.reply is not None and landed.anchor is not None
        if landed.reply.chunk is None:
            return None
        self.timings.append(Timing.of(landed.capture_s, landed.encode_s, landed.reply))
        return self.binding.to_robot(landed.reply.chunk, landed.anchor)[landed.skipped :]

    def cancel(self, requests: Iterable[InFlight]) -> None:
        for pending in requests:
            if self._unanswered.pop(pending.id, None) is not None:
                self.link.cancel(pending.id)

    def usable(self, policy: PolicySpec) -> PolicySpec:
        """What a strategy can count on, when the first `lead` actions of a chunk are already spent."""
        if not (lead := self._lead):
            return policy
        if lead >= policy.chunk_rows:
            raise ConfigError(
                f"motion.action_latency_ms is {lead} ticks, and a chunk has only {policy.chunk_rows} actions."
            )
        room = None if policy.max_delay is None else policy.max_delay - lead
        has_room = room is None or room > 0
        methods = tuple(method for method in policy.methods if method not in _KEEP_THEIR_OWN_TIME)
        return replace(
            policy,
            chunk_rows=policy.chunk_rows - lead,
            max_delay=room if has_room else None,
            methods=methods if has_room else (),
        )

    def _anchor(self, options: RequestOptions) -> Array:
        return self._history[-1].state if options.state is None else options.state

    def _warn_if_slow(self, reply: Reply) -> None:
        taken_s, self._warm_up_s = min(self._warm_up_s, reply.round_trip_s), 0.0
        if taken_s * self._clock.rate_hz >= 1:
            log.warning(
                f"A reply takes about {1000 * taken_s:.0f} ms, and this run treats replies as instant. "
                f"An arm would do worse. Count the wait with {argument('latency_ms', MEASURED)}."
            )

    def _await_reply(self, request: Request) -> Reply:
        """Repeats a lost request, so that a hiccup cannot change a result. The link ends this by a fault."""
        while True:
            reply = self.link.receive(_WAIT_SLICE_S)
            if reply is None:
                continue
            if reply.chunk is not None:
                return reply
            self.link.send(request)
