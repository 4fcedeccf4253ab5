"""The range, speed and acceleration limits of each joint, applied one tick at a time.

A step is a joint's change of position over one tick of the robot's rate. With the period T, a command keeps

    |step| <= max_speed T    and    |step - previous step| <= max_acceleration T²,

and is never so fast that braking at that acceleration would leave the range.
"""

from collections.abc import Sequence

import numpy as np

from policyloop.robot.control.self_collision import SelfCollisionFence, self_collision_fences
from policyloop.robot.control.workspace import Fence, Workspace
from policyloop.robot.errors import ConfigError, PolicyFault, for_caller
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec, names

_UNLIMITED = 1e12  # Finite, so that the braking formula needs no special case.
_ROUNDING = 1e-9


class Limiter:
    """Keeps each command finite, and each joint within its limits. It knows nothing of real time.

    A velocity or a delta is bounded by its own channel's `low` and `high`. The joint's range is then that
    of the state channel with the same name, and is kept by braking on the measured position. A joint
    outside its range comes back at `approach_speed`, a share of its speed limit. With a `workspace`, no
    command takes an end effector further outside it. With `self_clearance_m`, none folds an FR3 into itself.
    """

    def __init__(
        self,
        spec: RobotSpec,
        workspace: Workspace | None = None,
        approach_speed: float = 1.0,
        self_clearance_m: float | None = None,
    ) -> None:
        self._absolute = ~spec.increment_mask
        self.positioned = self._absolute & spec.arm_mask
        """The channels that take a position, and are no gripper."""
        self._measured, self._state_index = _measurements(spec, self._absolute)
        self._low, self._high = _ranges(spec.action)
        self._walls = self._range = self._floor, self._ceiling = _ranges(_joints(spec))
        self.spans = self._ceiling - self._floor
        self.max_speeds = _limits(spec.action, "max_speed", _UNLIMITED)
        self._max_step = self.max_speeds * spec.period_s
        self._reentry_step = approach_speed * self._max_step
        self._max_change = _limits(spec.action, "max_acceleration", _UNLIMITED) * spec.period_s**2
        self._is_velocity = np.array([kind is ActionKind.JOINT_VELOCITY for kind in spec.action_kinds])
        self._step_per_unit = spec.step_per_unit
        self.state: list[float] = [0.0] * len(spec.state)
        """The newest reading of the joints, which the owner keeps up to date."""
        self._sent = self._target = self._step = np.zeros(len(spec.action))
        self._is_outside = False
        self._all_absolute = bool(self._absolute.all())
        self._bounds = np.transpose([self._low, self._high, self._max_step, self._max_change]).tolist()
        self._fences: list[Fence] = []
        if workspace is not None:
            limits = workspace.low, workspace.high, self._max_change, self._limited_step
            self._fences = [Fence(arm, *limits) for arm in workspace.arms(spec)]
        self.self_fences: list[SelfCollisionFence] = []
        if self_clearance_m is not None:
            self.self_fences = self_collision_fences(
                spec, self_clearance_m, self._max_change, self._limited_step
            )

    @property
    def pose(self) -> Array:
        """The measured position of each action channel, or 0."""
        return self.positions(self.state)

    @property
    def held(self) -> Array:
        """The command that keeps the arm still: the last target sent, or zero for increments."""
        return self._by_kind(self._sent, 0.0).copy()

    @property
    def is_moving(self) -> bool:
        return bool(np.abs(self._step).max() > _ROUNDING)

    @property
    def is_drifting(self) -> bool:
        """Whether the last command was an increment other than zero."""
        return not np.array_equal(self._sent, self.held)

    def positions(self, state: Sequence[float]) -> Array:
        pose = np.zeros(len(self._measured))
        pose[self._measured] = np.take(state, self._state_index)
        return pose

    def start(self, state: Sequence[float]) -> None:
        """Begin at rest, at the measured pose."""
        self.state = list(state)
        self.jump(self.resting_at(state))
        # A joint that starts outside its range may be blocked there, and must not be left pushing.
        (low, high), pose = self._range, self.pose
        self._floor = np.where(self.positioned, np.minimum(low, pose), low)
        self._ceiling = np.where(self.positioned, np.maximum(high, pose), high)
        self._is_outside = bool((self._floor < low).any() or (self._ceiling > high).any())

    def resting_at(self, state: Sequence[float]) -> Array:
        return self._by_kind(self.positions(state), 0.0)

    def jump(self, command: Array) -> None:
        """Take the arm to be at rest under `command`."""
        self._sent = self._target = command.astype(float)
        self._step = np.zeros_like(self._sent)

    def rewind(self, command: Array, speed_share: float) -> None:
        """Carry on from `command`, the last that reached the arm, at this share of the last tick's speed."""
        self._step = speed_share * self._step
        self._sent = self._by_kind(command.astype(float), self._step / self._step_per_unit)
        self._target = self._sent

    def coast(self, command: Array) -> None:
        """No command has followed `command` in time. Only a velocity goes on moving the arm."""
        self._step = np.where(self._absolute, 0.0, self._step * self._is_velocity)
        self.rewind(command, 1.0)

    def limit(self, requested: Array) -> Array:
        """The command nearest to `requested` that the limits allow. It counts as sent."""
        if requested.shape != self._sent.shape:
            raise PolicyFault(f"The safety stage refused an action of the shape {requested.shape}.")
        if self._is_outside:
            self._narrow_to_range()
        if self._is_well_within_limits(requested):
            self._step = requested - self._sent
            self._sent = self._target = requested.astype(float)
            return self._sent.copy()
        if not np.isfinite(requested).all():
            raise PolicyFault(f"The safety stage refused an action that is not finite: {requested.tolist()}.")
        return self._step_towards(_clip(requested, self._low, self._high), self._range)

    def relieve(self, target: Array) -> Array:
        """Like `limit`, for a `measured_target`. The arm is there already, even if folded or out of range."""
        return self._step_towards(target, (self._floor, self._ceiling), is_relief=True)

    def _step_towards(self, target: Array, walls: tuple[Array, Array], is_relief: bool = False) -> Array:
        self._walls = walls
        for fence in self._fences:
            target = fence.project(target, self._sent)
        # Move with the target, and close any gap to it no faster than can be braked without overshoot.
        gap = self._target - self._sent
        following = target - self._target + np.sign(gap) * self._brakable(np.abs(gap))
        wanted = self._by_kind(following, target * self._step_per_unit)
        step = self._limited_step(wanted, self._by_kind(self._sent, self.pose), self._step)
        for fence in self._fences:
            step = fence.restrain(step, self._sent, self._step)
        for own in () if is_relief else self.self_fences:
            step = own.restrain(step, target, self._sent, self._step, self._stays_in_workspace)
        self._step = step
        command = self._by_kind(self._sent + self._step, self._step / self._step_per_unit)
        self._sent = np.where(np.abs(command - target) < _ROUNDING, target, command)
        self._target = target
        return self._sent.copy()

    def brake(self) -> Array:
        """The next command of the shortest stop."""
        self._target = self._sent
        return self._step_towards(self.held, (self._floor, self._ceiling))

    def measured_target(self, joints: Array) -> Array:
        """The held command, but with these joints where they were measured, as far as that is allowed."""
        lowest, highest = np.minimum(self._floor, self._sent), np.maximum(self._ceiling, self._sent)
        pose = np.where(joints, np.clip(self.pose, lowest, highest), self.held)
        for fence in self._fences:
            pose = fence.settle(pose, self._sent)
        return pose

    def _stays_in_workspace(self, step: Array) -> bool:
        return all(fence.can_brake(step, self._sent) for fence in self._fences)

    def _narrow_to_range(self) -> None:
        """Once a joint has come back some of the way, it is not sent out again."""
        (low, high), pose = self._range, self.pose
        self._floor = _clip(np.minimum(pose, self._sent), self._floor, low)
        self._ceiling = _clip(np.maximum(pose, self._sent), high, self._ceiling)
        self._is_outside = bool((self._floor < low).any() or (self._ceiling > high).any())

    def _is_well_within_limits(self, requested: Array) -> bool:
        """The usual case, which the limits leave as it is. Plain floats check it far faster than NumPy."""
        sent = self._sent.tolist()
        if self._fences or self.self_fences or not self._all_absolute or sent != self._target.tolist():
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

    def _by_kind(self, absolute: Array, incremental: Array | float) -> Array:
        return absolute if self._all_absolute else np.where(self._absolute, absolute, incremental)

    def _limited_step(self, step: Array, position: Array, last: Array) -> Array:
        step = _clip(step, last - self._max_change, last + self._max_change)
        room = np.array((position - self._walls[0], self._walls[1] - position))
        down, up = np.minimum(self._max_step, self._brakable(room))
        if (outside := np.array((position < self._range[0], position > self._range[1]))).any():
            reentry = np.maximum(self._reentry_step, np.abs(last) - self._max_change)
            down, up = np.where(outside[::-1], np.minimum((down, up), reentry), (down, up))
        return _clip(step, -down, up)

    def _brakable(self, distance: Array) -> Array:
        """The largest step after which steps that shrink by the acceleration limit end within `distance`."""
        distance = np.maximum(distance, 0.0)
        ticks = np.floor((np.sqrt(1 + 8 * distance / self._max_change) - 1) / 2)
        return np.asarray(distance / (ticks + 1) + self._max_change * ticks / 2)


