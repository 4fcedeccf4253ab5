"""The box that each arm's end effector must stay in, and the fence that keeps it there.

A step is sent only if braking from it would never take the end effector further outside. So braking is
always allowed, and is the last resort: the model predictive shielding of Bastani (arXiv 1905.10691).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from policyloop.robot.errors import ConfigError, for_caller
from policyloop.robot.kinematics import ORIENTATION_WEIGHT, Arm, ArmModels, require_every_joint
from policyloop.robot.spec import Array, RobotSpec

_KEY = "workspace.kinematics"
MARGIN_M = 0.001
"""Targets are put this far inside a wall. Joints move the arm on arcs, which need room to slide."""
_SHARES = (1.0, 0.5, 0.25, 0.1, 0.02)

StepLimit = Callable[[Array, Array, Array], Array]
"""From a wanted step, the position and the last step, to the nearest step that the joints allow."""


class Workspace:
    """In metres, in the frame of each arm's model. `floor` is the lowest z. None leaves a side open."""

    def __init__(
        self,
        kinematics: ArmModels,
        floor: float | None = None,
        low: Sequence[float] | None = None,
        high: Sequence[float] | None = None,
    ) -> None:
        if floor is None and low is None and high is None:
            raise ConfigError("A workspace needs workspace.floor, workspace.low or workspace.high.")
        self._kinematics = kinematics
        self.low = np.full(3, -math.inf) if low is None else corner("workspace.low", low)
        self.high = np.full(3, math.inf) if high is None else corner("workspace.high", high)
        if floor is not None:
            if not math.isfinite(floor):
                raise ConfigError(f"workspace.floor must be a height in metres, such as 0.005, not {floor}.")
            self.low[2] = max(self.low[2], floor)
        if not (self.high - self.low > 2 * MARGIN_M).all():
            raise ConfigError(
                f"workspace.low and workspace.floor must be more than {2 * MARGIN_M:g} m below "
                f"workspace.high on each axis, not {self.low.tolist()} and {self.high.tolist()}."
            )

    def arms(self, robot: RobotSpec) -> list[Arm]:
        if not robot.position_mask.any():
            raise ConfigError(
                f"A workspace needs a backend that takes joint positions, but '{robot.name}' takes "
                f"{robot.action_kind}. Use {for_caller('workspace=None', 'workspace=none')}."
            )
        arms = self._kinematics.arms(robot, _KEY)
        require_every_joint(arms, robot, _KEY)
        return arms


class Braking:
    """How one arm would stop. Arrays hold all of the robot's action channels, and `columns` are the arm's."""

    def __init__(self, columns: list[int], max_change: Array, limiter: StepLimit) -> None:
        self.columns, self._max_change, self._limiter = columns, max_change[columns], limiter

    def next_step(self, position: Array, last: Array) -> Array:
        """All joints slow down in proportion, so that the end effector keeps its heading."""
        ticks_left = (np.abs(last[self.columns]) / self._max_change).max()
        return self._limiter(last * (1 - 1 / max(ticks_left, 1.0)), position, last)

    def path(self, step: Array, position: Array) -> Iterator[Array]:
        """The positions from taking `step` until the arm is at rest."""
        while step[self.columns].any():
            yield (position := position + step)
            step = self.next_step(position, step)

    def travel(self, step: Array) -> Array:
        """How far this arm's joints go in `step` and in braking from it, unless a range ends sooner."""
        ticks = max((np.abs(own := step[self.columns]) / self._max_change).max(), 1.0)
        return np.asarray(own * math.ceil(ticks) * (1 - (math.ceil(ticks) - 1) / (2 * ticks)))

    def turned_towards(self, target: Array, step: Array, position: Array, last: Array) -> Array:
        """A step as long as `step`, which points at `target` as nearly as the acceleration limits allow."""
        ahead, own = target - position, self.columns
        longest = np.abs(step[own]).max()
        change = ahead * longest / max(np.abs(ahead[own]).max(), longest, 1e-12) - last
        ticks = (np.abs(change[own]) / self._max_change).max()
        return self._limiter(last + change / max(ticks, 1.0), position, last)

    def merged(self, others: Array, own: Array) -> Array:
        """This arm's channels from `own`, and the rest from `others`."""
        merged = others.astype(float)
        merged[self.columns] = own[self.columns]
        return merged


class Fence:
    """Arrays hold all of the robot's action channels. Only this arm's are read or changed."""

    def __init__(self, arm: Arm, low: Array, high: Array, max_change: Array, limiter: StepLimit) -> None:
        self._arm, self._columns = arm, arm.columns
        self._low, self._high = low, high
        self._braking, self._limiter = Braking(arm.columns, max_change, limiter), limiter

    def project(self, target: Array, sent: Array, weight: float = ORIENTATION_WEIGHT) -> Array:
        """`target`, with the end effector moved to the wall if it is beyond. Standing still is allowed."""
        here, pose = self._point(sent), self._arm.pose(target[self._columns])
        low, high = np.minimum(self._low + MARGIN_M, here), np.maximum(self._high - MARGIN_M, here)
        if ((low <= pose.position) & (pose.position <= high)).all():
            return target
        low, high = self._walls(here)
        goal = pose._replace(position=np.clip(pose.position, low + MARGIN_M, high - MARGIN_M))
        projected = target.astype(float)
        projected[self._columns] = self._arm.solve(goal, target[self._columns], weight)
        return projected

    def restrain(self, step: Array, sent: Array, last: Array) -> Array:
        """As much of `step` as is safe, turned along the wall if need be. `last` is the step before."""
        if self.can_brake(step, sent):
            return step
        brake = self._braking.next_step(sent, last)
        for share in _SHARES:
            # Keeping the orientation here as well would send the joints on long detours.
            along = self.project(sent + brake + share * (step - brake), sent, weight=0.0) - sent
            if self.can_brake(along := self._limiter(along, sent, last), sent):
                return self._braking.merged(step, along)
        return self._braking.merged(step, brake)

    def settle(self, target: Array, sent: Array) -> Array:
        """For one last command: `target` or its projection, or else no motion."""
        target = self.project(target, sent)
        allowed = self._allows(self._point(sent), self._point(target))
        return target if allowed else self._braking.merged(target, sent)

    def can_brake(self, step: Array, position: Array) -> bool:
        points = map(self._point, chain([position], self._braking.path(step, position)))
        return all(self._allows(here, there) for here, there in pairwise(points))

    def _allows(self, here: Array, there: Array) -> bool:
        low, high = self._walls(here)
        return bool(((low <= there) & (there <= high)).all())

    def _walls(self, here: Array) -> tuple[Array, Array]:
        """For an end effector that is outside, the wall is where it is."""
        return np.minimum(self._low, here), np.maximum(self._high, here)

    def _point(self, positions: Array) -> Array:
        return self._arm.pose(positions[self._columns]).position


def corner(key: str, value: object) -> Array:
    """A box's corner, as the user gave it for the setting `key`."""
    try:
        point = np.array(value, float)
    except (TypeError, ValueError):
        point = np.empty(0)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ConfigError(f"{key} must be [x,y,z] in metres, such as [0.1,-0.1,0], not {value!r}.")
    return point
