"""Notices a plan that would take the tool into a box."""

from collections.abc import Sequence

import numpy as np

from policyloop.robot.control.monitors.base import Finding, Scene, Verdict
from policyloop.robot.control.monitors.joints import Positions
from policyloop.robot.control.monitors.rule import Response, Rule, ticks
from policyloop.robot.control.workspace import corner
from policyloop.robot.errors import ConfigError
from policyloop.robot.kinematics import ArmModels
from policyloop.robot.spec import Array, RobotSpec, require_positive


class KeepOut(Rule):
    """`low` and `high` are the box's corners, in metres. Only the tool's point is checked, not the links.

    Each arm is checked in its own model's frame. End-effector actions give the points without a model.
    """

    def __init__(
        self,
        kinematics: ArmModels,
        low: Sequence[float],
        high: Sequence[float],
        verdict: Response = "stop",
        lookahead_s: float = 0.5,
    ) -> None:
        super().__init__(verdict)
        require_positive("keep_out.lookahead_s", lookahead_s)
        self._kinematics, self._lookahead_s = kinematics, lookahead_s
        self._low, self._high = corner("keep_out.low", low), corner("keep_out.high", high)
        if not (self._low < self._high).all():
            raise ConfigError(f"keep_out.low must be below keep_out.high on each axis, not {low} and {high}.")

    def attach(self, robot: RobotSpec) -> None:
        self._watched = Positions(robot, "monitor.keep_out")
        self._lookahead, self._period_s = ticks(self._lookahead_s, robot), robot.period_s
        if not self._watched.of_tools:
            self._arms = self._kinematics.arms(robot, "monitor.keep_out.kinematics")

    def check(self, scene: Scene) -> Finding:
        # Each new plan plays a row before it can be judged, so replanning alone could creep through the box.
        tools = self._tools(self._watched.measured(scene.observation.state))
        if ((self._low <= tools) & (tools <= self._high)).all(1).any():
            return Finding(Verdict.STOP, cause="The tool is inside the keep-out box.")
        return super().check(scene)

    def violation(self, scene: Scene) -> str | None:
        here = self._watched.measured(scene.observation.state)
        path = self._watched.path(here, scene.upcoming[: self._lookahead])
        tracks = np.stack([self._tools(positions) for positions in (here, *path)], axis=1)
        entries = np.flatnonzero(np.any([self._crosses(track) for track in tracks], axis=0))
        if not len(entries):
            return None
        seconds = (entries[0] + 1) * self._period_s
        return f"The plan would take the tool into the keep-out box in {seconds:.2f} s."

    def _tools(self, positions: Array) -> Array:
        """One point for each arm."""
        if self._watched.of_tools:
            return positions[[channel.unit == "m" for channel in self._watched.channels]].reshape(-1, 3)
        return np.array([arm.pose(positions[arm.columns]).position for arm in self._arms])

    def _crosses(self, points: Array) -> Array:
        """Whether each line from a point to the next meets the box. A fast tool could skip a thin one."""
        steps = np.diff(points, axis=0)
        steps[steps == 0] = 1e-12
        shares = (np.stack([self._low, self._high])[:, None] - points[:-1]) / steps
        return np.asarray(shares.min(0).max(1).clip(min=0) <= shares.max(0).min(1).clip(max=1))
