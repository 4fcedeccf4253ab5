"""The interface of a strategy, and the timeline that it fills. Strategies do no I/O."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from policyloop.robot.control.latency import DelayForecast
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.policy import Option
from policyloop.robot.spec import Array, PolicySpec, RobotSpec


@dataclass(frozen=True, slots=True)
class Chunk:
    """A policy's answer, as absolute robot actions."""

    rows: Array
    start: int
    """The tick that action 0 is meant for."""
    number: int
    """Which of the episode's requests it answers; -1 for a recovery motion."""
    observed: int
    """The tick of the observation behind it."""
    extras: Mapping[str, Option] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.rows)


@dataclass(frozen=True, slots=True)
class ScheduledAction:
    """One scheduled action and where it came from."""

    action: Array
    chunk: Chunk
    index: int


class Timeline:
    def __init__(self, width: int) -> None:
        self._width = width
        self._rows: dict[int, ScheduledAction] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def upcoming(self) -> Array:
        """The scheduled actions, next first."""
        return np.array([row.action for row in self._rows.values()]).reshape(-1, self._width)

    def splice(self, chunk: Chunk, now: int) -> None:
        """Let `chunk` take over from its start. Actions meant for ticks before `now` are dropped."""
        first = max(now, chunk.start)
        if first >= chunk.end:
            return
        self._rows = {tick: row for tick, row in self._rows.items() if tick < first}
        for tick in range(first, chunk.end):
            self._rows[tick] = ScheduledAction(chunk.rows[tick - chunk.start], chunk, tick - chunk.start)

    def pop(self, tick: int) -> ScheduledAction | None:
        return self._rows.pop(tick, None)

    def clear(self) -> None:
        self._rows.clear()


PLAIN = "plain"


@dataclass(frozen=True, slots=True)
class StrategyContext:
    """What is known before the first episode."""

    policy: PolicySpec
    delay: int
    """Ticks that a reply is expected to take."""
    horizon: int | None
    """The user's, if given."""
    corrected: bool = False
    """Whether a corrector will adjust the actions as they are executed."""
    event_triggered: bool = False
    """Whether a monitor will shorten the horizon for a spell after an alarm."""


@dataclass(slots=True)
class SchedulerState:
    """What the scheduler knows at this tick. It keeps this up to date for the strategy."""

    robot: RobotSpec
    policy: PolicySpec
    timeline: Timeline
    delay: DelayForecast
    horizon: int
    state: Array
    """As measured at this tick."""
    tick: int = 0
    asked: int = 0
    """The tick of the last request."""
    played: int = 0
    """Actions executed since the last chunk landed."""

    @property
    def is_due(self) -> bool:
        """Whether a request made any later would land after the horizon, or after the last action."""
        spare = 1 if self.delay.worst else 0  # Replies near a tick's boundary land on either side of it.
        return (
            self.played + self.delay.likely >= self.horizon or len(self.timeline) <= self.delay.worst + spare
        )

    def within_reach(self, rows: int) -> int:
        """`rows`, or as many as are scheduled and as the policy was trained to follow on from."""
        return min(rows, len(self.timeline), self.policy.max_delay or rows)


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestOptions:
    """What a strategy wants from the policy, in the robot's terms. `Request` explains the shared fields."""

    method: str = PLAIN
    committed: Array | None = None
    delay: int = 0
    options: Mapping[str, Option] = field(default_factory=dict)
    lead: int = 0
    """Ticks from now to the one that action 0 is meant for."""
    state: Array | None = None
    """The joints expected then, if not those measured now."""
    image_age: int = 0
    """How many ticks back the newest frame is taken from."""
    with_images: bool = True


class Strategy(ABC):
    name: str
    method: str = PLAIN
    """What the policy must implement."""
    plays_while_waiting: bool = True
    max_in_flight: int = 1
    """How many requests may be in flight at once."""
    is_eager: bool = False
    """Whether `ask` is also called between two ticks, as soon as a reply has come."""
    lookback: int = 0
    """The largest `RequestOptions.image_age` that it will ask for."""

    def prepare(self, outlook: StrategyContext) -> tuple["Strategy", int]:
        """The strategy to use and its horizon. Raises `ConfigError` if the policy cannot serve it."""
        policy = outlook.policy
        if not self.fits(outlook):
            cause = (
                f"was trained for delays of up to {policy.max_delay} ticks, and a reply takes {outlook.delay}"
                if self.method in policy.methods
                else "does not support it"
            )
            others = [name for name, kind in built_in_strategies().items() if kind.fits(outlook)]
            raise ConfigError(
                f"{argument('strategy', self.name)} is not possible: the policy '{policy.name}' {cause}. "
                f"Valid choices: {', '.join(sorted(others))}."
            )
        return self, outlook.horizon or self.default_horizon(policy)

    def doubts(self, outlook: StrategyContext) -> Iterator[str]:
        """Warnings about a set-up that will run, but not as the user may expect."""
        delay, rows = outlook.delay, outlook.policy.chunk_rows
        if 2 * delay > rows:
            scale = math.floor(100 * (rows // 2) / delay) / 100
            slower = f"multiply motion.speed_scale by {scale:g} on the wall clock, " if scale else ""
            yield (
                f"A reply takes {delay} ticks, more than half of the {rows}-action chunk, so the arm "
                f"will stall under any strategy. Lower the latency, {slower}or use a longer chunk."
            )
        if self.plays_while_waiting and (outlook.horizon or delay) < delay:
            yield f"A reply takes {delay} ticks, so the horizon will be {delay} and not {outlook.horizon}."
        if outlook.corrected and self.method != PLAIN:
            yield f"The strategy {self.name} builds on actions that the corrector then changes. Prefer async."

    @classmethod
    def fits(cls, outlook: StrategyContext) -> bool:
        longest = outlook.policy.max_delay
        trained = longest is None or outlook.delay <= longest
        return cls.method == PLAIN or (cls.method in outlook.policy.methods and trained)

    def default_horizon(self, policy: PolicySpec) -> int:
        """A quarter of a second keeps a chunk fresh; half a chunk leaves actions to execute meanwhile."""
        return max(1, min(policy.chunk_rows // 2, round(policy.rate_hz / 4)))

    def restart(self) -> None:  # noqa: B027 - optional hook
        """Forget earlier chunks. Called when an episode starts, after a cut and after a lost request."""

    @abstractmethod
    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        """The request to make at this tick, if any. Called only while there is room for one in flight."""

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        """Put a chunk that has landed on the timeline."""
        progress.timeline.splice(chunk, progress.tick)


def built_in_strategies() -> dict[str, type[Strategy]]:
    return {kind.name: kind for kind in Strategy.__subclasses__() if kind.__module__.startswith(__package__)}
