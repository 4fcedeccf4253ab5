"""End-effector actions, as poses or as deltas, carried out by inverse kinematics on joint positions."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.spaces.base import ActionSpace
from policyloop.robot.control.spaces.channels import DELTA, POSE, RotationName, end_effector_channels
from policyloop.robot.control.spaces.joint import kept_channels, require_joint_positions
from policyloop.robot.control.spaces.rotations import NOTATIONS, angle_between, within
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


class EndEffectorSpace(ActionSpace, ABC):
    """An action is each arm's position and rotation, and then any grippers and base.

    The state gains the poses.
    """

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
        self._passed = np.flatnonzero(~robot.position_mask)
        width = len(end_effector_channels("", self._rotation))
        self._parts = {arm: slice(index * width, (index + 1) * width) for index, arm in enumerate(arms)}
        self._measured = {arm: [names(robot.state).index(name) for name in arm.names] for arm in arms}
        poses = (c for arm in arms for c in end_effector_channels(arm.prefix + POSE, self._rotation))
        moves = (c for arm in arms for c in end_effector_channels(arm.prefix + self._stem, self._rotation))
        action = (*moves, *(kept_channels(robot)[column] for column in self._passed))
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
        command[self._passed] = action[len(action) - len(self._passed) :]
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
        return np.concatenate([*map(self._write, moves), command[self._passed]])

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


_SAME_RAD = 0.3
"""A rotation this near to one of the last chunk may be blended with it, and so is written like it."""


class EePose(EndEffectorSpace):
    """Actions say where each end effector should be.

    Without a rotation, it keeps the orientation that it had at the restart, as far as it can.
    """

    _kind, _stem = ActionKind.EE_POSE, POSE

    def restart(self) -> None:
        self._kept: dict[Arm, Array] = {}
        self._last_chunk: dict[Arm, tuple[Array, Array]] = {}

    def _align(self, arm: Arm, rotations: Array, previous: Array) -> None:
        if arm not in self._last_chunk:
            now = arm.pose(previous).orientation
            self._last_chunk[arm] = now[None], self._notation.write(now)[None]
        (old_matrices, old_numbers), matrices, written = self._last_chunk[arm], [], list[Array]()
        for numbers in rotations:
            if (matrix := self._read(numbers)) is None:
                continue
            angles = angle_between(old_matrices, matrix)
            is_new = written and angles.min() > _SAME_RAD
            numbers[:] = self._notation.nearest(
                numbers, written[-1] if is_new else old_numbers[angles.argmin()]
            )
            matrices.append(matrix)
            written.append(numbers)
        if written:
            self._last_chunk[arm] = np.array(matrices), np.array(written)

    def _move(self, arm: Arm, action: ToolPose, previous: Array) -> Array | None:
        if self._rotation == "none":
            action = action._replace(orientation=self._kept.setdefault(arm, arm.pose(previous).orientation))
        return self._reach(arm, action, previous)

    def _describe(self, arm: Arm, command: Array, previous: Array) -> ToolPose:
        return arm.pose(command)


class EeDelta(EndEffectorSpace):
    """A delta moves the end effector's point and turns it about that point, on the axes of the `frame`.

    It adds to the last goal, so that what the solver missed does not pile up as drift. Once a limit has
    changed a command, it adds to that command's pose, so that no motion is stored up behind the limit.
    """

    _kind = ActionKind.EE_DELTA

    def __init__(
        self,
        kinematics: ArmModels,
        frame: Literal["base", "tool"] = "base",
        rotation: RotationName = "rotvec",
        position_tolerance: float = POSITION_TOLERANCE,
        orientation_tolerance: float = ORIENTATION_TOLERANCE,
        orientation_weight: float = ORIENTATION_WEIGHT,
    ) -> None:
        if frame not in DELTA:
            raise unknown_name("action_space.frame", frame, DELTA)
        super().__init__(kinematics, rotation, position_tolerance, orientation_tolerance, orientation_weight)
        self._in_tool_frame, self._stem = frame == "tool", DELTA[frame]

    def restart(self) -> None:
        self._last: dict[Arm, tuple[Array, ToolPose]] = {}

    def _align(self, arm: Arm, rotations: Array, previous: Array) -> None:
        no_turn = self._notation.write(np.eye(3))
        for numbers in rotations:
            if self._read(numbers) is not None:
                numbers[:] = self._notation.nearest(numbers, no_turn)

    def _move(self, arm: Arm, action: ToolPose, previous: Array) -> Array | None:
        if not action.position.any() and np.array_equal(action.orientation, np.eye(3)):
            return previous
        now = arm.pose(previous)
        position, orientation = self._origin(arm, now, previous)
        if self._in_tool_frame:
            # On the axes that it really has, which a missing joint can keep from the goal's.
            axes = now.orientation
            action = ToolPose(axes @ action.position, axes @ action.orientation @ axes.T)
        goal = ToolPose(position + action.position, action.orientation @ orientation)
        if (joints := self._reach(arm, goal, previous)) is not None:
            self._last[arm] = joints, goal
        return joints

    def _origin(self, arm: Arm, now: ToolPose, previous: Array) -> ToolPose:
        if arm not in self._last or not np.array_equal(self._last[arm][0], previous):
            return now
        # A turn that the arm cannot make would otherwise add up until every goal was out of reach.
        position, orientation = self._last[arm][1]
        return ToolPose(position, within(orientation, now.orientation, self._orientation_tolerance / 2))

    def _describe(self, arm: Arm, command: Array, previous: Array) -> ToolPose:
        start, end = arm.pose(previous), arm.pose(command)
        travel, axes = end.position - start.position, start.orientation
        if self._in_tool_frame:
            return ToolPose(axes.T @ travel, axes.T @ end.orientation)
        return ToolPose(travel, end.orientation @ axes.T)
