"""What the end-effector spaces share: the layout of an action, and reaching for a goal."""

from abc import ABC, abstractmethod
from dataclasses import replace

import msgspec
import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.spaces.base import ActionSpace
from policyloop.robot.control.spaces.channels import POSE, RotationName, tool_channels
from policyloop.robot.control.spaces.joint import require_joint_positions
from policyloop.robot.control.spaces.rotations import NOTATIONS, angle_between
from policyloop.robot.errors import unknown_name
from policyloop.robot.kinematics import ORIENTATION_WEIGHT, Arm, ArmModels, ToolPose, require_every_joint
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names, require_positive

POSITION_TOLERANCE = 0.002
"""Metres."""
ORIENTATION_TOLERANCE = 0.35
"""Radians. Wide, because an arm with five joints meets few orientations exactly."""
_KEY = "action_space.kinematics"
_ABSURD = 1e3
"""No pose holds a number this large, and far larger ones would overflow."""


class ToolSpace(ActionSpace, ABC):
    """An action is each arm's position and rotation, and then the grippers. The state gains the poses."""

    _kind: ActionKind
    _stem: str

    def __init__(
        self,
        kinematics: ArmModels,
        rotation: RotationName = "rotvec",
        position_tolerance: float = POSITION_TOLERANCE,
        orientation_tolerance: float = ORIENTATION_TOLERANCE,
        orientation_weight: float = ORIENTATION_WEIGHT,
    ) -> None:
        if rotation not in NOTATIONS:
            raise unknown_name("action_space.rotation", rotation, NOTATIONS)
        require_positive("action_space.position_tolerance", position_tolerance)
        require_positive("action_space.orientation_tolerance", orientation_tolerance)
        require_positive("action_space.orientation_weight", orientation_weight)
        self._kinematics, self._rotation, self._notation = kinematics, rotation, NOTATIONS[rotation]
        self._position_tolerance, self._weight = position_tolerance, orientation_weight
        self._orientation_tolerance = np.inf if rotation == "none" else orientation_tolerance
        self.restart()

    def attach(self, robot: RobotSpec) -> RobotSpec:
        require_joint_positions(robot, self._kind)
        arms = self._kinematics.arms(robot, _KEY)
        require_every_joint(arms, robot, _KEY)
        self._grippers = np.flatnonzero(~robot.arm_mask)
        width = len(tool_channels("", self._rotation))
        self._parts = {arm: slice(index * width, (index + 1) * width) for index, arm in enumerate(arms)}
        self._measured = {arm: [names(robot.state).index(name) for name in arm.names] for arm in arms}
        poses = (c for arm in arms for c in tool_channels(arm.prefix + POSE, self._rotation))
        moves = (c for arm in arms for c in tool_channels(arm.prefix + self._stem, self._rotation))
        action = (*moves, *(robot.action[column] for column in self._grippers))
        return msgspec.structs.replace(
            robot, state=(*robot.state, *poses), action=action, action_kind=self._kind
        )

    def view(self, observation: Observation) -> Observation:
        state = observation.state
        poses = [self._write(arm.pose(state[columns])) for arm, columns in self._measured.items()]
        return replace(observation, state=np.concatenate([state, *poses]))

    def align(self, rows: Array, previous: Array) -> Array:
        rows = rows.astype(float)
        for arm, part in self._parts.items():
            self._align(arm, rows[:, part][:, 3:], previous[arm.columns])
        return rows

    def to_command(self, action: Array, previous: Array) -> Array | None:
        command = previous.astype(float)
        command[self._grippers] = action[len(action) - len(self._grippers) :]
        for arm, part in self._parts.items():
            position, matrix = action[part][:3], self._read(action[part][3:])
            if matrix is None or not (np.abs(position) < _ABSURD).all():
                return None
            if (joints := self._move(arm, ToolPose(position, matrix), previous[arm.columns])) is None:
                return None
            command[arm.columns] = joints
        return command

    def to_action(self, command: Array, previous: Array) -> Array:
        moves = [self._describe(arm, command[arm.columns], previous[arm.columns]) for arm in self._parts]
        return np.concatenate([*map(self._write, moves), command[self._grippers]])

    @abstractmethod
    def _align(self, arm: Arm, rotations: Array, previous: Array) -> None:
        """Rewrite one arm's rotations in place. Here and below, arrays hold that arm's joints alone."""

    @abstractmethod
    def _move(self, arm: Arm, action: ToolPose, previous: Array) -> Array | None:
        """The joints that carry `action` out."""

    @abstractmethod
    def _describe(self, arm: Arm, command: Array, previous: Array) -> ToolPose:
        """The inverse of `_move`."""

    def _reach(self, arm: Arm, goal: ToolPose, seed: Array) -> Array | None:
        joints = arm.solve(goal, seed, self._weight)
        reached = arm.pose(joints)
        near = np.linalg.norm(reached.position - goal.position) <= self._position_tolerance
        turned = angle_between(reached.orientation, goal.orientation) <= self._orientation_tolerance
        return joints if near and turned else None

    def _read(self, numbers: Array) -> Array | None:
        return self._notation.read(np.array(numbers, float)) if (np.abs(numbers) < _ABSURD).all() else None

    def _write(self, pose: ToolPose) -> Array:
        return np.append(pose.position, self._notation.write(pose.orientation))
