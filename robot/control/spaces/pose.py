"""Actions that say where each tool should be."""

import numpy as np

from policyloop.robot.control.spaces.channels import POSE
from policyloop.robot.control.spaces.rotations import angle_between
from policyloop.robot.control.spaces.tool import ToolSpace
from policyloop.robot.kinematics import Arm, ToolPose
from policyloop.robot.spec import ActionKind, Array

_SAME_RAD = 0.3
"""A row this near to one of the last chunk may be blended with it, and so is written like it."""


class EePose(ToolSpace):
    """Without a rotation, the tool keeps the orientation that it had at the restart, as far as it can."""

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
