"""The interface of a monitor. Monitors are pure: no sockets, threads or sleeps."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

from policyloop.robot.backend import Observation
from policyloop.robot.spec import Array, RobotSpec


class Verdict(IntEnum):
    """In order of severity."""

    CONTINUE = 0
    REPLAN = 1
    """Cut the chunk, void the request in flight, and ask again."""
    RECOVER = 2
    """Cut likewise, execute `Finding.motion`, and then hand back to the policy."""
    STOP = 3
    """Hold the arm and end the episode."""


@dataclass(frozen=True, slots=True)
class Caution:
    """For `ticks` after an alarm, infer at least every `horizon` actions."""

    horizon: int
    ticks: int


@dataclass(frozen=True, slots=True)
class Guidance:
    """Steers the next chunk's first action towards undoing a deviation (OGG, arXiv 2607.01804).

    The predictor stays with the monitor. The policy gets it as an affine map, through sample points.
    """

    actions: Array
    """(A + 1, A) robot actions that span the action space."""
    changes: Array
    """(A + 1, feature): the change of features that each would bring."""
    wanted: Array
    """(feature,): the direction of change to aim for."""
    rate: float


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict = Verdict.CONTINUE
    score: float = math.nan
    cause: str = ""
    motion: Array | None = None
    """For `RECOVER`: robot actions, one a tick. They pass the safety stage like any others."""
    caution: Caution | None = None
    guidance: Guidance | None = None
    threshold: float = math.nan
    """What the score was held against, for plots."""


@dataclass(frozen=True, slots=True)
class Scene:
    """What a monitor is shown at one tick."""

    tick: int
    observation: Observation
    executed: Array
    """The action sent at the previous tick; at tick 0, the one that stands still."""
    upcoming: Array
    """(tick, channel): the actions that are scheduled from this tick on. There may be none."""


class Monitor(ABC):
    guides: bool = False
    """Whether its findings carry `Guidance`, which the policy must then support."""
    cautions: bool = False
    """Whether its findings carry `Caution`, so that the horizon can otherwise be long."""

    def attach(self, robot: RobotSpec) -> None:  # noqa: B027 - optional hook
        """Called once, before any motion. Raise `ConfigError` if the robot does not fit."""

    def reset(self) -> None:  # noqa: B027 - optional hook
        """Called before each episode."""

    def resume(self) -> None:
        """Called after a pause, a takeover or stale observations. By default it forgets all that it saw."""
        self.reset()

    @abstractmethod
    def check(self, scene: Scene) -> Finding:
        """Called before each tick's action is chosen, unless the observation is stale.

        During a recovery motion, only `STOP` is acted on.
        """
