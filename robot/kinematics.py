"""Where an arm's tool is. Configuration supplies an implementation, so that `robot` needs no simulator."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from robot.spec import Array


class ToolPose(NamedTuple):
    """In the model's world frame."""

    position: Array
    """x, y and z in metres."""
    orientation: Array
    """The 3 x 3 rotation whose columns are the tool's axes."""


class Kinematics(Protocol):
    @property
    def joints(self) -> tuple[str, ...]:
        """The joints that move the tool, from the base outwards."""

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        """The pose at these positions, in radians or metres. Names beyond `self.joints` are ignored."""
