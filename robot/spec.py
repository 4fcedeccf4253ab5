"""What a robot offers and what a policy needs. Both are compared by name before anything moves."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from policyloop.robot.errors import ConfigError

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""RGB, height x width x 3."""

OPENING = "opening"
"""A gripper's unit: 0 is closed and 1 is fully open."""


class ActionKind(StrEnum):
    """What the numbers in an action mean. A gripper channel is an absolute opening in every kind."""

    JOINT_POSITION = "joint_position"
    JOINT_DELTA = "joint_delta"
    """Change of position over one tick."""
    JOINT_VELOCITY = "joint_velocity"
    """The channel's unit per second."""
    EE_POSE = "ee_pose"
    EE_DELTA = "ee_delta"

    @property
    def is_incremental(self) -> bool:
        """Whether standing still means sending zero, not repeating the last action."""
        return self not in (ActionKind.JOINT_POSITION, ActionKind.EE_POSE)


class Channel(Struct, frozen=True):
    """One number of a state or an action. Limits are in `unit`, per second and per second squared.

    Backends use the units "rad", "m" and "opening". A policy may also use "deg", "mm" and "percent"
    (a gripper's opening from 0 to 100). A limit of None is not enforced.
    """

    name: str
    unit: str = "rad"
    low: float | None = None
    high: float | None = None
    max_speed: float | None = None
    max_acceleration: float | None = None
    group: str = ""
    """For policies that take their joints in named groups."""
    sweep: tuple[float, float] | None = None
    """A calibrated servo's positions at the first and the last tick of its sweep."""

    def __post_init__(self) -> None:
        for key in ("max_speed", "max_acceleration"):
            if (limit := getattr(self, key)) is not None:
                require_positive(f"{key} of '{self.name}'", limit)
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        if not all(map(math.isfinite, bounds)) or (len(bounds) == 2 and bounds[0] >= bounds[1]):
            raise ConfigError(
                f"The range of '{self.name}' must be finite with low < high, not {self.low} to {self.high}."
            )

    @property
    def is_gripper(self) -> bool:
        return self.unit in (OPENING, "percent")


class Camera(Struct, frozen=True):
    """A camera's name and its image size in pixels."""

    name: str
    height: int
    width: int
    padded: bool = False
    """For a policy: whether images keep their shape when resized, with black around them."""

    def __post_init__(self) -> None:
        require_positive(f"height of camera '{self.name}'", self.height)
        require_positive(f"width of camera '{self.name}'", self.width)


class _Interface(Struct, frozen=True, kw_only=True):
    name: str
    rate_hz: float
    state: tuple[Channel, ...]
    action: tuple[Channel, ...]
    action_kind: ActionKind = ActionKind.JOINT_POSITION
    cameras: tuple[Camera, ...] = ()

    def __post_init__(self) -> None:
        require_positive(f"rate_hz of '{self.name}'", self.rate_hz)
        if not self.action:
            raise ConfigError(f"'{self.name}' declares no action channels.")
        for key in ("state", "action", "cameras"):
            repeated = [name for name, count in Counter(names(getattr(self, key))).items() if count > 1]
            if repeated:
                raise ConfigError(f"'{self.name}' names {', '.join(repeated)} more than once in its {key}.")

    @property
    def period_s(self) -> float:
        return 1.0 / self.rate_hz

    @property
    def arm_mask(self) -> Array:
        """Which action channels are not grippers."""
        return np.array([not channel.is_gripper for channel in self.action])


class RobotSpec(_Interface, frozen=True, kw_only=True):
    """What a backend measures and accepts. Several arms are one robot, with prefixed channel names."""

    command: tuple[Channel, ...] = ()
    """What the backend itself takes, where an action space stands between it and `action`."""


class PolicySpec(_Interface, frozen=True, kw_only=True):
    """What a policy reads and returns. It may read a subset of a robot's state and cameras, in any order."""

    chunk_rows: int
    """The most actions that one chunk holds."""
    rows_vary: bool = False
    """Whether `chunk_rows` is only a bound, so that warm-up must reveal the usual length."""
    history: tuple[int, ...] = (0,)
    """Ticks of the observations it wants, relative to the newest: increasing, and ending with 0."""
    relative: tuple[str, ...] = ()
    """Action channels given as offsets from the state channel of the same name in `Request.state`."""
    methods: tuple[str, ...] = ()
    """Values of `Request.method` that it implements besides "plain"; "guided" if it takes `Guidance`."""
    max_delay: int | None = None
    """The longest delay, in ticks, that those methods were trained for."""
    max_image_age: int | None = None
    """The oldest images, in ticks, that "stream" was trained for."""
    privileged: bool = False
    """Whether it reads a simulator's true state, as a scripted expert does."""
    fingerprint: str = ""
    """Identifies the weights, so that a server restarted with others is noticed."""
    start_state: tuple[float, ...] = ()
    """Where its training episodes typically began, in the order and units of `state`. Empty if unknown."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(f"chunk_rows of '{self.name}'", self.chunk_rows)
        if list(self.history) != sorted(set(self.history)) or tuple(self.history[-1:]) != (0,):
            raise ConfigError(
                f"history must increase and end with 0, such as [-4, 0], not {list(self.history)}."
            )
        known = len(self.start_state) == len(self.state) and all(map(math.isfinite, self.start_state))
        if self.start_state and not known:
            raise ConfigError(
                f"start_state must be {len(self.state)} finite numbers, not {list(self.start_state)}."
            )
        stray = set(self.relative) - (set(names(self.action)) & set(names(self.state)))
        if stray:
            raise ConfigError(
                f"Relative channels must be in both the state and the action; {sorted(stray)} are not."
            )

    @classmethod
    def for_robot(cls, robot: RobotSpec, *, name: str, chunk_rows: int, **changes: Any) -> "PolicySpec":
        """The spec of a policy that reads and drives all of `robot`, except as `changes` say."""
        shared = {key: getattr(robot, key) for key in _Interface.__struct_fields__}
        return cls(**{**shared, "name": name, "chunk_rows": chunk_rows, **changes})


def names(items: Iterable[Channel | Camera]) -> list[str]:
    return [item.name for item in items]


def require_positive(what: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"{what} must be a positive number, not {value!r}.")
