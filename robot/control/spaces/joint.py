"""Joint deltas and velocities, executed on a backend that takes joint positions."""

import numpy as np
from msgspec.structs import replace

from policyloop.robot.control.spaces.base import ActionSpace
from policyloop.robot.errors import ConfigError, for_caller
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec


class JointDelta(ActionSpace):
    """Each action adds to the last command that was sent.

    Adding to the measured pose would let a loaded arm sag away. Adding to what was asked for would store up
    the motion that a limit held back.
    """

    _kind = ActionKind.JOINT_DELTA

    def attach(self, robot: RobotSpec) -> RobotSpec:
        require_joint_positions(robot, self._kind)
        self._arm = robot.position_mask
        self._step_per_unit = robot.period_s if self._kind is ActionKind.JOINT_VELOCITY else 1.0
        pairs = zip(kept_channels(robot), self._arm, strict=True)
        action = tuple(Channel(c.name, c.unit) if is_arm else c for c, is_arm in pairs)
        return replace(robot, action=action, action_kind=self._kind)

    def to_command(self, action: Array, previous: Array) -> Array:
        return np.where(self._arm, previous + action * self._step_per_unit, action)

    def to_action(self, command: Array, previous: Array) -> Array:
        return np.where(self._arm, (command - previous) / self._step_per_unit, command)


class JointVelocity(JointDelta):
    _kind = ActionKind.JOINT_VELOCITY


def kept_channels(robot: RobotSpec) -> list[Channel]:
    """The action channels, with those of a base naming their kind, so that it outlasts an action space."""
    pairs = zip(robot.action, robot.action_kinds, strict=True)
    return [replace(channel, action_kind=kind) if kind.is_incremental else channel for channel, kind in pairs]


def require_joint_positions(robot: RobotSpec, kind: ActionKind) -> None:
    if not robot.position_mask.any():
        raise ConfigError(
            f"{kind} actions need a backend that takes joint positions, but '{robot.name}' takes "
            f"{robot.action_kind}. Use {for_caller('action_space=None', 'action_space=native')}."
        )
