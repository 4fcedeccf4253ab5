"""The bookkeeping that every strategy shares: one request in flight, epochs, and aligning rows to ticks."""

from dataclasses import dataclass

from robot.control.monitors import Finding, Guidance, Verdict
from robot.control.strategies import Order, Progress, Strategy
from robot.control.strategies.fade import cross_fade
from robot.control.timeline import Chunk, Row
from robot.spec import Array

_UNPLANNED = -1
_OUTAGE_S = 1.0


@dataclass(frozen=True, slots=True)
class Ticket:
    """One request, as the planner knows it."""

    order: Order
    tick: int
    number: int
    guidance: Guidance | None


class Planner:
    """Plans one episode. A cut starts a new epoch: only a ticket issued since then is honoured."""

    def __init__(self, strategy: Strategy, progress: Progress) -> None:
        self.timeline = progress.timeline
        self.calls = self.late_replies = 0
        self.outage_s = 0.0
        """Above 0 for one tick, when the policy answers after an outage this long."""
        self._unanswered_ticks, self._last_was_outage = 0, False
        self._wants_reply = False
        """As against a request being in flight, this lasts through a lost one."""
        self._strategy = strategy
        self._progress = progress
        self._horizon = progress.horizon
        self._in_flight: Ticket | None = None
        self._stalls_in_flight = 0
        self._cuts_since_chunk = 0
        self._guidance: Guidance | None = None
        self._cautious_until = self._recovering_until = 0
        strategy.restart()

    def begin_tick(self, tick: int, state: Array) -> None:
        self._progress.tick, self._progress.state = tick, state
        self.outage_s = 0.0
        if tick >= self._cautious_until:
            self._progress.horizon = self._horizon

    def heed(self, finding: Finding) -> bool:
        """Act on a monitor's finding. Returns whether that started a new epoch."""
        progress = self._progress
        # Alarms that voided two requests in a row must let the third through, or no plan would ever land.
        starved = finding.verdict is Verdict.REPLAN and self._cuts_since_chunk >= 2
        if finding.verdict is Verdict.CONTINUE or starved or progress.tick < self._recovering_until:
            return False
        self.cut()
        self._guidance = finding.guidance
        if finding.caution is not None:
            progress.horizon = min(self._horizon, finding.caution.horizon)
            self._cautious_until = progress.tick + finding.caution.ticks
        if finding.verdict is Verdict.RECOVER and finding.motion is not None:
            self.timeline.splice(
                Chunk(finding.motion, progress.tick, _UNPLANNED, progress.tick), progress.tick
            )
            self._recovering_until = progress.tick + len(finding.motion)
        return True

    def cut(self) -> None:
        """Drop the plan and void the request in flight."""
        self.timeline.clear()
        self._strategy.restart()
        self._in_flight = self._guidance = None
        self._wants_reply, self.outage_s = False, 0.0
        self._recovering_until = 0
        self._cuts_since_chunk += 1

    def ask(self) -> Ticket | None:
        progress = self._progress
        if self._in_flight is not None or self.outage_s or progress.tick < self._recovering_until:
            return None
        if (order := self._strategy.ask(progress)) is None:
            return None
        self._in_flight, self._guidance = Ticket(order, progress.tick, self.calls, self._guidance), None
        self._stalls_in_flight = 0
        self._wants_reply = True
        self.calls += 1
        progress.asked = progress.tick
        return self._in_flight

    def deliver(self, ticket: Ticket, rows: Array | None) -> None:
        """Take the answer to `ticket`; None means that it was lost."""
        if ticket is not self._in_flight:
            return
        self._in_flight = None
        progress, order = self._progress, ticket.order
        delay = progress.tick - ticket.tick
        if rows is None or self._ends_outage(delay):
            self._strategy.restart()
            return
        # Skip only as many rows as were really played: an arm that stood still has not moved along the plan.
        start = ticket.tick + order.lead + self._stalls_in_flight
        chunk = Chunk(rows, start, ticket.number, ticket.tick - order.image_age)
        if order.delay and delay - self._stalls_in_flight > order.delay:
            # More of the old plan has played than the policy was told of, so the two no longer join.
            self.late_replies += 1
            chunk = cross_fade(chunk, progress)
        self._strategy.merge(chunk, progress)
        progress.played = self._cuts_since_chunk = 0

    def _ends_outage(self, delay: int) -> bool:
        """Note a reply. One that is over a second overdue is not played, since its scene may be gone."""
        progress, waited = self._progress, max(delay, self._unanswered_ticks)
        overdue_s = (waited - progress.delay.worst) * progress.robot.period_s
        self.outage_s = overdue_s if overdue_s > _OUTAGE_S else 0.0
        self._unanswered_ticks, self._wants_reply = 0, False
        # Taken for latency, one outage would excuse the next. Two in a row do mean a slower policy.
        if not self.outage_s or self._last_was_outage:
            progress.delay.record(delay)
        self._last_was_outage = self.outage_s > 0
        return self.outage_s > 0

    def next_row(self) -> Row | None:
        """The row for this tick, or None for a stall."""
        self._unanswered_ticks += self._wants_reply
        row = self.timeline.pop(self._progress.tick)
        if row is None:
            self._stalls_in_flight += 1
        else:
            self._progress.played += 1
        return row
