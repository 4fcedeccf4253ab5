"""The interface of a strategy. Strategies are pure: no sockets, threads or sleeps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from robot.control.latency import DelayForecast
from robot.control.timeline import Chunk, Timeline
from robot.spec import PolicySpec, RobotSpec


@dataclass(slots=True)
class Progress:
    """Where the episode's plan stands. The planner keeps it up to date for the strategy."""

    robot: RobotSpec
    policy: PolicySpec
    timeline: Timeline
    delay: DelayForecast
    horizon: int
    tick: int = 0
    asked: int = 0
    """The tick of the last request."""
    played: int = 0
    """Rows played since the last chunk landed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What a strategy wants from the policy. The default is a plain chunk from this tick's observation."""


class Strategy(ABC):
    name: str

    @abstractmethod
    def ask(self, progress: Progress) -> Order | None:
        """The request to make at this tick, if any. Called only while none is in flight."""

    def merge(self, chunk: Chunk, progress: Progress) -> None:
        """Put a chunk that has landed on the timeline."""
        progress.timeline.splice(chunk, progress.tick)
