"""A monitor of format 1: an encoder that makes one vector of all images, and a predictor of its change."""

import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from policyloop.robot.control.monitors.base import Finding
from policyloop.robot.control.monitors.threshold import conformal_threshold
from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.files import read_versioned_json
from policyloop.robot.images import fit
from policyloop.robot.spec import Array, Camera, PolicySpec

CARD = "monitor.json"
ENCODER = "monitor_encoder.onnx"
PREDICTOR = "monitor_predictor.onnx"
FORMAT = 1
CAUSE = "The images did not change as the actions predicted."


class Card(Struct):
    format: int
    spec: PolicySpec
    """What it reads. `chunk_rows` is the number of ticks that the predictor looks ahead."""
    peaks: list[float]
    """The highest score of each held-out good episode."""
    cameras: tuple[Camera, ...]
    """As they were recorded, before resizing. The threshold holds for these cameras alone."""


class Prediction(NamedTuple):
    """Features, as flat arrays."""

    before: Array
    seen: Array
    expected: Array
    spread: Array
    """The usual error of each."""


class LatentModel:
    """Arrays have a leading batch axis, and are in the order and units of the card's spec."""

    def __init__(self, folder: Path) -> None:
        self.card = read_versioned_json(folder / CARD, Card, FORMAT)
        self._encoder = OnnxGraph(folder / ENCODER)
        self._predictor = OnnxGraph(folder / PREDICTOR)

    def encode(self, images: Array) -> Array:
        """(batch, camera, height, width, 3) uint8 to (batch, feature)."""
        return self._encoder(images)[0]

    def predict(self, features: Array, state: Array, actions: Array) -> tuple[Array, Array]:
        """The features expected after (batch, tick, action) `actions`, and the usual error of each."""
        expected, spread = self._predictor(features, state, actions.astype(np.float32))
        return expected, spread


class VectorScorer:
    """Takes an episode's frames one after another, as `DenseScorer` does. No `rate` means no threshold."""

    notice = ""
    resize = staticmethod(fit)

    def __init__(self, folder: Path, rate: float | None) -> None:
        self._model = LatentModel(folder)
        self.card = self._model.card
        self._limit = math.nan if rate is None else conformal_threshold(self.card.peaks, rate)
        self._gap = self.card.spec.chunk_rows
        self._seen: deque[tuple[Array, Array]] = deque(maxlen=self._gap + 1)
        self._executed: deque[Array] = deque(maxlen=self._gap)
        self.reset = self.forget = self._seen.clear

    def accepts(self, cameras: Sequence[Camera]) -> bool:
        return set(self.card.cameras) <= set(cameras)

    def score(
        self, images: Array, state: Array, executed: Array, _: int
    ) -> tuple[Finding, Prediction] | None:
        features = self._model.encode(images[None])
        self._seen.append((features, state[None]))
        self._executed.append(executed)
        if len(self._seen) <= self._gap:
            return None
        before, state_before = self._seen[0]
        expected, spread = self._model.predict(before, state_before, np.array([self._executed]))
        finding = Finding(
            score=float(deviation(features, expected, spread)[0]), threshold=self._limit, cause=CAUSE
        )
        return finding, Prediction(before[0], features[0], expected[0], spread[0])

    def start_afresh(self) -> int:
        return self._gap

    def changes(self, actions: Array) -> Array:
        """(action, feature): how the newest features would change if each of `actions` were held."""
        features, state = (np.repeat(each, len(actions), 0) for each in self._seen[-1])
        held = actions[:, None].repeat(self._gap, 1)
        return np.asarray(self._model.predict(features, state, held)[0] - features)


def deviation(seen: Array, expected: Array, spread: Array) -> Array:
    """The score: how surprising the features are, on average.

    The logarithm makes many features that are off count for more than one that is far off. A moved object
    shifts many, while a flicker of one keypoint is common.
    """
    return np.asarray(np.log1p(((seen - expected) / spread) ** 2 / 9).mean(-1))
