"""An episode that is being collected."""

from dataclasses import replace

import numpy as np

from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.columns import REPEATED, RowFormat
from policyloop.robot.data.quality import assess
from policyloop.robot.evaluation.folder import RunLog
from policyloop.robot.step import Step


class Take:
    """One episode on its way to the dataset. Its last step waits, since it must say whether it succeeded."""

    def __init__(self, loop: ControlLoop, log: RunLog) -> None:
        self.log = log
        self._rate_hz, self._format = loop.spec.rate_hz, RowFormat(loop.spec)
        self._rows: list[bytes] = []
        self._repeated: list[bool] = []
        self._last: Step | None = None
        if log.recorder is not None:
            log.recorder.begin(loop.instruction)

    def add(self, step: Step) -> None:
        last, self._last = self._last, step
        before, now = last.observation.images if last else {}, step.observation.images
        self._rows.append(self._format.pack(step))
        self._repeated.append(any(np.array_equal(before[camera], now[camera]) for camera in before))
        if last is not None and self.log.recorder is not None:
            self.log.recorder.add(last)

    def flags(self, result: EpisodeResult) -> dict[str, str]:
        table = np.frombuffer(b"".join(self._rows), self._format.dtype)
        columns = {key: table[key] for key in self._format.names} | {REPEATED: np.array(self._repeated)}
        return assess(columns, {"overruns": result.overruns}, self._rate_hz).flags

    def keep(self, result: EpisodeResult) -> None:
        if self._last is not None and self.log.recorder is not None:
            self.log.recorder.add(replace(self._last, success=result.success))
        self.log.add(result)
