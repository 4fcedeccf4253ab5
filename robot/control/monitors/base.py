"""The interface of a monitor. Monitors are pure: no sockets, threads or sleeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from policyloop.robot.backend import Observation
from policyloop.robot.errors import Fault, StopReason
from policyloop.robot.spec import Array, RobotSpec


class MonitorFault(Fault):
    """A user's monitor raised an error, or returned something that cannot be acted on."""

    reason = StopReason.MONITOR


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
    surprise: Mapping[str, Array] | None = None
    """Where it was surprised: by camera name, a small 2-D array that covers the whole picture.

    1 is the alarm's threshold, and NaN marks a cell that the user masked.
    """
    calls_operator: bool = False
    """For `STOP`: pause and let the operator decide, or hand over to a scripted expert, if there is one."""
    sudden: bool = False
    """For `REPLAN`: the scene jumped since the last tick. A policy with a short history would take that for
    motion, so the arm holds until all of its history is from after the jump.
    """


@dataclass(frozen=True, slots=True)
class Scene:
    """What a monitor is shown at one tick."""

    tick: int
    observation: Observation
    executed: Array
    """The action sent at the previous tick; at tick 0, the one that stands still."""
    upcoming: Array
    """(tick, channel): the actions that are scheduled from this tick on. There may be none."""
    plan_age: int = 0
    """Ticks since the observation that `executed` was predicted from; 0 if there is none.

    In a recording, that is the previous frame's `trace.observation_age` plus 1. After a pause it is 0.
    """


class Monitor(ABC):
    guides: bool = False
    """Whether its findings carry `Guidance`, which the policy must then support."""
    cautions: bool = False
    """Whether its findings carry `Caution`, so that the horizon can otherwise be long."""
    recovers: bool = False
    """Whether it may say `RECOVER` without a motion. Outside a `Supervisor` it gets the default one."""
    notice: str = ""
    """A standing remark for the operator. The console shows it, and each episode's result keeps it."""

    def attach(self, robot: RobotSpec) -> None:  # noqa: B027 - optional hook
        """Called once, before any motion. Raise `ConfigError` if the robot does not fit."""

    def reset(self) -> None:  # noqa: B027 - optional hook
        """Called before each episode."""

    def resume(self) -> None:
        """Called after a pause, a takeover or stale observations. By default it forgets all that it saw."""
        self.reset()

    def end_episode(self, success: bool) -> None:  # noqa: B027 - optional hook
        """Called with the arm at rest, after an episode that ran to its end and was judged.

        It is not called after a takeover, a fault or a redo. The rollout loop calls it on a physical robot
        only, so that seeded episodes stay independent of each other.
        """

    @abstractmethod
    def check(self, scene: Scene) -> Finding:
        """Called before each tick's action is chosen, unless the observation is stale.

        During a recovery motion, only `STOP` is acted on.
        """
