"""The last stage before the backend. It is always on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot.backend import Observation
from robot.control.fence import Fence
from robot.control.workspace import Workspace
from robot.errors import BackendFault, ConfigError, PolicyFault
from robot.spec import ActionKind, Array, Channel, RobotSpec, names, require_positive

_UNLIMITED = 1e12  # Finite, so that the braking formula needs no special case.


@dataclass(frozen=True)
class SafetySettings:
    stale_after_ms: float = 250.0
    """An observation older than this holds the arm."""
    stale_limit_s: float = 2.0
    """Holding for stale observations this long stops the run."""
    max_first_step: float = 1.0
    """In radians. A policy whose first action is further from the pose is taken to mean other units."""

    def __post_init__(self) -> None:
        require_positive("safety.stale_after_ms", self.stale_after_ms)
        require_positive("safety.stale_limit_s", self.stale_limit_s)
        require_positive("safety.max_first_step", self.max_first_step)


class Safety:
    """Keeps each command finite, and each joint within its range, speed and acceleration.

    A velocity or a delta is bounded by its own channel's `low` and `high`. The joint's range is then that
    of the state channel with the same name, and is kept by braking on the measured position. With a
    `workspace`, no command takes a tool further outside it.
    """

    def __init__(self, spec: RobotSpec, settings: SafetySettings, workspace: Workspace | None = None) -> None:
        self._spec = spec
        self._settings = settings
        self._absolute = ~spec.arm_mask | (not spec.action_kind.is_incremental)
        self._measured, self._state_index = _measurements(spec, self._absolute)
        self._low, self._high = _ranges(spec.action)
        self._floor, self._ceiling = _ranges(_joints(spec))
        self._max_step = _limits(spec.action, "max_speed", _UNLIMITED) * spec.period_s
        self._max_change = _limits(spec.action, "max_acceleration", _UNLIMITED) * spec.period_s**2
        self._step_per_unit = spec.period_s if spec.action_kind is ActionKind.JOINT_VELOCITY else 1.0
        self._state: list[float] = [0.0] * len(spec.state)
        self._sent = self._target = self._step = np.zeros(len(spec.action))
        self._all_absolute = bool(self._absolute.all())
        self._bounds = np.transpose([self._low, self._high, self._max_step, self._max_change]).tolist()
        self._stale_ticks = 0
        self._fences: list[Fence] = []
        if workspace is not None:
            limits = workspace.low, workspace.high, self._max_change, self._limited_step
            self._fences = [Fence(arm, *limits) for arm in workspace.arms(spec)]

    def start(self, observation: Observation) -> None:
        """Begin an episode at rest, at the measured pose."""
        self._read(observation)
        self._sent = self._target = np.where(self._absolute, self._pose, 0.0)
        self._step = np.zeros_like(self._sent)
        self._stale_ticks = 0

    def is_stale(self, observation: Observation, now_ns: int) -> bool:
        """Take this tick's observation, and say whether the arm must hold. For too long, that is a fault."""
        self._read(observation)
        age_ms = (now_ns - observation.capture_ns) / 1e6
        self._stale_ticks = self._stale_ticks + 1 if age_ms > self._settings.stale_after_ms else 0
        if self._stale_ticks * self._spec.period_s > self._settings.stale_limit_s:
            raise BackendFault(
                f"The newest observation of '{self._spec.name}' is {age_ms:.0f} ms old and none has "
                "followed. Check the cameras and their cables."
            )
        return self._stale_ticks > 0

    def hold(self) -> Array:
        """The action to request on a stall: the last target sent, or zero for increments."""
        return self._by_kind(self._sent, 0.0)

    @property
    def is_drifting(self) -> bool:
        """Whether the arm would go on moving if no more commands came."""
        return not np.array_equal(self._sent, self.hold())

    def limit(self, requested: Array) -> Array:
        """The command nearest to `requested` that the limits allow. It counts as sent."""
        if self._is_well_within_limits(requested):
            self._step = requested - self._sent
            self._sent = self._target = requested.astype(float)
            return self._sent
        if not np.isfinite(requested).all():
            raise PolicyFault(f"The safety stage refused an action that is not finite: {requested.tolist()}.")
        target = _clip(requested, self._low, self._high)
        for fence in self._fences:
            target = fence.project(target, self._sent)
        # Move with the target, and close any gap to it no faster than can be braked without overshoot.
        gap = self._target - self._sent
        following = target - self._target + np.sign(gap) * self._brakable(np.abs(gap))
        wanted = self._by_kind(following, target * self._step_per_unit)
        step = self._limited_step(wanted, self._by_kind(self._sent, self._pose), self._step)
        for fence in self._fences:
            step = fence.restrain(step, self._sent, self._step)
        self._step = step
        command = self._by_kind(self._sent + self._step, self._step / self._step_per_unit)
        self._sent = np.where(np.abs(command - target) < 1e-9, target, command)
        self._target = target
        return self._sent

    def latch(self) -> Array:
        """The one command after a fault: the measured pose, so that the arm does not push on.

        Grippers keep their target, so that the load is not dropped. A stale pose is not returned to.
        """
        usable = self._absolute & self._spec.arm_mask & (self._stale_ticks == 0)
        lowest, highest = np.minimum(self._low, self._sent), np.maximum(self._high, self._sent)
        pose = np.where(usable, np.clip(self._pose, lowest, highest), self.hold())
        for fence in self._fences:
            pose = fence.settle(pose, self._sent)
        self._sent = self._target = pose
        self._step = np.zeros_like(self._sent)
        return self._sent

    def _is_well_within_limits(self, requested: Array) -> bool:
        """The usual case, which the limits leave as it is. Plain floats check it far faster than NumPy."""
        sent = self._sent.tolist()
        if self._fences or not self._all_absolute or sent != self._target.tolist():
            return False
        for target, position, last, (low, high, max_step, max_change) in zip(
            requested.tolist(), sent, self._step.tolist(), self._bounds, strict=True
        ):
            step = target - position
            braking = step * step / (2 * max_change)
            in_range = low + braking <= target <= high - braking  # False for NaN too.
            if not (in_range and abs(step) <= max_step and abs(step - last) <= max_change):
                return False
        return True

    @property
    def _pose(self) -> Array:
        """The measured position of each action channel, or 0."""
        pose = np.zeros(len(self._measured))
        pose[self._measured] = np.take(self._state, self._state_index)
        return pose

    def _by_kind(self, absolute: Array, incremental: Array | float) -> Array:
        return absolute if self._all_absolute else np.where(self._absolute, absolute, incremental)

    def _limited_step(self, step: Array, position: Array, last: Array) -> Array:
        step = _clip(step, last - self._max_change, last + self._max_change)
        room = np.array((position - self._floor, self._ceiling - position))
        down, up = np.minimum(self._max_step, self._brakable(room))
        return _clip(step, -down, up)

    def _brakable(self, distance: Array) -> Array:
        """The largest step after which steps that shrink by the acceleration limit end within `distance`."""
        distance = np.maximum(distance, 0.0)
        ticks = np.floor((np.sqrt(1 + 8 * distance / self._max_change) - 1) / 2)
        return np.asarray(distance / (ticks + 1) + self._max_change * ticks / 2)

    def _read(self, observation: Observation) -> None:
        state, name = self._checked(observation.state), self._spec.name
        if observation.capture_ns > time.monotonic_ns():
            raise BackendFault(f"'{name}' stamped an observation in the future. Use time.monotonic_ns().")
        self._state = state if observation.newest_state is None else self._checked(observation.newest_state)

    def _checked(self, state: Array) -> list[float]:
        """A latch sends these to the motors as they are."""
        name, count = self._spec.name, len(self._spec.state)
        if np.shape(state) != (count,) or not all(map(math.isfinite, values := state.tolist())):
            raise BackendFault(f"'{name}' must measure {count} finite numbers, not {state}.")
        return list(values)


