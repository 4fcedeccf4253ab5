"""What a robot offers and what a policy needs. Both are compared by name before anything moves."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from policyloop.robot.errors import ConfigError, unknown_name

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""RGB, height x width x 3."""

OPENING = "opening"
"""A gripper's unit: 0 is closed and 1 is fully open."""
_SENSOR_DTYPES = ("bool", "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")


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


_JOINT_KINDS = (ActionKind.JOINT_POSITION, ActionKind.JOINT_DELTA, ActionKind.JOINT_VELOCITY)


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
    action_kind: ActionKind | None = None
    """For action channels whose kind is not the spec's, such as the velocities of a base under an arm."""

    def __post_init__(self) -> None:
        for key in ("max_speed", "max_acceleration"):
            if (limit := getattr(self, key)) is not None:
                require_positive(f"{key} of '{self.name}'", limit)
        if self.action_kind not in (None, *_JOINT_KINDS):
            raise ConfigError(f"The action_kind of '{self.name}' must be one of {', '.join(_JOINT_KINDS)}.")
        force_setattr(self, "action_kind", self.action_kind and ActionKind(self.action_kind))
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


class Sensor(Struct, frozen=True):
    """A reading that is neither joints nor a colour image: an array of this shape and dtype, in SI units.

    `kind` is "depth", "force", "torque", "tactile" or any other word. Depth is (height, width) in metres,
    with 0 where there is no reading. A depth sensor may share its name with the camera it is aligned to.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    unit: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "shape", tuple(self.shape))
        for size in self.shape:
            require_positive(f"Each size in the shape of sensor '{self.name}'", size)
        if self.dtype not in _SENSOR_DTYPES:
            raise unknown_name(f"dtype of sensor '{self.name}'", self.dtype, _SENSOR_DTYPES)
        if self.kind == "depth" and (self.shape[2:] not in ((), (1,)) or len(self.shape) < 2):
            raise ConfigError(f"The depth sensor '{self.name}' must be (height, width), not {self.shape}.")


class _Interface(Struct, frozen=True, kw_only=True):
    name: str
    rate_hz: float
    state: tuple[Channel, ...]
    action: tuple[Channel, ...]
    action_kind: ActionKind = ActionKind.JOINT_POSITION
    cameras: tuple[Camera, ...] = ()
    sensors: tuple[Sensor, ...] = ()

    def __post_init__(self) -> None:
        require_positive(f"rate_hz of '{self.name}'", self.rate_hz)
        if not self.action:
            raise ConfigError(f"'{self.name}' declares no action channels.")
        for key in ("state", "action", "cameras", "sensors"):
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

    @property
    def action_kinds(self) -> tuple[ActionKind, ...]:
        """That of each action channel. A gripper's is a position."""
        return tuple(
            ActionKind.JOINT_POSITION if channel.is_gripper else channel.action_kind or self.action_kind
            for channel in self.action
        )

    @property
    def increment_mask(self) -> Array:
        """Which action channels are deltas or velocities, and so stand still at zero."""
        return np.array([kind.is_incremental for kind in self.action_kinds])

    @property
    def position_mask(self) -> Array:
        """Which action channels take a joint's position, grippers aside."""
        return np.asarray(self.arm_mask & [kind is ActionKind.JOINT_POSITION for kind in self.action_kinds])

    @property
    def step_per_unit(self) -> Array:
        """How far an increment of 1 moves each channel in a tick: the period for a velocity, or else 1."""
        is_velocity = [kind is ActionKind.JOINT_VELOCITY for kind in self.action_kinds]
        return np.where(is_velocity, self.period_s, 1.0)


class RobotSpec(_Interface, frozen=True, kw_only=True):
    """What a backend measures and accepts. Several arms are one robot, with prefixed channel names."""

    command: tuple[Channel, ...] = ()
    """What the backend itself takes, where an action space stands between it and `action`."""
    unmeasured: tuple[str, ...] = ()
    """State channels that only repeat the last target. A policy gets them only if it names them."""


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


def names(items: Iterable[Channel | Camera | Sensor]) -> list[str]:
    return [item.name for item in items]


def require_positive(what: str, value: object) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer | np.floating)
        or not 0 < value < math.inf
    ):
        raise ConfigError(f"{what} must be a positive number, not {value!r}.")
