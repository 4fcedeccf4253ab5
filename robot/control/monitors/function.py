"""A user's own function as a monitor."""

import traceback
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from policyloop.robot.control.monitors.base import Finding, Monitor, MonitorFault, Scene, Verdict
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.control.monitors.surprise import checked
from policyloop.robot.spec import RobotSpec, names

Check = Callable[[Scene], Verdict | Finding]


class FunctionMonitor(Monitor):
    """Calls `check` every tick. `name` stands for it in messages."""

    def __init__(self, check: Check, name: str = "check") -> None:
        self._check, self._name = check, name

    def attach(self, robot: RobotSpec) -> None:
        self._width, self._cameras = len(robot.action), names(robot.cameras)

    def check(self, scene: Scene) -> Finding:
        answer = self._call(scene)
        finding = Finding(answer) if isinstance(answer, Verdict) else answer
        if not isinstance(finding, Finding) or not isinstance(finding.verdict, Verdict):
            raise MonitorFault(
                f"The monitor {self._name} returned {answer!r} at tick {scene.tick}. "
                "It must return a Verdict, such as Verdict.CONTINUE, or a Finding."
            )
        if (motion := finding.motion) is not None and not self._is_playable(motion):
            raise MonitorFault(
                f"The monitor {self._name} returned a motion that cannot be executed. "
                f"It must be an array of actions, each of {self._width} finite numbers."
            )
        if finding.surprise is not None:
            finding = replace(finding, surprise=checked(finding.surprise, self._cameras, self._name))
        if finding.verdict is Verdict.CONTINUE or finding.cause:
            return finding
        return replace(finding, cause=f"The monitor {self._name} said {finding.verdict.name.lower()}.")

    def _call(self, scene: Scene) -> object:
        try:
            # The safety stage counts from the last action, so the function gets a copy.
            return self._check(replace(scene, executed=scene.executed.copy()))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise MonitorFault(
                f"The monitor {self._name} raised {error!r} at tick {scene.tick} "
                f"({place.filename}, line {place.lineno})."
            ) from error

    def _is_playable(self, motion: object) -> bool:
        if not isinstance(motion, np.ndarray) or motion.dtype.kind not in "fi":
            return False
        return motion.shape[1:] == (self._width,) and bool(np.isfinite(motion).all())


def supervised(target: str, check: Check, recovery: Recovery) -> Supervisor:
    """What `monitor=python` builds."""
    return Supervisor(recovery, function=FunctionMonitor(check, target))
