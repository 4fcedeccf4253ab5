"""The interface of a monitor. Monitors are pure: no sockets, threads or sleeps."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

from robot.backend import Observation
from robot.spec import Array, RobotSpec


class Verdict(IntEnum):
    """In order of severity."""

    CONTINUE = 0
    REPLAN = 1


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict = Verdict.CONTINUE
    score: float = math.nan


@dataclass(frozen=True, slots=True)
class Scene:
    """What a monitor is shown at one tick."""

    tick: int
    observation: Observation
    executed: Array
    """The action sent at the previous tick; at tick 0, the one that stands still."""


class Monitor(ABC):
    def attach(self, robot: RobotSpec) -> None:  # noqa: B027 - optional hook
        """Called once, before any motion. Raise `ConfigError` if the robot does not fit."""

    def reset(self) -> None:  # noqa: B027 - optional hook
        """Called before each episode."""

    @abstractmethod
    def check(self, scene: Scene) -> Finding:
        """Called once a tick, before an action is chosen."""
