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
from policyloop.robot.control.monitors import dense_model, latent_model
from policyloop.robot.control.monitors.base import Caution, Finding, Guidance, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.dense_model import DenseModel, Deviation, parse_mask
from policyloop.robot.control.monitors.latent_model import CARD, LatentModel, Prediction, deviation
from policyloop.robot.control.monitors.rolling_median import RollingMedian, cosine_score
from policyloop.robot.control.monitors.threshold import (
    DEFAULT_RATE,
    Calibration,
    conformal_threshold,
    episode_rate,
)
from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.files import read_format, read_versioned_json
from policyloop.robot.spec import Array, Camera, RobotSpec, names, require_positive

log = logging.getLogger(__name__)

_THRESHOLDS = ("conformal", "rolling_median")
_VERDICTS = {
    "replan": Verdict.REPLAN,
    "recover": Verdict.RECOVER,
    "operator": Verdict.STOP,
    "stop": Verdict.STOP,
}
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
        is_dense = read_format(Path(folder, CARD)) != latent_model.FORMAT
        self._scorer = (_DenseScorer if is_dense else _VectorScorer)(Path(folder), self)
        self._caution = Caution(alert_horizon, alert_ticks) if alert_ticks else None
        self.cautions, self.guides = self._caution is not None, guidance > 0
        self.recovers = verdict == "recover"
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
        self._alarms, self.notice = 0, ""
        self._scorer.reset()
        self.resume()

    def resume(self) -> None:
        self._scorer.model.forget()
        self._previous_tick = -1
        self._quiet_until = 0
        self._rolling = RollingMedian()

    def end_episode(self, success: bool) -> None:
        if success and self.recalibrate and isinstance(self._scorer, _DenseScorer):
            self._scorer.recalibrate()

    def check(self, scene: Scene) -> Finding:
        if scene.tick != self._previous_tick + 1:  # Stale observations were skipped.
            self._scorer.model.forget()
        self._previous_tick = scene.tick
        frame = self._binding.frame(scene.tick, scene.observation)
        executed = self._binding.to_model(scene.executed[None], scene.observation.state)[0]
        scored = self._scorer.score(
            np.stack(list(frame.images.values())), frame.state, executed, scene.plan_age
        )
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
            alarm, finding = self._rolling.fires(score), Finding(score=score, cause=_CAUSE)
        if not alarm or scene.tick < self._quiet_until:
            return replace(finding, cause="")
        return self._alarm(scene, finding, prediction)

    def _alarm(self, scene: Scene, finding: Finding, prediction: Prediction) -> Finding:
        guidance = self._guidance(scene, prediction) if self.guides else None
        # Until the predictor starts from a frame after the event, it would only report that event again.
        self._quiet_until = scene.tick + self._scorer.start_afresh()
        self._alarms += 1
        verdict = (self.verdict or "replan") if self._alarms > (self.replans or 0) else "replan"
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
        changes = self._scorer.model.changes(self._binding.to_model(actions, scene.observation.state))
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
        if self.threshold != "conformal" and (self.recalibrate or self.false_alarms_per_minute or self.mask):
            raise ConfigError(
                "monitor.threshold=rolling_median takes no recalibrate, false_alarms_per_minute or mask."
            )


class _VectorScorer:
    """Scores with a model of format 1."""

    notice = ""

    def __init__(self, folder: Path, options: LatentMonitor) -> None:
        self.model = LatentModel(folder)
        self.card = self.model.card
        for key in ("false_alarms_per_minute", "mask", "recalibrate"):
            if getattr(options, key):
                raise ConfigError(
                    f"monitor.{key} needs a dense monitor, and the one in {folder} has an encoder's features. "
                    "Fit one with `policyloop train fit=monitor dataset=RUN`."
                )
        is_conformal = options.threshold == "conformal"
        self._limit = (
            conformal_threshold(self.card.peaks, options.false_alarm_rate) if is_conformal else math.nan
        )

    def accepts(self, cameras: Sequence[Camera]) -> bool:
        return set(self.card.cameras) <= set(cameras)

    def reset(self) -> None:
        pass

    def score(
        self, images: Array, state: Array, executed: Array, _: int
    ) -> tuple[Finding, Prediction] | None:
        if (prediction := self.model.compare(images, state, executed)) is None:
            return None
        score = float(deviation(*prediction[1:]))
        return Finding(score=score, threshold=self._limit, cause=_CAUSE), prediction

    def start_afresh(self) -> int:
        """Returns the ticks until a score no longer reaches back before this frame."""
        return self.model.gap


