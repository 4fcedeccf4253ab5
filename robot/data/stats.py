"""The statistics that LeRobot normalises with, gathered an episode at a time."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from policyloop.robot.spec import Array, Image
from policyloop.robot.step import LARGEST

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
NAMES = ("min", "max", "mean", "std", *QUANTILES)

Stats = dict[str, list[Any]]


class ColumnSummary:
    """Exact moments and extremes of a column. Rows that hold a NaN or an infinity are left out.

    Quantiles are exact up to `sample_rows` rows, and beyond that come from a uniform sample of that size.
    """

    def __init__(self, values: Array, sample_rows: float = math.inf) -> None:
        width = math.prod(values.shape[1:])
        self._sample_rows = sample_rows
        self._count = 0
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._low, self._high = np.full(width, np.inf), np.full(width, -np.inf)
        self._sample, self._tickets = np.empty((0, width)), np.empty(0)
        self.add(values)

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, len(self._mean)).astype(np.float64)
        # A foreign float64 column can hold numbers whose squares overflow. LeRobot reads it as float32.
        rows = rows[np.isfinite(rows).all(axis=1)].clip(-LARGEST, LARGEST)
        if not len(rows):
            return
        # The pairwise update of Chan, Golub and LeVeque (1979), which stays precise for nanosecond clocks.
        shift = rows.mean(axis=0) - self._mean
        share = len(rows) / (self._count + len(rows))
        self._squares += len(rows) * rows.var(axis=0) + shift**2 * self._count * share
        self._mean += shift * share
        self._count += len(rows)
        self._low = np.minimum(self._low, rows.min(axis=0))
        self._high = np.maximum(self._high, rows.max(axis=0))
        self._resample(rows)

    def stats(self) -> Stats:
        """Empty if there was no finite row."""
        if not self._count:
            return {}
        quantiles = np.quantile(self._sample, list(QUANTILES.values()), axis=0)
        values = [self._low, self._high, self._mean, np.sqrt(self._squares / self._count), *quantiles]
        return _named(np.array(values), self._count)

    def _resample(self, rows: Array) -> None:
        """Every row draws a ticket, and the lowest tickets stay."""
        self._sample = np.concatenate([self._sample, rows])
        self._tickets = np.concatenate([self._tickets, np.random.default_rng(self._count).random(len(rows))])
        if len(self._sample) > self._sample_rows:
            size = int(self._sample_rows)
            kept = np.argpartition(self._tickets, size)[:size]
            self._sample, self._tickets = self._sample[kept], self._tickets[kept]


def episode_stats(values: Array) -> Stats:
    """Never empty: an episode without a finite row gets zeros, to which a count of 0 gives no weight."""
    return ColumnSummary(values).stats() or ColumnSummary(np.zeros_like(values)).stats() | {"count": [0]}


def no_pixels() -> Array:
    """A histogram, by colour and level, of nothing. Histograms of images and of episodes add up."""
    return np.zeros((3, 256), np.int64)


def count_pixels(image: Image) -> Array:
    """The histogram of an image, thinned to about 150 pixels a side as LeRobot does."""
    stride = max(1, max(image.shape) // 150)
    thinned = image[::stride, ::stride]
    return np.array([np.bincount(thinned[..., colour].ravel(), minlength=256) for colour in range(3)])


def image_stats(histogram: Array, frames: int) -> Stats:
    """Statistics by colour, from 0 to 1, in the shape (3, 1, 1)."""
    levels = np.arange(256) / 255
    shares = histogram / histogram.sum(axis=1, keepdims=True)
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    low = levels[(histogram > 0).argmax(axis=1)]
    high = levels[histogram.cumsum(axis=1).argmax(axis=1)]
    quantiles = [levels[(shares.cumsum(axis=1) >= q).argmax(axis=1)] for q in QUANTILES.values()]
    return _named(np.array([low, high, mean, std, *quantiles])[..., None, None], frames)


def _named(values: Array, count: int) -> Stats:
    return {**dict(zip(NAMES, values.tolist(), strict=True)), "count": [count]}


def numeric(columns: Mapping[str, Array]) -> dict[str, Array]:
    return {key: values for key, values in columns.items() if values.dtype.kind in "biuf" and values.size}


def histogram_of(images: Iterable[Image]) -> Array:
    return sum(map(count_pixels, images), no_pixels())
