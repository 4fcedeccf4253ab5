"""The chunk scheduler: when to ask the policy, and which action is due at each tick. It does no I/O."""

from dataclasses import dataclass

from policyloop.robot.control.monitors import Finding, Verdict
from policyloop.robot.control.strategies import RequestOptions, SchedulerState, Strategy
from policyloop.robot.control.strategies.base import Chunk, ScheduledAction
from policyloop.robot.control.strategies.plain import cross_fade
from policyloop.robot.link import Reply
from policyloop.robot.spec import Array

_NO_REQUEST = -1


@dataclass(slots=True)
class InFlight:
    """A request that the policy is working on. `Inference` fills in the fields that have a default."""

    options: RequestOptions
    tick: int
    number: int
    """Which of the episode's requests it is, counted from 0."""
    stalls: int = 0
    """Ticks without an action since it was sent."""
    id: int = -1
    anchor: Array | None = None
    """The state that relative actions are offsets from."""
    skipped: int = 0
    """How many of the chunk's first actions were already on their way to the arm."""
    lands: float = 0.0
    """The injected latency ends at this tick, or at this fraction of the way to the next."""
    capture_s: float = 0.0
    encode_s: float = 0.0
    reply: Reply | None = None


class Scheduler:
    """Schedules one episode, with as many requests in flight as the strategy allows.

    A reply that is more than `outage_ticks` overdue is not executed, since its scene may be gone.
    """

    def __init__(self, strategy: Strategy, state: SchedulerState, outage_ticks: float) -> None:
        self.state, self.timeline = state, state.timeline
        self.in_flight: list[InFlight] = []
        """The oldest first."""
        self.is_eager = strategy.is_eager
        self.calls = self.late_replies = 0
        self.overdue_ticks = 0
        """Above 0 for one tick, when the policy answers after an outage this long."""
        self._strategy, self._outage_ticks = strategy, outage_ticks
        self._unanswered_ticks, self._last_was_outage = 0, False
        self._wants_reply = False  # Unlike `in_flight`, it lasts through a lost request.
        self._cuts_since_chunk = self._recovering_until = self._waiting_until = 0
        self._has_asked = self._has_stalled = False  # At this tick.
        strategy.restart()

    def begin_tick(self, tick: int, joints: Array) -> None:
        self.state.tick, self.state.state = tick, joints
        self.overdue_ticks, self._has_asked, self._has_stalled = 0, False, False

    def is_alarmed_by(self, finding: Finding) -> bool:
        """Whether a monitor's finding should cut the chunk."""
        # Alarms that voided two requests in a row must let the third through, or no chunk would ever land.
        starved = finding.verdict is Verdict.REPLAN and self._cuts_since_chunk >= 2
        return not (finding.verdict is Verdict.CONTINUE or starved or self._is_recovering)

    def cut(self) -> list[InFlight]:
        """Drop the scheduled actions. Returns the requests in flight, whose replies are now ignored."""
        voided, self.in_flight = self.in_flight, []
        self.timeline.clear()
        self._strategy.restart()
        self._wants_reply, self.overdue_ticks = False, 0
        self._recovering_until = self._waiting_until = 0
        self._cuts_since_chunk += 1
        return voided

    def recover(self, motion: Array) -> None:
        """Execute a recovery motion, and ask for nothing until it is over."""
        tick = self.state.tick
        self.timeline.splice(Chunk(motion, tick, _NO_REQUEST, tick), tick)
        self._recovering_until = tick + len(motion)

    def wait(self, ticks: int) -> None:
        """After a cut, ask for nothing for this long."""
        self._waiting_until = self.state.tick + ticks

    def next_request(self, has_landed: bool = False) -> InFlight | None:
        """The request to send now, if any. A trace has room for one a tick.

        `has_landed` says that a reply has come since the tick began, and waits for the next to be delivered.
        """
        is_waiting = self._is_recovering or self.state.tick < self._waiting_until
        is_full = len(self.in_flight) - has_landed >= self._strategy.max_in_flight
        if is_full or self._has_asked or self.overdue_ticks or is_waiting:
            return None
        if (options := self._strategy.ask(self.state)) is None:
            return None
        self.in_flight.append(InFlight(options, self.state.tick, self.calls, int(self._has_stalled)))
        self._wants_reply = self._has_asked = True
        self.calls += 1
        self.state.asked = self.state.tick
        return self.in_flight[-1]

    def deliver(self, request: InFlight, actions: Array | None) -> list[InFlight]:
        """Take the answer to `request`; None means that it was lost. Returns those that it outdates."""
        others = [each for each in self.in_flight if each is not request]
        if len(others) == len(self.in_flight):
            return []  # It was voided, or has been answered before.
        delay = self.state.tick - request.tick
        if actions is None:
            self.in_flight = others
            self._strategy.restart()
            return []
        if self._ends_outage(delay):
            self.in_flight = []
            self._strategy.restart()
            return others
        self.in_flight = [each for each in others if each.number > request.number]
        self._wants_reply = bool(self.in_flight)
        self._merge(request, actions, delay)
        return [each for each in others if each.number < request.number]

    def _merge(self, request: InFlight, actions: Array, delay: int) -> None:
        state, options = self.state, request.options
        # Skip only as many actions as were executed: an arm that stood still has not moved along the chunk.
        start = request.tick + options.lead + request.stalls
        extras = {} if request.reply is None else request.reply.extras
        chunk = Chunk(actions, start, request.number, request.tick - options.image_age, extras)
        if options.delay and delay - request.stalls > options.delay:
            # More of the old chunk was executed than the policy was told of, so the two no longer join.
            self.late_replies += 1
            chunk = cross_fade(chunk, state)
        self._strategy.merge(chunk, state)
        state.played = self._cuts_since_chunk = 0

    def next_action(self) -> ScheduledAction | None:
        """The action for this tick, or None for a stall."""
        self._unanswered_ticks += self._wants_reply
        action = self.timeline.pop(self.state.tick)
        self._has_stalled = action is None
        self.state.played += not self._has_stalled
        for request in self.in_flight:
            request.stalls += self._has_stalled
        return action

    @property
    def _is_recovering(self) -> bool:
        return self.state.tick < self._recovering_until

    def _ends_outage(self, delay: int) -> bool:
        forecast = self.state.delay
        overdue = max(delay, self._unanswered_ticks) - forecast.worst
        is_outage = overdue > self._outage_ticks + 1e-9
        self.overdue_ticks, self._unanswered_ticks, self._wants_reply = overdue * is_outage, 0, False
        # Taken for latency, one outage would excuse the next. Two in a row do mean a slower policy.
        if not is_outage or self._last_was_outage:
            forecast.record(delay)
        self._last_was_outage = is_outage
        return is_outage
