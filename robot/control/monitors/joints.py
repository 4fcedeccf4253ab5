"""Between a robot's actions and the positions that they lead to, for every joint action kind."""

import numpy as np

from robot.errors import ConfigError
from robot.spec import ActionKind, Array, RobotSpec, names

_KINDS = (ActionKind.JOINT_POSITION, ActionKind.JOINT_DELTA, ActionKind.JOINT_VELOCITY)


class Joints:
    """Positions are in the order of the robot's action channels. `user` names what needs them, for errors."""

    def __init__(self, robot: RobotSpec, user: str) -> None:
        if robot.action_kind not in _KINDS:
            raise ConfigError(
                f"{user} works with the action kinds {', '.join(_KINDS)}, but '{robot.name}' takes "
                f"{robot.action_kind}. Set it to null."
            )
        self.names = names(robot.action)
        if missing := [name for name in self.names if name not in names(robot.state)]:
            raise ConfigError(
                f"{user} needs the positions of {missing}, which '{robot.name}' does not measure."
            )
        self._index = [names(robot.state).index(name) for name in self.names]
        self._increments = increments(robot)
        self._per_tick = robot.period_s if robot.action_kind is ActionKind.JOINT_VELOCITY else 1.0

    def measured(self, state: Array) -> Array:
        return state[self._index]

    def path(self, start: Array, actions: Array) -> Array:
        """The position that each row of `actions` asks for, when they are played from `start`."""
        return np.where(self._increments, start + actions.cumsum(0) * self._per_tick, actions)

    def actions(self, start: Array, path: Array) -> Array:
        """The inverse of `path`."""
        return np.where(self._increments, np.diff(path, axis=0, prepend=start[None]) / self._per_tick, path)


def increments(robot: RobotSpec) -> Array:
    """Which action channels stand still at zero, and not by repeating their last value."""
    return np.asarray(robot.arm_mask & robot.action_kind.is_incremental)
