"""The bookkeeping that every strategy shares: one request in flight, epochs, and aligning rows to ticks."""

from dataclasses import dataclass

from robot.control.latency import DelayForecast
from robot.control.strategies import Order, Progress, Strategy
from robot.control.timeline import Chunk, Row, Timeline
from robot.spec import Array, PolicySpec, RobotSpec


@dataclass(frozen=True, slots=True)
class Ticket:
    """One request, as the planner knows it."""

    order: Order
    tick: int
    number: int


class Planner:
    """Plans one episode. A cut starts a new epoch: only a ticket issued since then is honoured."""

    def __init__(
        self, strategy: Strategy, robot: RobotSpec, policy: PolicySpec, horizon: int, expected_delay: int
    ) -> None:
        self.timeline = Timeline()
        self.calls = 0
        self._strategy = strategy
        self._progress = Progress(robot, policy, self.timeline, DelayForecast(expected_delay), horizon)
        self._in_flight: Ticket | None = None
        self._stalls_in_flight = 0
        self._cuts_since_chunk = 0

    def begin_tick(self, tick: int) -> None:
        self._progress.tick = tick

    def ask(self) -> Ticket | None:
        progress = self._progress
        if self._in_flight is not None or (order := self._strategy.ask(progress)) is None:
            return None
        self._in_flight = Ticket(order, progress.tick, self.calls)
        self._stalls_in_flight = 0
        self.calls += 1
        progress.asked = progress.tick
        return self._in_flight

    def deliver(self, ticket: Ticket, rows: Array | None) -> None:
        """Take the answer to `ticket`; None means that it was lost."""
        if ticket is not self._in_flight:
            return
        self._in_flight = None
        if rows is None:
            return
        progress = self._progress
        progress.delay.record(progress.tick - ticket.tick)
        # Skip only as many rows as were really played: an arm that stood still has not moved along the plan.
        start = ticket.tick + self._stalls_in_flight
        self._strategy.merge(Chunk(rows, start, ticket.number, ticket.tick), progress)
        progress.played = self._cuts_since_chunk = 0

    def next_row(self) -> Row | None:
        """The row for this tick, or None for a stall."""
        row = self.timeline.pop(self._progress.tick)
        if row is None:
            self._stalls_in_flight += 1
        else:
            self._progress.played += 1
        return row

    @property
    def is_starved(self) -> bool:
        """Whether cuts keep voiding requests before any lands, so that one more must be let through."""
        return self._cuts_since_chunk >= 2

    def cut(self) -> None:
        """Drop the plan and void the request in flight."""
        self._cuts_since_chunk += 1
        self.timeline.clear()
        self._in_flight = None
