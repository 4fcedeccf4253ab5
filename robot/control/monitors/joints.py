"""Between a robot's actions and the positions that they lead to."""

import numpy as np

from policyloop.robot.control.spaces.channels import DELTA, POSE
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names

_STEMS = {ActionKind.EE_POSE: POSE, ActionKind.EE_DELTA: DELTA["base"]}


class Positions:
    """The positions that a robot's actions drive: of its joints or end effectors, and of its grippers.

    They are in the order of the robot's action channels. `user` names what needs them, for errors.
    """

    def __init__(self, robot: RobotSpec, user: str) -> None:
        self.of_end_effectors = robot.action_kind in _STEMS
        driven = (
            _end_effector_positions(robot, user)
            if self.of_end_effectors
            else dict(enumerate(names(robot.action)))
        )
        # A base need not measure where it is.
        is_base = robot.increment_mask & [channel.action_kind is not None for channel in robot.action]
        driven = {column: name for column, name in driven.items() if not is_base[column]}
        self._width = len(robot.action)
        self._columns, self.names = list(driven), list(driven.values())
        if missing := [name for name in self.names if name not in names(robot.state)]:
            raise ConfigError(
                f"{user} needs the positions of {missing}, which '{robot.name}' does not measure."
            )
        self._index = [names(robot.state).index(name) for name in self.names]
        self.channels = [robot.state[index] for index in self._index]
        self._increments = robot.increment_mask[self._columns]
        self._per_tick = robot.step_per_unit[self._columns]

    def measured(self, state: Array) -> Array:
        return state[self._index]

    def path(self, start: Array, actions: Array) -> Array:
        """The position that each of `actions` asks for, when they are executed from `start`."""
        actions = actions[:, self._columns]
        return np.where(self._increments, start + actions.cumsum(0) * self._per_tick, actions)

    def actions(self, start: Array, path: Array) -> Array:
        """The inverse of `path`, for joints."""
        actions, steps = np.zeros((len(path), self._width)), np.diff(path, axis=0, prepend=start[None])
        actions[:, self._columns] = np.where(self._increments, steps / self._per_tick, path)
        return actions


def _end_effector_positions(robot: RobotSpec, user: str) -> dict[int, str]:
    """By action column: the state channel of each gripper, and of each end-effector coordinate."""
    stem, found = _STEMS[robot.action_kind], {}
    for column, channel in enumerate(robot.action):
        prefix, has_stem, axis = channel.name.rpartition(stem)
        if channel.is_gripper:
            found[column] = channel.name
        elif has_stem and axis in ("x", "y", "z"):
            found[column] = prefix + POSE + axis
    if not robot.arm_mask[list(found)].any():
        raise ConfigError(
            f"{user} needs joint actions, or {stem}x, {stem}y and {stem}z in the base frame, but "
            f"'{robot.name}' takes {robot.action_kind} as {names(robot.action)}. Set it to null."
        )
    return found
