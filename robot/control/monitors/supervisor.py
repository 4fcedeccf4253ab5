"""Several monitors as one, and the recovery motions that their alarms may ask for."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from policyloop.robot.control.monitors.base import Finding, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.joints import Positions
from policyloop.robot.control.monitors.rules import ticks
from policyloop.robot.control.monitors.surprise import checked, merged
from policyloop.robot.control.spaces.channels import DELTA, no_increment
from policyloop.robot.errors import ConfigError, argument, unknown_name
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names, require_positive

_REOPEN_S = 0.3
_LEAST_STEP = 0.004
_LEAST_STEP_M = 0.0008
_NEGATABLE = tuple(DELTA["base"] + part for part in ("x", "y", "z", "rx", "ry", "rz"))
"""The end-effector deltas that a change of sign undoes."""


class Recovery:
    """Opens the grippers if `reopen`, and then retreats. An episode may have `limit` recoveries.

    The retreat retraces the last `retrace` actions. Given a `pose`, as positions by joint name, it goes there
    instead, in a straight line in joint space that takes `pose_s`. Joints left out stay where they are.
    """

    def __init__(
        self,
        retrace: int = 15,
        pose: Mapping[str, float] | None = None,
        pose_s: float = 1.5,
        reopen: bool = False,
        limit: int = 3,
    ) -> None:
        for key, count in {"retrace": retrace, "limit": limit}.items():
            if not isinstance(count, int) or count < 0:
                raise ConfigError(f"recovery.{key} must be a whole number, 0 or more, not {count!r}.")
        if not isinstance(pose, Mapping | None):
            raise ConfigError(f"recovery.pose must name joints, such as {{elbow_flex: 0.5}}, not {pose!r}.")
        require_positive("recovery.pose_s", pose_s)
        self.limit = limit
        self._pose, self._pose_s, self._reopen = dict(pose or {}), pose_s, reopen
        self._executed: deque[Array] = deque(maxlen=retrace)

    def attach(self, robot: RobotSpec) -> None:
        self._robot, self._increments = robot, robot.increment_mask
        self._least_step = np.array([_LEAST_STEP_M if c.unit == "m" else _LEAST_STEP for c in robot.action])
        negatable = all(
            channel.is_gripper or channel.action_kind or channel.name.endswith(_NEGATABLE)
            for channel in robot.action
        )
        if robot.action_kind is ActionKind.EE_DELTA and self._executed.maxlen and not negatable:
            raise ConfigError(
                f"{robot.action_kind} actions can be retraced only in the base frame, with the rotation "
                f"rotvec or none. Set {argument('retrace', 0, key='monitor.recovery.retrace')}."
            )
        if self._reopen and robot.arm_mask.all():
            advice = argument("reopen", False, key="monitor.recovery.reopen")
            raise ConfigError(f"'{robot.name}' has no gripper. Set {advice}.")
        if self._pose:
            self._joints = Positions(robot, "monitor.recovery.pose")
            if self._joints.of_end_effectors:
                raise ConfigError(f"monitor.recovery.pose needs joint actions, not {robot.action_kind}.")
            _check_pose(self._pose, robot)

    def reset(self) -> None:
        self._executed.clear()

    def note(self, executed: Array) -> None:
        """Take an action that a later recovery may retrace. Standing still leaves nothing to retrace."""
        previous = self._executed[-1] if self._executed else np.inf
        step = np.where(self._increments, executed, executed - previous)
        if (np.abs(step) > self._least_step)[self._robot.arm_mask].any():
            self._executed.append(executed)

    def motion(self, scene: Scene) -> Array:
        """At least one action. What it retraces is forgotten, so that no action is undone twice."""
        grippers = ~self._robot.arm_mask
        pause = ticks(_REOPEN_S, self._robot) if self._reopen else 1
        still = np.tile(np.where(self._increments, no_increment(self._robot), scene.executed), (pause, 1))
        rows = np.vstack([still, self._to_pose(scene) if self._pose else self._retraced()])
        fully_open = np.array(
            [1.0 if channel.high is None else channel.high for channel in self._robot.action]
        )
        rows[:, grippers] = (fully_open if self._reopen else scene.executed)[grippers]
        self._executed.clear()
        return rows

    def _retraced(self) -> Array:
        rows = np.reshape(self._executed, (-1, len(self._increments)))[::-1]
        return np.where(self._increments, -rows, rows)

    def _to_pose(self, scene: Scene) -> Array:
        start = self._joints.measured(scene.observation.state)
        goal = np.array(
            [self._pose.get(name, now) for name, now in zip(self._joints.names, start, strict=True)]
        )
        eased = (1 - np.cos(np.linspace(0, math.pi, ticks(self._pose_s, self._robot) + 1)[1:, None])) / 2
        return self._joints.actions(start, start + eased * (goal - start))


def _check_pose(pose: Mapping[str, float], robot: RobotSpec) -> None:
    driven = {channel.name for channel in robot.action if not channel.is_gripper}
    joints = {channel.name: channel for channel in robot.state if channel.name in driven}
    for name, position in pose.items():
        if name not in joints:
            raise unknown_name("joint in recovery.pose", name, joints)
        joint = joints[name]
        low = -math.inf if joint.low is None else joint.low
        high = math.inf if joint.high is None else joint.high
        if not isinstance(position, int | float) or not (math.isfinite(position) and low <= position <= high):
            raise ConfigError(
                f"recovery.pose.{name} must lie between {low:g} and {high:g}, not {position!r}."
            )


class Supervisor(Monitor):
    """Runs each of `monitors` that is not None, every tick. The most severe verdict wins."""

    def __init__(self, recovery: Recovery | None = None, **monitors: Monitor | None) -> None:
        for name, monitor in monitors.items():
            if not isinstance(monitor, Monitor | None):
                raise ConfigError(f"monitor.{name} must be a Monitor, or null for none, not {monitor!r}.")
        self._monitors = [monitor for monitor in monitors.values() if monitor is not None]
        self._recovery = recovery or Recovery()
        self.guides = any(monitor.guides for monitor in self._monitors)
        self.cautions = any(monitor.cautions for monitor in self._monitors)
        self._recoveries = self._recovering_until = 0
        self._cameras: Sequence[str] = ()

    @property
    def notice(self) -> str:  # type: ignore[override]  # Only its monitors set one.
        return " ".join(dict.fromkeys(monitor.notice for monitor in self._monitors if monitor.notice))

    def attach(self, robot: RobotSpec) -> None:
        self._cameras = names(robot.cameras)
        self._recovery.attach(robot)
        for monitor in self._monitors:
            monitor.attach(robot)

    def reset(self) -> None:
        self._recoveries = self._recovering_until = 0
        self._recovery.reset()
        for monitor in self._monitors:
            monitor.reset()

    def resume(self) -> None:
        """A recovery that was under way has been dropped, and still counts towards the limit."""
        self._recovering_until = 0
        self._recovery.reset()
        for monitor in self._monitors:
            monitor.resume()

    def end_episode(self, success: bool) -> None:
        for monitor in self._monitors:
            monitor.end_episode(success)

    def check(self, scene: Scene) -> Finding:
        if scene.tick > self._recovering_until:
            self._recovery.note(scene.executed)
        finding = _merge([self._ask(monitor, scene) for monitor in self._monitors])
        if finding.verdict is not Verdict.STOP and scene.tick < self._recovering_until:
            return Finding(score=finding.score, threshold=finding.threshold, surprise=finding.surprise)
        return self._recover(scene, finding) if finding.verdict is Verdict.RECOVER else finding

    def _ask(self, monitor: Monitor, scene: Scene) -> Finding:
        if (finding := monitor.check(scene)).surprise is None:
            return finding
        return replace(finding, surprise=checked(finding.surprise, self._cameras, type(monitor).__name__))

    def _recover(self, scene: Scene, finding: Finding) -> Finding:
        if self._recoveries >= self._recovery.limit:
            cause = f"{finding.cause} No recovery is left (monitor.recovery.limit={self._recovery.limit})."
            return Finding(
                Verdict.STOP,
                finding.score,
                cause.lstrip(),
                threshold=finding.threshold,
                surprise=finding.surprise,
            )
        motion = self._recovery.motion(scene) if finding.motion is None else finding.motion
        self._recoveries += 1
        self._recovering_until = scene.tick + len(motion)
        return replace(finding, motion=motion)


def _merge(findings: list[Finding]) -> Finding:
    worst = max(findings, key=_severity, default=Finding())
    scored = next((finding for finding in findings if not math.isnan(finding.score)), worst)
    return replace(
        worst,
        score=scored.score,
        threshold=scored.threshold,
        caution=next((finding.caution for finding in (worst, *findings) if finding.caution), None),
        sudden=any(finding.sudden for finding in findings if finding.verdict is Verdict.REPLAN),
        surprise=merged(finding.surprise for finding in findings),
    )


def _severity(finding: Finding) -> tuple[Verdict, bool]:
    """A plain stop ends the episode, which another monitor's call for the operator must not undo."""
    return finding.verdict, finding.verdict is Verdict.STOP and not finding.calls_operator
