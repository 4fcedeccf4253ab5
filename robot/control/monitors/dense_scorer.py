"""From the dense model's measures to one score, its threshold, and words for where the trouble is."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.robot.control.monitors.base import Finding
from policyloop.robot.control.monitors.dense_model import (
    FORMAT,
    GRID,
    Card,
    DenseModel,
    Deviation,
    parse_mask,
    resize,
)
from policyloop.robot.control.monitors.latent_model import CARD, Prediction
from policyloop.robot.control.monitors.threshold import Calibration, Scale, episode_rate
from policyloop.robot.files import read_versioned_json
from policyloop.robot.spec import Array, Camera, names

_LONGEST_LESSON_S = 3600
"""Only this much of an episode is kept to recalibrate from, since one may last for days."""


class DenseScorer:
    """`per_minute`, if given, stands in for the `rate` an episode."""

    resize = staticmethod(resize)

    def __init__(
        self, folder: Path, rate: float, per_minute: float | None, mask: Mapping[str, Any] | None
    ) -> None:
        self.card = card = read_versioned_json(folder / CARD, Card, FORMAT)
        self._cameras = names(card.spec.cameras)
        self._model = DenseModel(
            folder,
            card.spec,
            card.episode_s,
            card.tolerated,
            card.mask,
            parse_mask("monitor.mask", mask, self._cameras),
        )
        self.forget, self.changes = self._model.forget, self._model.changes
        rate = rate if per_minute is None else episode_rate(per_minute, card.episode_s)
        self._calibration = Calibration(card.peaks, rate)
        self._scale = Scale(np.array(card.centres), np.array(card.spreads))
        self._hidden = np.where(self._model.masked, np.nan, 0)
        self.reset()

    def accepts(self, cameras: Sequence[Camera]) -> bool:
        """Another resolution shows the same view, and another aspect ratio does not."""
        aspects = {camera.name: camera.width / camera.height for camera in cameras}
        fitted = self.card.cameras
        return all(
            math.isclose(each.width / each.height, aspects[each.name], rel_tol=0.01) for each in fitted
        )

    def reset(self) -> None:
        self._model.reset()
        self.notice = ""
        self._scores: deque[float] = deque(maxlen=round(_LONGEST_LESSON_S * self.card.spec.rate_hz))

    def score(
        self, images: Array, state: Array, executed: Array, plan_age: int
    ) -> tuple[Finding, Prediction] | None:
        if (found := self._model.compare(images, state, executed, plan_age)) is None:
            return None
        scores, limit = self._scale.scores(found.measures), self._calibration.limit
        self._scores.append(score := float(scores.max()))
        self._watch_scene(found)
        alarming = self._scale.measures(limit)[:-1].reshape(*found.surprise.shape[:2], 1, 1)
        surprise = dict(zip(self._cameras, (found.surprise / alarming).max(0) + self._hidden, strict=True))
        cause = self._cause(int(scores.argmax()), found) if score > limit else ""
        sudden = bool((scores[: len(self._cameras)] > limit).any())
        finding = Finding(score=score, threshold=limit, surprise=surprise, cause=cause, sudden=sudden)
        return finding, found.prediction

    def start_afresh(self) -> int:
        """Returns the ticks until a score no longer reaches back before this frame."""
        self._model.forget(keep_newest=True)
        return 0

    def recalibrate(self) -> None:
        """Learn from a good episode. A long one counts as several of the length that the rate is for."""
        if self._scores:
            count = max(1, round(len(self._scores) / self.card.spec.rate_hz / self.card.episode_s))
            for part in np.array_split(np.array(self._scores), count):
                self._calibration.add(float(part.max()))
            self._scores.clear()

    def _cause(self, measure: int, found: Deviation) -> str:
        gap, camera = divmod(measure, len(self._cameras))
        if gap == len(found.gaps):
            return "The task is not getting on as it did in the good episodes."
        down, across = (3 * index // GRID for index in divmod(found.surprise[gap, camera].argmax(), GRID))
        place = f"{('top ', '', 'bottom ')[down]}{('left', 'centre', 'right')[across]}"
        span = "one tick" if found.gaps[gap] == 1 else f"{found.gaps[gap]} ticks"
        return (
            f"Over {span}, the {place} of '{self._cameras[camera]}' did not change as the actions predicted."
        )

    def _watch_scene(self, found: Deviation) -> None:
        levels = zip(self._cameras, found.strangeness, self.card.strangest, strict=True)
        if drifted := [f"'{camera}'" for camera, now, most in levels if now > most]:
            self.notice = (
                f"The scene in {' and '.join(drifted)} has drifted from what the monitor was fitted on, so "
                "its false-alarm rate may not hold. Check the camera's place, or fit the monitor anew."
            )
        elif self._calibration.is_exhausted:
            self.notice = "The monitor's threshold has risen as far as it may. Fit the monitor anew."
