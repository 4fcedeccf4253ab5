"""Alarms when the images do not change as the executed actions predict.

After VLA-Corrector (arXiv 2607.01804). Here the predictor is given every action in between and learns its
own uncertainty, so that a change is judged against what is usual at that moment of the task.
"""

from collections import deque
from pathlib import Path

import numpy as np

from robot.control.binding import Binding
from robot.control.monitors.base import Finding, Monitor, Scene, Verdict
from robot.control.monitors.conformal import conformal_threshold
from robot.control.monitors.latent_model import LatentModel, deviation
from robot.spec import Array, RobotSpec


class LatentMonitor(Monitor):
    """`folder` was written by `policyloop train`. `false_alarm_rate` is the share of good episodes."""

    def __init__(self, folder: Path | str, false_alarm_rate: float = 0.1) -> None:
        self._model = LatentModel(Path(folder))
        self.threshold = conformal_threshold(self._model.card.peaks, false_alarm_rate)
        self._gap = self._model.card.spec.chunk_rows
        self._seen: deque[tuple[Array, Array]] = deque(maxlen=self._gap)
        self._executed: deque[Array] = deque(maxlen=self._gap)
        self.reset()

    def attach(self, robot: RobotSpec) -> None:
        self._binding = Binding(robot, self._model.card.spec, "monitor")

    def reset(self) -> None:
        self._seen.clear()
        self._executed.clear()
        self._previous_tick = -1
        self._quiet_until = 0

    def check(self, scene: Scene) -> Finding:
        if scene.tick != self._previous_tick + 1:  # Stale observations were skipped.
            self._seen.clear()
        self._previous_tick = scene.tick
        frame = self._binding.frame(scene.tick, scene.observation)
        features = self._model.encode(np.stack(list(frame.images.values()))[None])
        self._executed.append(self._binding.to_model(scene.executed[None], scene.observation.state)[0])
        finding = self._judge(scene.tick, features) if len(self._seen) == self._gap else Finding()
        self._seen.append((features, frame.state[None]))
        return finding

    def _judge(self, tick: int, features: Array) -> Finding:
        score = float(
            deviation(features, *self._model.predict(*self._seen[0], np.array([self._executed])))[0]
        )
        if score <= self.threshold or tick < self._quiet_until:
            return Finding(score=score)
        # Until the predictor starts from a frame after the event, it would only report that event again.
        self._quiet_until = tick + self._gap
        return Finding(Verdict.REPLAN, score)