class _DenseScorer:
    """Scores with a dense model, and watches whether the scene is still the one that it was fitted on."""

    def __init__(self, folder: Path, options: LatentMonitor) -> None:
        self.card = card = read_versioned_json(folder / CARD, dense_model.Card, dense_model.FORMAT)
        self._cameras = names(card.spec.cameras)
        self.model = DenseModel(
            folder, card.spec, card.mask, parse_mask("monitor.mask", options.mask, self._cameras)
        )
        per_minute = options.false_alarms_per_minute
        rate = options.false_alarm_rate if per_minute is None else episode_rate(per_minute, card.episode_s)
        self._calibration = Calibration(card.peaks, rate)
        self._scales = np.array(card.scales, np.float32)[..., None, None]
        self._hidden = np.where(self.model.masked, np.nan, 0).astype(np.float32)
        self._ticks_an_episode = card.episode_s * card.spec.rate_hz
        self.reset()

    def accepts(self, cameras: Sequence[Camera]) -> bool:
        """Another resolution shows the same view, and another aspect ratio does not."""
        aspects = {camera.name: camera.width / camera.height for camera in cameras}
        return all(
            math.isclose(each.width / each.height, aspects[each.name], rel_tol=0.01)
            for each in self.card.cameras
        )

    def reset(self) -> None:
        self.model.reset()
        self.notice = ""
        self._scores: list[float] = []

    def score(
        self, images: Array, state: Array, executed: Array, plan_age: int
    ) -> tuple[Finding, Prediction] | None:
        if (found := self.model.compare(images, state, executed, plan_age)) is None:
            return None
        scores, limit = found.surprise / self._scales, self._calibration.limit
        self._scores.append(score := float(scores.max()))
        self._watch_scene(found)
        surprise = dict(zip(self._cameras, scores.max(0) / limit + self._hidden, strict=True))
        cause = self._cause(scores, found) if score > limit else ""
        return Finding(score=score, threshold=limit, surprise=surprise, cause=cause), found.prediction

    def start_afresh(self) -> int:
        self.model.forget(keep_newest=True)
        return 0

    def recalibrate(self) -> None:
        """A long episode counts as several, since the rate is for episodes as long as the fitted ones."""
        if self._scores:
            count = max(1, round(len(self._scores) / self._ticks_an_episode))
            for part in np.array_split(self._scores, count):
                self._calibration.add(float(part.max()))
            self._scores.clear()

    def _cause(self, scores: Array, found: Deviation) -> str:
        gap, camera, row, column = np.unravel_index(scores.argmax(), scores.shape)
        down, across = (3 * index // dense_model.GRID for index in (row, column))
        place = f"{('top ', '', 'bottom ')[down]}{('left', 'centre', 'right')[across]}"
        span = "one tick" if found.gaps[gap] == 1 else f"{found.gaps[gap]} ticks"
        return (
            f"Over {span}, the {place} of '{self._cameras[camera]}' did not change as the actions predicted."
        )

    def _watch_scene(self, found: Deviation) -> None:
        drifted = [
            f"'{camera}'"
            for camera, now, most in zip(self._cameras, found.strangeness, self.card.strangest, strict=True)
            if now > most
        ]
        if drifted:
            self.notice = (
                f"The scene in {' and '.join(drifted)} has drifted from what the monitor was fitted on, so its "
                "false-alarm rate may not hold. Check the camera's place, or fit the monitor anew."
            )
        elif self._calibration.is_exhausted:
            self.notice = "The monitor's threshold has risen as far as it may. Fit the monitor anew."


def _sizes(cameras: tuple[Camera, ...]) -> str:
    return ", ".join(f"{camera.name} ({camera.width} x {camera.height})" for camera in cameras)