def require_limits(spec: RobotSpec) -> None:
    """A physical arm without limits would have a safety stage that stops nothing."""
    bare = [
        channel.name
        for channel, joint in zip(spec.action, _joints(spec), strict=True)
        if None in (joint.low, joint.high, channel.max_speed)
    ]
    if bare:
        raise ConfigError(
            f"'{spec.name}' is a physical robot, so declare low, high and max_speed for {bare}."
        )


def _clip(values: Array, low: Array, high: Array) -> Array:
    """`np.clip` takes four times as long on arrays this short."""
    clipped: Array = np.minimum(np.maximum(values, low), high)
    return clipped


def _joints(spec: RobotSpec) -> list[Channel]:
    """For each action channel, the channel whose range bounds the position."""
    state = {channel.name: channel for channel in spec.state}
    if not spec.action_kind.is_incremental:
        return list(spec.action)
    return [c if c.is_gripper else state.get(c.name, Channel(c.name)) for c in spec.action]


def _ranges(channels: Sequence[Channel]) -> tuple[Array, Array]:
    return _limits(channels, "low", -_UNLIMITED), _limits(channels, "high", _UNLIMITED)


def _limits(channels: Sequence[Channel], key: str, default: float) -> Array:
    return np.array([default if (limit := getattr(channel, key)) is None else limit for channel in channels])


def _measurements(spec: RobotSpec, absolute: Array) -> tuple[Array, Array]:
    """Which action channels are measured, and where those are in the state."""
    state, action = names(spec.state), np.array(names(spec.action))
    measured = np.isin(action, state)
    if missing := action[absolute & ~measured].tolist():
        raise ConfigError(
            f"'{spec.name}' takes targets for {missing} but does not measure them, so it could not be held "
            f"still. Its state has {state}."
        )
    return measured, np.array([state.index(name) for name in action[measured]], int)
