"""The interface between the control loop and an arm, simulated or physical."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Self

from policyloop.robot.spec import Array, Image, RobotSpec

SEED_IGNORED: Mapping[str, str] = MappingProxyType({"seed": "ignored"})
"""Among the `details` of a simulator that gives different scenes for one seed."""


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
    image_ns: Mapping[str, int] = field(default_factory=dict)
    """When each image was captured, for cameras that run on their own time."""
    state_ns: int | None = None
    """When `state` was read, where that can be later than `capture_ns`."""
    newest_state: Array | None = None
    """The joints as last read, where `state` is held back to match a slow camera. A stop uses these."""
    sensors: Mapping[str, Array] = field(default_factory=dict)
    """By the names in `RobotSpec.sensors`. Like images, a simulator may work them out when first read."""
    reward: float | None = None
    """What the last action earned, where the backend has rewards."""
    terminated: bool = False
    """The task has reached an end state. It ends the episode, as a failure unless `success` is True."""
    truncated: bool = False
    """The episode was cut off, as by the environment's own time limit, with the task undecided."""
    instruction: str | None = None
    """The task in words at this tick, where the backend changes it within an episode."""


class Backend(ABC):
    """An arm with its cameras. Constructing one must not move anything, nor change its torque.

    The loop calls `engage`, then `reset` before each episode, and `observe` and `act` once a tick, all from
    one thread. A physical backend must also `observe` before `engage`: that is how a set-up is checked
    without motion. One that takes velocities must stop by itself when commands cease, since a frozen program
    cannot brake it. One that takes deltas must not store up those that a blocked joint did not follow.
    Failures are raised as `BackendFault`. `BackendContract` tests one.
    """

    spec: RobotSpec
    simulated: bool = False
    """True if time passes only in `act`, one period a call. The virtual clock needs this."""
    unattended: bool = False
    """True if a physical backend resets its own scene and judges the outcome, without an operator."""
    instruction: str = ""
    """The task in words, where the backend knows it."""
    max_ticks: int | None = None
    """The task's time limit, where it has one."""
    start_pose: Mapping[str, float] = MappingProxyType({})
    """Where the loop slowly takes these joints before each episode."""
    starts_as_trained: bool = False
    """True if joints that `start_pose` leaves out go to where the policy's training episodes began."""
    raised_pose: Mapping[str, float] = MappingProxyType({})
    """A waypoint on the way to `park_pose`, clear of the table. By default it is the start pose."""
    park_pose: Mapping[str, float] = MappingProxyType({})
    """Where the arm can rest without torque."""
    details: Mapping[str, str] = MappingProxyType({})
    """What identifies this set-up, such as the calibration. It is shown by `check` and stored with a run."""

    def require_ready(self) -> None:  # noqa: B027 - optional hook
        """Raise `ConfigError` for whatever would make `engage` refuse. It changes nothing."""

    def engage(self) -> None:  # noqa: B027 - optional hook
        """Power the motors so that they hold the present pose. Calling it again does nothing."""

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Get ready for an episode. A simulator draws its scene from `seed`. A physical arm stays still."""

    @abstractmethod
    def observe(self) -> Observation:
        """The newest readings, without waiting for fresh ones."""

    @abstractmethod
    def act(self, action: Array) -> None:
        """Command one action, in the order and units of `RobotSpec.action`."""

    def send_waypoint(self, action: Array, due_ns: int) -> None:
        """As `act`, for a physical arm that can time its motion: be there at `time.monotonic_ns()` `due_ns`.

        The loop calls this on every physical arm. One that overrides it must come to rest by itself, no
        further than its last waypoint, if no other follows.
        """
        self.act(action)

    def counts(self) -> Mapping[str, int]:
        """Running totals of recovered errors, such as retried reads."""
        return {}

    def release(self) -> None:  # noqa: B027 - optional hook
        """Turn the motors off. A raised arm falls, so the loop calls this only at `park_pose`."""

    def close(self) -> None:  # noqa: B027 - optional hook
        """Let go of the devices, with the arm still holding its pose. Calling it again does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
