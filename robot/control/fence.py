"""Keeps one arm's tool in a box, without breaking the joints' own limits.

A step is sent only if braking from it would never take the tool further outside. So braking is always
allowed, and is the last resort: the model predictive shielding of Bastani (arXiv 1905.10691).
"""

from collections.abc import Callable

import numpy as np

from robot.kinematics import ORIENTATION_WEIGHT, Arm
from robot.spec import Array

MARGIN_M = 0.001
"""Targets are put this far inside a wall. Joints move the tool on arcs, which need room to slide."""
_SHARES = (1.0, 0.5, 0.25, 0.1, 0.02)

Limiter = Callable[[Array, Array, Array], Array]
"""From a wanted step, the position and the last step, to the nearest step that the joints allow."""


class Fence:
    """Arrays hold all of the robot's action channels. Only this arm's are read or changed."""

    def __init__(self, arm: Arm, low: Array, high: Array, max_change: Array, limiter: Limiter) -> None:
        self._arm, self._columns = arm, arm.columns
        self._low, self._high = low, high
        self._max_change, self._limiter = max_change[arm.columns], limiter

    def project(self, target: Array, sent: Array, weight: float = ORIENTATION_WEIGHT) -> Array:
        """`target`, with the tool moved to the wall if it is beyond it. Standing still is always allowed."""
        here, pose = self._tool(sent), self._arm.pose(target[self._columns])
        low, high = np.minimum(self._low + MARGIN_M, here), np.maximum(self._high - MARGIN_M, here)
        if ((low <= pose.position) & (pose.position <= high)).all():
            return target
        low, high = self._walls(here)
        goal = pose._replace(position=np.clip(pose.position, low + MARGIN_M, high - MARGIN_M))
        return self._with(target, self._arm.solve(goal, target[self._columns], weight))

    def restrain(self, step: Array, sent: Array, last: Array) -> Array:
        """As much of `step` as is safe, turned along the wall if need be. `last` is the step before."""
        if self._can_brake(step, sent):
            return step
        brake = self._brake(sent, last)
        for share in _SHARES:
            # Keeping the orientation here as well would send the joints on long detours.
            along = self.project(sent + brake + share * (step - brake), sent, weight=0.0) - sent
            if self._can_brake(along := self._limiter(along, sent, last), sent):
                return self._with(step, along[self._columns])
        return self._with(step, brake[self._columns])

    def settle(self, target: Array, sent: Array) -> Array:
        """For one last command: `target` or its projection, or else no motion."""
        target = self.project(target, sent)
        allowed = self._allows(self._tool(sent), self._tool(target))
        return target if allowed else self._with(target, sent[self._columns])

    def _can_brake(self, step: Array, position: Array) -> bool:
        here = self._tool(position)
        while step[self._columns].any():
            position = position + step
            if not self._allows(here, here := self._tool(position)):
                return False
            step = self._brake(position, step)
        return True

    def _brake(self, position: Array, last: Array) -> Array:
        """All joints slow down in proportion, so that the tool keeps its heading."""
        ticks_left = (np.abs(last[self._columns]) / self._max_change).max()
        return self._limiter(last * (1 - 1 / max(ticks_left, 1.0)), position, last)

    def _allows(self, here: Array, there: Array) -> bool:
        low, high = self._walls(here)
        return bool(((low <= there) & (there <= high)).all())

    def _walls(self, here: Array) -> tuple[Array, Array]:
        """For a tool that is outside, the wall is where the tool is."""
        return np.minimum(self._low, here), np.maximum(self._high, here)

    def _tool(self, positions: Array) -> Array:
        return self._arm.pose(positions[self._columns]).position

    def _with(self, whole: Array, own: Array) -> Array:
        changed = whole.astype(float)
        changed[self._columns] = own
        return changed
