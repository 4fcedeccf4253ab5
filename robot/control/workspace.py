"""The box that each arm's tool must stay in. The safety stage enforces it with a `Fence`."""

import math
from collections.abc import Sequence

import numpy as np

from robot.control.fence import MARGIN_M
from robot.errors import ConfigError
from robot.kinematics import Arm, ArmModels, require_every_joint
from robot.spec import ActionKind, Array, RobotSpec

_KEY = "workspace.kinematics"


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
            raise ConfigError("workspace=box needs workspace.floor, workspace.low or workspace.high.")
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
        if robot.action_kind is not ActionKind.JOINT_POSITION:
            raise ConfigError(
                f"A workspace needs a backend that takes joint positions, but '{robot.name}' takes "
                f"{robot.action_kind}. Use workspace=none."
            )
        arms = self._kinematics.arms(robot, _KEY)
        require_every_joint(arms, robot, _KEY)
        return arms


def corner(key: str, value: object) -> Array:
    """A box's corner, as the user gave it for the setting `key`."""
    try:
        point = np.array(value, float)
    except (TypeError, ValueError):
        point = np.empty(0)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ConfigError(f"{key} must be [x,y,z] in metres, such as [0.1,-0.1,0], not {value!r}.")
    return point
