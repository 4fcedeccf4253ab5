"""Alarms when the images do not change as the executed actions predict.

After VLA-Corrector (arXiv 2607.01804). Here the predictor learns its own uncertainty, so that a change is
judged against what is usual at that moment of the task.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from policyloop.robot.control.binding import Binding
from policyloop.robot.control.monitors import latent_model
from policyloop.robot.control.monitors.base import Caution, Finding, Guidance, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.dense_scorer import DenseScorer
from policyloop.robot.control.monitors.latent_model import CARD, CAUSE, Prediction, VectorScorer
from policyloop.robot.control.monitors.rolling_median import RollingMedian, cosine_score
from policyloop.robot.control.monitors.threshold import (
    DEFAULT_RATE,
)
from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.files import read_format
from policyloop.robot.spec import Camera, RobotSpec, require_positive

log = logging.getLogger(__name__)

_THRESHOLDS = ("conformal", "rolling_median")
_VERDICTS = {
    "replan": Verdict.REPLAN,
    "recover": Verdict.RECOVER,
    "operator": Verdict.STOP,
    "stop": Verdict.STOP,
}
_REFIT = (
    "To fit one to this robot, record good rollouts without a monitor, run `policyloop train fit=monitor "
    "dataset=RUN out=runs/monitor`, and"
)
_EVENT_S = 0.3
"""An alarm this soon after the last reports the same event, such as an object that is still moving."""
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
        false_alarms_per_minute: float | None = None,
        mask: Mapping[str, Sequence[float] | Sequence[Sequence[float]]] | None = None,
        recalibrate: bool | None = None,
        verdict: str | None = None,
        replans: int | None = None,
    ) -> None:
        self._resize = resize
        # A run stores these, so that a resume notices a change. None is what an earlier release did.
        self.folder, self.false_alarm_rate, self.threshold = (
            Path(folder).resolve(),
            false_alarm_rate,
            threshold,
        )
        self.alert_horizon, self.alert_ticks, self.guidance = alert_horizon, alert_ticks, guidance
        self.false_alarms_per_minute, self.mask = false_alarms_per_minute, mask or None
        self.recalibrate, self.verdict, self.replans = recalibrate, verdict, replans
        self._check_options()
        self._scorer = self._load(Path(folder))
        self._caution = Caution(alert_horizon, alert_ticks) if alert_ticks else None
        self.cautions, self.guides = self._caution is not None, guidance > 0
        self.recovers = verdict == "recover"
        self._event_ticks = _EVENT_S * self._scorer.card.spec.rate_hz
        self._has_warned = False
        self.reset()

    def attach(self, robot: RobotSpec) -> None:
        card = self._scorer.card
        try:
            self._binding = Binding(robot, card.spec, "monitor")
            if not self._resize and not self._scorer.accepts(robot.cameras):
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
        self._events, self.notice = 0, ""
        self._scorer.reset()
        self.resume()

    def resume(self) -> None:
        self._scorer.forget()
        self._previous_tick = -1
        self._quiet_until, self._alarmed_tick = 0, -math.inf
        self._rolling = RollingMedian()

    def end_episode(self, success: bool) -> None:
        if success and self.recalibrate and isinstance(self._scorer, DenseScorer):
            self._scorer.recalibrate()

    def check(self, scene: Scene) -> Finding:
        if scene.tick != self._previous_tick + 1:  # Stale observations were skipped.
            self._scorer.forget()
        self._previous_tick = scene.tick
        observation, binding = scene.observation, self._binding
        images = np.array(list(binding.images(observation, self._scorer.resize).values()))
        executed = binding.to_model(scene.executed[None], observation.state)[0]
        scored = self._scorer.score(images, binding.state(observation.state), executed, scene.plan_age)
        if scored is None:
            return Finding()
        self._post(self._scorer.notice)
        finding, prediction = scored
        if self.threshold == "conformal":
            alarm = finding.score > finding.threshold
        else:
            before, seen, expected, spread = prediction
            score = cosine_score(expected - before, seen - before, float(np.linalg.norm(spread)))
            # Its threshold is for a smoothed score.
            alarm, finding = self._rolling.fires(score), Finding(score=score, cause=CAUSE)
        if not alarm or scene.tick < self._quiet_until:
            return replace(finding, cause="")
        return self._alarm(scene, finding, prediction)

    def _load(self, folder: Path) -> DenseScorer | VectorScorer:
        asked = [key for key in ("false_alarms_per_minute", "mask", "recalibrate") if getattr(self, key)]
        if self.replans and self.verdict in (None, "replan"):
            raise ConfigError(
                f"monitor.replans needs a verdict to follow, such as {setting('monitor.verdict', 'stop')}."
            )
        if asked and self.threshold != "conformal":
            raise ConfigError(f"monitor.{asked[0]} does not go with monitor.threshold={self.threshold}.")
        rate = self.false_alarm_rate
        if read_format(folder / CARD) != latent_model.FORMAT:
            return DenseScorer(folder, rate, self.false_alarms_per_minute, self.mask)
        if asked:
            raise ConfigError(
                f"monitor.{asked[0]} needs a dense monitor, which the one in {folder} is not. "
                "Fit one with `policyloop train fit=monitor dataset=RUN`."
            )
        return VectorScorer(folder, rate if self.threshold == "conformal" else None)

    def _alarm(self, scene: Scene, finding: Finding, prediction: Prediction) -> Finding:
        guidance = self._guidance(scene, prediction) if self.guides else None
        # Until the predictor starts from a frame after the event, it would only report that event again.
        self._quiet_until = scene.tick + self._scorer.start_afresh()
        self._events += scene.tick - self._alarmed_tick > self._event_ticks
        self._alarmed_tick = scene.tick
        verdict = (self.verdict or "replan") if self._events > (self.replans or 0) else "replan"
        return replace(
            finding,
            verdict=_VERDICTS[verdict],
            calls_operator=verdict == "operator",
            caution=self._caution,
            guidance=guidance,
        )

    def _guidance(self, scene: Scene, prediction: Prediction) -> Guidance:
        still = np.where(self._increments, 0.0, scene.executed)
        actions = np.vstack([still, still + _PROBE * np.eye(len(still))])
        changes = self._scorer.changes(self._binding.to_model(actions, scene.observation.state))
        return Guidance(actions, changes, prediction.expected - prediction.seen, self.guidance)

    def _post(self, notice: str) -> None:
        self.notice = notice
        if notice and not self._has_warned:
            self._has_warned = True
            log.warning(notice)

    def _check_options(self) -> None:
        if self.threshold not in _THRESHOLDS:
            raise unknown_name("monitor.threshold", self.threshold, _THRESHOLDS)
        if self.verdict not in (None, *_VERDICTS):
            raise unknown_name("monitor.verdict", str(self.verdict), _VERDICTS)
        require_positive("monitor.alert_horizon", self.alert_horizon)
        for key, count in {"alert_horizon": self.alert_horizon, "replans": self.replans or 0}.items():
            if not isinstance(count, int) or count < 0:
                raise ConfigError(f"monitor.{key} must be a whole number, 0 or more, not {count!r}.")
        for key, value in {"alert_ticks": self.alert_ticks, "guidance": self.guidance}.items():
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise ConfigError(
                    f"monitor.{key} must be 0, which is off, or a positive number, not {value!r}."
                )
        if not isinstance(self.recalibrate, bool | None):
            raise ConfigError(f"monitor.recalibrate must be true or false, not {self.recalibrate!r}.")
        if self.false_alarms_per_minute is not None:
            require_positive("monitor.false_alarms_per_minute", self.false_alarms_per_minute)
            if self.false_alarm_rate != DEFAULT_RATE:
                raise ConfigError(
                    "Set monitor.false_alarm_rate or monitor.false_alarms_per_minute, not both."
                )


def _sizes(cameras: tuple[Camera, ...]) -> str:
    return ", ".join(f"{camera.name} ({camera.width} x {camera.height})" for camera in cameras)
