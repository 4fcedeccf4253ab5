"""The interface between the control loop and an arm, simulated or physical."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from robot.spec import Array, Image, RobotSpec


@dataclass(frozen=True, slots=True)
class Observation:
    """What the robot sensed at one tick. Its arrays never change afterwards."""

    state: Array
    """In the order and units of `RobotSpec.state`."""
    images: Mapping[str, Image]
    """By camera name. A simulator may render an image when it is first read, on the loop's thread."""
    capture_ns: int
    """`time.monotonic_ns()` when the oldest of these readings was taken."""
    success: bool | None = None
    """True or False once the task is decided, which ends the episode."""
    disturbed: bool = False
    """Whether a simulated disturbance acted since the previous observation."""
    privileged: Mapping[str, Array] = field(default_factory=dict)
    """A simulator's true state. It is sent only to policies that declare it, and never recorded."""


class Backend(ABC):
    """An arm with its cameras. Constructing one must not move anything.

    The loop calls `reset`, then `observe` and `act` once a tick, all from one thread. A physical
    backend must also `observe` before its first `reset`: that is how a set-up is checked without motion.
    Failures are raised as `BackendFault`. `robot.testing.BackendContract` tests an implementation.
    """

    spec: RobotSpec
    simulated: bool = False
    """True if time passes only in `act`, one period a call. The virtual clock needs this."""
    instruction: str = ""
    """The task in words, where the backend knows it."""
    max_ticks: int | None = None
    """The task's time limit, where it has one."""

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Get ready for an episode. A simulator draws its whole scene from `seed`."""

    @abstractmethod
    def observe(self) -> Observation:
        """The newest readings, without waiting for fresh ones."""

    @abstractmethod
    def act(self, action: Array) -> None:
        """Command one action, in the order and units of `RobotSpec.action`."""

    def close(self) -> None:  # noqa: B027 - optional hook
        """Leave the arm safe and release its devices. Calling it again does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
