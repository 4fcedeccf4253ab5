"""A trained monitor: an image encoder, a predictor of how its features change, and its threshold.

The threshold comes from split conformal calibration (Angelopoulos and Bates, arXiv 2107.07511).
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_versioned_json
from policyloop.robot.spec import Array, Camera, PolicySpec

CARD = "monitor.json"
ENCODER = "monitor_encoder.onnx"
PREDICTOR = "monitor_predictor.onnx"
FORMAT = 1


class Card(Struct):
    format: int
    spec: PolicySpec
    """What it reads. `chunk_rows` is the number of ticks that the predictor looks ahead."""
    peaks: list[float]
    """The highest score of each held-out good episode."""
    cameras: tuple[Camera, ...]
    """As they were recorded, before resizing. The threshold holds for these cameras alone."""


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


def deviation(seen: Array, expected: Array, spread: Array) -> Array:
    """The score: how surprising the features are, on average.

    The logarithm makes many features that are off count for more than one that is far off. A moved object
    shifts many, while a flicker of one keypoint is common.
    """
    return np.asarray(np.log1p(((seen - expected) / spread) ** 2 / 9).mean(-1))


DEFAULT_RATE = 0.1


def episodes_needed(false_alarm_rate: float) -> int:
    return math.ceil(1 / false_alarm_rate - 1 - 1e-9)


def conformal_threshold(peaks: Sequence[float], false_alarm_rate: float) -> float:
    """The score that a new good episode exceeds with at most this probability.

    `peaks` are the highest scores of good episodes that were not trained on and are like the new one.
    """
    if not 0 < false_alarm_rate < 1:
        raise ConfigError(f"false_alarm_rate must lie between 0 and 1, such as 0.1, not {false_alarm_rate}.")
    if len(peaks) < (needed := episodes_needed(false_alarm_rate)):
        raise ConfigError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {needed} held-out good episodes, and "
            f"there are {len(peaks)}. Train on more episodes or with a larger validation_fraction, "
            "or ask for a higher false_alarm_rate."
        )
    rank = math.ceil((len(peaks) + 1) * (1 - false_alarm_rate) - 1e-9)
    return sorted(peaks)[rank - 1]
