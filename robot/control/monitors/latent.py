"""Alarms when the images do not change as the executed actions predict.

After VLA-Corrector (arXiv 2607.01804). Here the predictor is given every action in between and learns its
own uncertainty, so that a change is judged against what is usual at that moment of the task.
"""

import math
from collections import deque
from pathlib import Path

import numpy as np

from policyloop.robot.control.binding import Binding
from policyloop.robot.control.monitors.base import Caution, Finding, Guidance, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.latent_model import (
    DEFAULT_RATE,
    LatentModel,
    conformal_threshold,
    deviation,
)
from policyloop.robot.control.monitors.rolling_median import RollingMedian, cosine_score
from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.spec import Array, Camera, RobotSpec, require_positive

_THRESHOLDS = ("conformal", "rolling_median")
_CAUSE = "The images did not change as the actions predicted."
_REFIT = (
    "To fit one to this robot, record good rollouts without a monitor, run `policyloop train fit=monitor "
    "dataset=RUN out=runs/monitor`, and"
)
_PROBE = 0.01
"""The step along each action channel, in the robot's units, at which guidance samples the predictor."""


class LatentMonitor(Monitor):
    """`folder` was written by `policyloop train`. The options are those of `configs/monitor/latent.yaml`."""

    def __init__(
        self,
        folder: Path | str,
        false_alarm_rate: float = DEFAULT_RATE,
        *,
        threshold: str = "conformal",
        alert_horizon: int = 8,
        alert_ticks: int = 0,
        guidance: float = 0.0,
        resize: bool = False,
    ) -> None:
        self._resize = resize
        # A run stores these, so that a resume notices a change.
        self.folder, self.false_alarm_rate, self.threshold = (
            Path(folder).resolve(),
            false_alarm_rate,
            threshold,
        )
        self.alert_horizon, self.alert_ticks, self.guidance = alert_horizon, alert_ticks, guidance
        _check_options(threshold, alert_horizon, alert_ticks, guidance)
        self._model = LatentModel(Path(folder))
        conformal = threshold == "conformal"
        self._limit = conformal_threshold(self._model.card.peaks, false_alarm_rate) if conformal else None
        self._caution = Caution(alert_horizon, alert_ticks) if alert_ticks else None
        self.cautions = self._caution is not None
        self._guidance_rate, self.guides = guidance, guidance > 0
        self._gap = self._model.card.spec.chunk_rows
        self._seen: deque[tuple[Array, Array]] = deque(maxlen=self._gap)
        self._executed: deque[Array] = deque(maxlen=self._gap)
        self.reset()

    def attach(self, robot: RobotSpec) -> None:
        card = self._model.card
        try:
            self._binding = Binding(robot, card.spec, "monitor")
            if not self._resize and not set(card.cameras) <= set(robot.cameras):
                raise ConfigError(
                    f"The monitor was fitted for the cameras {_sizes(card.cameras)}, and '{robot.name}' has "
                    f"{_sizes(robot.cameras)}. If only the resolution differs, add "
                    f"{setting('monitor.resize', True)}."
                )
        except ConfigError as error:
            use = for_caller("pass load_monitor('runs/monitor')", "add monitor.path=runs/monitor")
            raise ConfigError(f"{error} {_REFIT} {use}.") from None
        self._increments = robot.increment_mask

    def reset(self) -> None:
        self._seen.clear()
        self._executed.clear()
        self._previous_tick = -1
        self._quiet_until = 0
        self._rolling = RollingMedian()

    def check(self, scene: Scene) -> Finding:
        if scene.tick != self._previous_tick + 1:  # Stale observations were skipped.
            self._seen.clear()
        self._previous_tick = scene.tick
        frame = self._binding.frame(scene.tick, scene.observation)
        features = self._model.encode(np.stack(list(frame.images.values()))[None])
        self._executed.append(self._binding.to_model(scene.executed[None], scene.observation.state)[0])
        finding = self._judge(scene, features) if len(self._seen) == self._gap else Finding()
        self._seen.append((features, frame.state[None]))
        return finding

    def _judge(self, scene: Scene, features: Array) -> Finding:
        before, state = self._seen[0]
        expected, spread = self._model.predict(before, state, np.array([self._executed]))
        if self._limit is None:
            tiny = float(np.linalg.norm(spread))
            score = cosine_score((expected - before)[0], (features - before)[0], tiny)
            alarm, limit = self._rolling.fires(score), math.nan  # Its threshold is for a smoothed score.
        else:
            score = float(deviation(features, expected, spread)[0])
            alarm, limit = score > self._limit, self._limit
        if not alarm or scene.tick < self._quiet_until:
            return Finding(score=score, threshold=limit)
        # Until the predictor starts from a frame after the event, it would only report that event again.
        self._quiet_until = scene.tick + self._gap
        guidance = self._guidance(scene, features, expected) if self.guides else None
        return Finding(
            Verdict.REPLAN, score, _CAUSE, caution=self._caution, guidance=guidance, threshold=limit
        )

    def _guidance(self, scene: Scene, features: Array, expected: Array) -> Guidance:
        still = np.where(self._increments, 0.0, scene.executed)
        actions = np.vstack([still, still + _PROBE * np.eye(len(still))])
        state = scene.observation.state
        held = self._binding.to_model(actions, state)[:, None].repeat(self._gap, 1)
        joints = np.tile(self._binding.state(state), (len(actions), 1))
        outcomes, _ = self._model.predict(np.tile(features, (len(actions), 1)), joints, held)
        return Guidance(actions, outcomes - features, (expected - features)[0], self._guidance_rate)


def _check_options(threshold: str, alert_horizon: int, alert_ticks: int, guidance: float) -> None:
    if threshold not in _THRESHOLDS:
        raise unknown_name("monitor.threshold", threshold, _THRESHOLDS)
    require_positive("monitor.alert_horizon", alert_horizon)
    if not isinstance(alert_horizon, int):
        raise ConfigError(f"monitor.alert_horizon must be a whole number of actions, not {alert_horizon!r}.")
    for key, value in {"alert_ticks": alert_ticks, "guidance": guidance}.items():
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ConfigError(f"monitor.{key} must be 0, which is off, or a positive number, not {value!r}.")


def _sizes(cameras: tuple[Camera, ...]) -> str:
    return ", ".join(f"{camera.name} ({camera.width} x {camera.height})" for camera in cameras)
