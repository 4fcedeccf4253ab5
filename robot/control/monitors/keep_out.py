"""Notices a plan that would take the tool into a box."""

from collections.abc import Sequence

import numpy as np

from robot.control.monitors.base import Finding, Scene, Verdict
from robot.control.monitors.joints import Joints
from robot.control.monitors.rule import Response, Rule, ticks
from robot.errors import ConfigError
from robot.kinematics import Kinematics
from robot.spec import Array, RobotSpec, require_positive


class KeepOut(Rule):
    """`low` and `high` are the box's corners, in metres. Only the tool's point is checked, not the links."""

    def __init__(
        self,
        kinematics: Kinematics,
        low: Sequence[float],
        high: Sequence[float],
        verdict: Response = "stop",
        lookahead_s: float = 0.5,
    ) -> None:
        super().__init__(verdict)
        require_positive("keep_out.lookahead_s", lookahead_s)
        self._kinematics, self._lookahead_s = kinematics, lookahead_s
        self._low, self._high = _corner("low", low), _corner("high", high)
        if not (self._low < self._high).all():
            raise ConfigError(f"keep_out.low must be below keep_out.high on each axis, not {low} and {high}.")

    def attach(self, robot: RobotSpec) -> None:
        self._joints = Joints(robot, "monitor.keep_out")
        self._lookahead, self._period_s = ticks(self._lookahead_s, robot), robot.period_s
        if not set(self._kinematics.joints) <= set(self._joints.names):
            raise ConfigError(
                f"monitor.keep_out.kinematics has the joints {list(self._kinematics.joints)}, but "
                f"'{robot.name}' has {self._joints.names}. Give it a model of this arm."
            )

    def check(self, scene: Scene) -> Finding:
        # Each new plan plays a row before it can be judged, so replanning alone could creep through the box.
        tool = self._tool(self._joints.measured(scene.observation.state))
        if ((self._low <= tool) & (tool <= self._high)).all():
            return Finding(Verdict.STOP, cause="The tool is inside the keep-out box.")
        return super().check(scene)

    def violation(self, scene: Scene) -> str | None:
        here = self._joints.measured(scene.observation.state)
        path = self._joints.path(here, scene.upcoming[: self._lookahead])
        entries = np.flatnonzero(self._crosses(np.array([self._tool(joints) for joints in (here, *path)])))
        if not len(entries):
            return None
        seconds = (entries[0] + 1) * self._period_s
        return f"The plan would take the tool into the keep-out box in {seconds:.2f} s."

    def _tool(self, positions: Array) -> Array:
        return self._kinematics.forward(dict(zip(self._joints.names, positions, strict=True))).position

    def _crosses(self, points: Array) -> Array:
        """Whether each line from a point to the next meets the box. A fast tool could skip a thin one."""
        steps = np.diff(points, axis=0)
        steps[steps == 0] = 1e-12
        shares = (np.stack([self._low, self._high])[:, None] - points[:-1]) / steps
        return np.asarray(shares.min(0).max(1).clip(min=0) <= shares.max(0).min(1).clip(max=1))


def _corner(key: str, value: object) -> Array:
    if isinstance(value, list | tuple) and len(value) == 3 and all(isinstance(n, int | float) for n in value):
        return np.array(value, float)
    raise ConfigError(f"keep_out.{key} must be [x,y,z] in metres, such as [0.1,-0.1,0], not {value!r}.")
