"""The last stage before the backend. It is always on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot.backend import Observation
from robot.errors import BackendFault, ConfigError, PolicyFault
from robot.spec import Array, Channel, RobotSpec, names, require_positive

_UNLIMITED = 1e12  # Finite, so that the braking formula needs no special case.


@dataclass(frozen=True)
class SafetySettings:
    stale_after_ms: float = 250.0
    """An observation older than this holds the arm."""
    stale_limit_s: float = 2.0
    """Holding for stale observations this long stops the run."""

    def __post_init__(self) -> None:
        require_positive("safety.stale_after_ms", self.stale_after_ms)
        require_positive("safety.stale_limit_s", self.stale_limit_s)


class Safety:
    """Keeps each command finite and within its channel's range, speed and acceleration."""

    def __init__(self, spec: RobotSpec, settings: SafetySettings) -> None:
        self._spec = spec
        self._settings = settings
        self._low = _limits(spec.action, "low", -_UNLIMITED)
        self._high = _limits(spec.action, "high", _UNLIMITED)
        self._max_step = _limits(spec.action, "max_speed", _UNLIMITED) * spec.period_s
        self._max_change = _limits(spec.action, "max_acceleration", _UNLIMITED) * spec.period_s**2
        self._gripper = ~spec.arm_mask
        self._absolute = self._gripper | (not spec.action_kind.is_incremental)
        self._measured_index = _measured_index(spec, self._absolute)
        self._sent = self._target = self._step = np.zeros(len(spec.action))
        self._stale_ticks = 0

    def start(self, observation: Observation) -> None:
        """Begin an episode at rest, at the measured pose."""
        self._require_finite(observation)
        self._sent = self._target = self._standing_still(observation.state)
        self._step = np.zeros_like(self._sent)
        self._stale_ticks = 0

    def is_stale(self, observation: Observation, now_ns: int) -> bool:
        """Whether the arm must hold this tick. Raises `BackendFault` if that has lasted too long."""
        self._require_finite(observation)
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
        return np.where(self._absolute, self._sent, 0.0)

    def limit(self, requested: Array) -> Array:
        """The command nearest to `requested` that the limits allow. It counts as sent."""
        if not np.isfinite(requested).all():
            raise PolicyFault(f"The safety stage refused an action that is not finite: {requested.tolist()}.")
        target = np.clip(requested, self._low, self._high)
        # Move with the target, and close any gap to it no faster than can be braked without overshoot.
        gap = self._target - self._sent
        step = target - self._target + np.sign(gap) * self._brakable(np.abs(gap))
        step = np.clip(step, self._step - self._max_change, self._step + self._max_change)
        slowest = -np.minimum(self._max_step, self._brakable(self._sent - self._low))
        fastest = np.minimum(self._max_step, self._brakable(self._high - self._sent))
        self._step = np.clip(step, slowest, fastest)
        reached = self._sent + self._step
        self._sent = np.where(np.abs(reached - target) < 1e-9, target, reached)
        self._target = target
        return self._sent

    def latch(self, observation: Observation) -> Array:
        """The one command after a fault: the measured pose, so that the arm does not push on.

        Grippers keep their target, so that the load is not dropped.
        """
        measured = self._standing_still(observation.state)
        usable = np.isfinite(measured) & ~self._gripper & (self._stale_ticks == 0)
        lowest, highest = np.minimum(self._low, self._sent), np.maximum(self._high, self._sent)
        self._sent = self._target = np.where(usable, np.clip(measured, lowest, highest), self.hold())
        self._step = np.zeros_like(self._sent)
        return self._sent

    def _standing_still(self, state: Array) -> Array:
        action = np.zeros(len(self._absolute))
        action[self._absolute] = state[self._measured_index]
        return action

    def _brakable(self, distance: Array) -> Array:
        """The largest step after which steps that shrink by the acceleration limit end within `distance`."""
        distance = np.maximum(distance, 0.0)
        ticks = np.floor((np.sqrt(1 + 8 * distance / self._max_change) - 1) / 2)
        return np.asarray(distance / (ticks + 1) + self._max_change * ticks / 2)

    def _require_finite(self, observation: Observation) -> None:
        if not np.isfinite(observation.state).all():
            raise BackendFault(
                f"'{self._spec.name}' measured a state that is not finite: {observation.state}."
            )


def _limits(channels: Sequence[Channel], key: str, default: float) -> Array:
    return np.array([default if (limit := getattr(channel, key)) is None else limit for channel in channels])


def _measured_index(spec: RobotSpec, absolute: Array) -> list[int]:
    needed = [channel.name for channel, wanted in zip(spec.action, absolute, strict=True) if wanted]
    if missing := [name for name in needed if name not in names(spec.state)]:
        raise ConfigError(
            f"'{spec.name}' takes targets for {missing} but does not measure them, so it could not be held "
            f"still. Its state has {names(spec.state)}."
        )
    return [names(spec.state).index(name) for name in needed]
