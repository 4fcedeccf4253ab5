"""Actions that say how each tool should move in one tick."""

from typing import Literal

import numpy as np

from policyloop.robot.control.spaces.channels import DELTA, RotationName
from policyloop.robot.control.spaces.rotations import within
from policyloop.robot.control.spaces.tool import ORIENTATION_TOLERANCE, POSITION_TOLERANCE, ToolSpace
from policyloop.robot.errors import unknown_name
from policyloop.robot.kinematics import ORIENTATION_WEIGHT, Arm, ArmModels, ToolPose
from policyloop.robot.spec import ActionKind, Array


class EeDelta(ToolSpace):
    """A delta moves the tool's point and turns the tool about it, on the axes of the `frame`.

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
            # On the axes that the tool really has, which a missing joint can keep from the goal's.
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
