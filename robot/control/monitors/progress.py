"""Notices a policy that keeps planning while the arm gets nowhere."""

from collections import deque

import numpy as np

from policyloop.robot.control.monitors.base import Scene
from policyloop.robot.control.monitors.rule import Response, Rule, ticks
from policyloop.robot.spec import Array, RobotSpec, require_positive


class NoProgress(Rule):
    """Fires when no channel of the state has ranged over more than `min_motion` in `patience_s`."""

    def __init__(
        self, verdict: Response = "recover", min_motion: float = 0.05, patience_s: float = 2.0
    ) -> None:
        super().__init__(verdict)
        require_positive("progress.min_motion", min_motion)
        require_positive("progress.patience_s", patience_s)
        self._min_motion, self._patience_s = min_motion, patience_s

    def attach(self, robot: RobotSpec) -> None:
        self._states: deque[Array] = deque(maxlen=ticks(self._patience_s, robot) + 1)
        self._previous = np.zeros(len(robot.action))

    def reset(self) -> None:
        self._states.clear()

    def violation(self, scene: Scene) -> str | None:
        previous, self._previous = self._previous, scene.executed
        # Waiting for a plan does not count: an arm whose server is gone must hold, not start a recovery.
        if not len(scene.upcoming) and np.array_equal(previous, scene.executed):
            return None
        self._states.append(scene.observation.state)
        if len(self._states) != self._states.maxlen or np.ptp(self._states, axis=0).max() > self._min_motion:
            return None
        return f"The arm has hardly moved for {self._patience_s:g} s."
