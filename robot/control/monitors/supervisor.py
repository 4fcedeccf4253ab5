"""Several monitors as one, with a bounded number of recoveries."""

import math
from dataclasses import replace

from policyloop.robot.control.monitors.base import Finding, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.recovery import Recovery
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import RobotSpec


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

    def attach(self, robot: RobotSpec) -> None:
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

    def check(self, scene: Scene) -> Finding:
        if scene.tick > self._recovering_until:
            self._recovery.note(scene.executed)
        finding = _merge([monitor.check(scene) for monitor in self._monitors])
        if finding.verdict is not Verdict.STOP and scene.tick < self._recovering_until:
            return Finding(score=finding.score, threshold=finding.threshold)
        return self._recover(scene, finding) if finding.verdict is Verdict.RECOVER else finding

    def _recover(self, scene: Scene, finding: Finding) -> Finding:
        if self._recoveries >= self._recovery.limit:
            cause = f"{finding.cause} No recovery is left (monitor.recovery.limit={self._recovery.limit})."
            return Finding(Verdict.STOP, finding.score, cause.lstrip(), threshold=finding.threshold)
        motion = self._recovery.motion(scene) if finding.motion is None else finding.motion
        self._recoveries += 1
        self._recovering_until = scene.tick + len(motion)
        return replace(finding, motion=motion)


def _merge(findings: list[Finding]) -> Finding:
    worst = max(findings, key=lambda finding: finding.verdict, default=Finding())
    scored = next((finding for finding in findings if not math.isnan(finding.score)), worst)
    return replace(
        worst,
        score=scored.score,
        threshold=scored.threshold,
        caution=next((finding.caution for finding in (worst, *findings) if finding.caution), None),
    )
