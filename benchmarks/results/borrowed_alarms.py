"""The control for the monitor: as many alarms as it raised, but at the ticks of other episodes."""

import json
from pathlib import Path

from policyloop.robot.control.monitors import Finding, Monitor, Scene, Verdict


class BorrowedAlarms(Monitor):
    """Episode k gets the alarms that episode k + 1 had in the run whose results are at `path`."""

    def __init__(self, path: str) -> None:
        self._alarms = [episode["alarm_ticks"] for episode in json.loads(Path(path).read_text())["episodes"]]
        self._lender = 0

    def reset(self) -> None:
        self._lender = (self._lender + 1) % len(self._alarms)

    def check(self, scene: Scene) -> Finding:
        return Finding(Verdict.REPLAN if scene.tick in self._alarms[self._lender] else Verdict.CONTINUE)
