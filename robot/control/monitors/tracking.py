"""Notices an arm that does not go where it is sent: it is blocked, pushed or too weak."""

from collections import deque

import numpy as np

from policyloop.robot.control.monitors.base import Scene
from policyloop.robot.control.monitors.joints import Positions
from policyloop.robot.control.monitors.rule import Response, Rule, ticks
from policyloop.robot.spec import Array, RobotSpec, require_positive

_MEMORY_S = 1.0
"""Increments are summed over this long, besides the lag, to tell where a joint should be."""


class TrackingError(Rule):
    """Fires when a joint has been more than `tolerance` from all its targets of the last `lag_s`.

    With end-effector actions it watches the tool's point instead, within `tool_tolerance` metres.
    """

    def __init__(
        self,
        verdict: Response = "recover",
        tolerance: float = 0.08,
        gripper_tolerance: float = 0.3,
        lag_s: float = 0.2,
        patience_s: float = 0.07,
        tool_tolerance: float = 0.02,
    ) -> None:
        super().__init__(verdict)
        require_positive("tracking.tolerance", tolerance)
        require_positive("tracking.gripper_tolerance", gripper_tolerance)
        require_positive("tracking.tool_tolerance", tool_tolerance)
        require_positive("tracking.lag_s", lag_s)
        require_positive("tracking.patience_s", patience_s)
        self._arm_tolerance, self._gripper_tolerance = tolerance, gripper_tolerance
        self._tool_tolerance = tool_tolerance
        self._lag_s, self._patience_s = lag_s, patience_s

    def attach(self, robot: RobotSpec) -> None:
        self._robot, self._watched = robot, Positions(robot, "monitor.tracking")
        self._arm = np.array([not channel.is_gripper for channel in self._watched.channels])
        tolerance = self._tool_tolerance if self._watched.of_tools else self._arm_tolerance
        self._tolerance = np.where(self._arm, tolerance, self._gripper_tolerance)
        self._lag, self._patience = ticks(self._lag_s, robot), ticks(self._patience_s, robot)
        self.reset()

    def reset(self) -> None:
        memory = self._lag + ticks(_MEMORY_S, self._robot)
        self._positions: deque[Array] = deque(maxlen=memory + 1)
        self._executed: deque[Array] = deque(maxlen=memory)
        self._ticks_off = np.zeros(len(self._tolerance), int)

    def violation(self, scene: Scene) -> str | None:
        if self._positions:
            self._executed.append(scene.executed)
        self._positions.append(self._watched.measured(scene.observation.state))
        if len(self._executed) < self._lag:
            return None
        error = self._error()
        self._ticks_off = np.where(error > self._tolerance, self._ticks_off + 1, 0)
        worst = int(self._ticks_off.argmax())
        if self._ticks_off[worst] < self._patience:
            return None
        channel = self._watched.channels[worst]
        return (
            f"'{channel.name}' is {error[worst]:.2f} {channel.unit} from where it was sent. "
            "Something may be blocking or pushing the arm."
        )

    def _error(self) -> Array:
        targets = self._watched.path(self._positions[0], np.array(self._executed))[-self._lag :]
        below, above = targets.min(0) - self._positions[-1], self._positions[-1] - targets.max(0)
        # A gripper that stays more open than it was told to is holding something.
        return np.asarray(np.maximum(below, above * self._arm))
