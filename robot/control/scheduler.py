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
    """The request that the policy is working on. `Inference` fills in the fields that have a default."""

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
    due_tick: int = 0
    capture_s: float = 0.0
    encode_s: float = 0.0
    reply: Reply | None = None


class Scheduler:
    """Schedules one episode, with at most one request in flight.

    A reply that is more than `outage_ticks` overdue is not executed, since its scene may be gone.
    """

    def __init__(self, strategy: Strategy, state: SchedulerState, outage_ticks: float) -> None:
        self.state, self.timeline = state, state.timeline
        self.in_flight: InFlight | None = None
        self.calls = self.late_replies = 0
        self.overdue_ticks = 0
        """Above 0 for one tick, when the policy answers after an outage this long."""
        self._strategy, self._outage_ticks = strategy, outage_ticks
        self._unanswered_ticks, self._last_was_outage = 0, False
        self._wants_reply = False  # Unlike `in_flight`, it lasts through a lost request.
        self._cuts_since_chunk = self._recovering_until = self._waiting_until = 0
        strategy.restart()

    def begin_tick(self, tick: int, joints: Array) -> None:
        self.state.tick, self.state.state = tick, joints
        self.overdue_ticks = 0

    def is_alarmed_by(self, finding: Finding) -> bool:
        """Whether a monitor's finding should cut the chunk."""
        # Alarms that voided two requests in a row must let the third through, or no chunk would ever land.
        starved = finding.verdict is Verdict.REPLAN and self._cuts_since_chunk >= 2
        return not (finding.verdict is Verdict.CONTINUE or starved or self._is_recovering)

    def cut(self) -> InFlight | None:
        """Drop the scheduled actions. Returns the request that was in flight, whose reply is now ignored."""
        voided, self.in_flight = self.in_flight, None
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

    def next_request(self) -> InFlight | None:
        """The request to send at this tick, if any."""
        is_waiting = self._is_recovering or self.state.tick < self._waiting_until
        if self.in_flight is not None or self.overdue_ticks or is_waiting:
            return None
        if (options := self._strategy.ask(self.state)) is None:
            return None
        self.in_flight, self._wants_reply = InFlight(options, self.state.tick, self.calls), True
        self.calls += 1
        self.state.asked = self.state.tick
        return self.in_flight

    def deliver(self, request: InFlight, actions: Array | None) -> None:
        """Take the answer to `request`; None means that it was lost."""
        if request is not self.in_flight:
            return
        self.in_flight = None
        state, options = self.state, request.options
        delay = state.tick - request.tick
        if actions is None or self._ends_outage(delay):
            self._strategy.restart()
            return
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
        if action is not None:
            self.state.played += 1
        elif self.in_flight is not None:
            self.in_flight.stalls += 1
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