def require_limits(spec: RobotSpec) -> None:
    """A physical arm without limits would have a safety stage that stops nothing."""
    bare = [
        channel.name
        for channel, joint in zip(spec.action, _joints(spec), strict=True)
        # A base has wheels and no stops, so its own kind of action excuses it from a range.
        if channel.max_speed is None or (None in (joint.low, joint.high) and not _is_base(channel))
    ]
    if bare:
        raise ConfigError(
            f"'{spec.name}' is a physical robot, so declare low, high and max_speed for {bare}."
            + for_caller(" A Controller for a simulator takes simulated=True.", "")
        )


def _clip(values: Array, low: Array, high: Array) -> Array:
    """`np.clip` takes four times as long on arrays this short."""
    clipped: Array = np.minimum(np.maximum(values, low), high)
    return clipped


def _joints(spec: RobotSpec) -> list[Channel]:
    """For each action channel, the channel whose range bounds the position."""
    state = {channel.name: channel for channel in spec.state if not _is_base(channel)}
    pairs = zip(spec.action, spec.increment_mask, strict=True)
    return [state.get(c.name, Channel(c.name)) if is_increment else c for c, is_increment in pairs]


def _is_base(channel: Channel) -> bool:
    """A state channel that says so measures a velocity, and no position."""
    return channel.action_kind is not None and channel.action_kind.is_incremental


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
