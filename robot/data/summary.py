"""The statistics of a whole dataset, in the shapes and the units that it stores them in.

LeRobot keeps one number for each element of a vector, for each index along the last axis of a larger array,
and for each colour. Depth has one, in the unit that it was recorded in.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policyloop.robot.data.depth import Quantizer
from policyloop.robot.data.layout import Feature, Info
from policyloop.robot.data.stats import (
    QUANTILES,
    ColumnSummary,
    Stats,
    episode_stats,
    histogram_of,
    image_stats,
    numeric,
)
from policyloop.robot.spec import Array
from policyloop.robot.step import LARGEST

MOMENTS = ("mean", "std", "min", "max")
PIXEL_TOLERANCE = 0.05
"""Stored image statistics come from before compression, and LeRobot's from some of the frames."""
_DEPTH_SAMPLE = 20_000
_FARTHEST_MEAN_M = 30
"""Where a dataset states no unit of depth, a mean above this is taken to be in millimetres."""


class Pixels(NamedTuple):
    """What is known of one episode's frames of a video or image feature."""

    stats: Stats
    histogram: Array | None = None


def stored_array(stored: Any, name: str) -> Array | None:
    """One of a feature's stored statistics, or None if it is absent or is not numbers."""
    try:
        return None if stored[name] is None else np.array(stored[name], np.float64)
    except (KeyError, TypeError, ValueError, IndexError):
        return None


class Summary:
    """Statistics over every frame that is added. Numbers are kept, and images only summed up.

    `stored` holds the statistics that the dataset came with, which tell their shapes and units.
    """

    def __init__(self, info: Info, stored: Mapping[str, Any]) -> None:
        self.frames = 0
        self.info, self._stored = info, stored
        self._columns: dict[str, list[Array]] = defaultdict(list)
        self._pixels: dict[str, list[Pixels]] = defaultdict(list)

    def add(self, columns: Mapping[str, Array], pixels: Mapping[str, Pixels]) -> None:
        self.frames += len(columns["episode_index"])
        for key, values in numeric(columns).items():
            self._columns[key].append(values)
        for key, found in pixels.items():
            self._pixels[key].append(found)

    def measure(self, key: str, frames: Iterable[Array], length: int) -> Pixels:
        """The statistics of `length` frames: RGB, or depth in metres."""
        if not self.info.features[key].is_depth:
            histogram = histogram_of(frames)
            return Pixels(image_stats(histogram, length), histogram)
        summary, scale = ColumnSummary(np.empty((0, 1)), _DEPTH_SAMPLE), self._depth_scale(key)
        for frame in frames:
            stride = max(1, max(frame.shape) // 150)
            summary.add(frame[::stride, ::stride].astype(np.float64) * scale)
        return Pixels(_shaped(summary.stats(), (1, 1, 1), length))

    def wrong_pixels(self, key: str, stored: Any, actual: Stats) -> list[str]:
        """The stored statistics of a video or image feature that its frames contradict."""
        found = {name: stored_array(stored, name) for name in MOMENTS}
        true = {name: np.array(actual[name]) for name in MOMENTS}
        feature = self.info.features[key]
        if feature.is_depth:
            bounds = _depth_bounds(feature, self._depth_scale(key), true)
        else:
            bounds = dict.fromkeys(MOMENTS, (-PIXEL_TOLERANCE, 1 + PIXEL_TOLERANCE))
            bounds["mean"] = true["mean"] - PIXEL_TOLERANCE, true["mean"] + PIXEL_TOLERANCE
        return [
            name
            for name, values in found.items()
            if values is None
            or values.shape != true[name].shape
            or not ((bounds[name][0] <= values) & (values <= bounds[name][1])).all()
        ]

    def keep_if_right(self, key: str, stored: Any, measured: Pixels) -> Pixels:
        """Stored statistics were taken before compression, so they are truer than measured ones."""
        if self.wrong_pixels(key, stored, measured.stats):
            return measured
        if not np.any(stored["std"]) and np.any(measured.stats["std"]):
            return measured  # Some releases of LeRobot overflow, and store no spread at all.
        usable = {name: value for name, value in stored.items() if value is not None}
        return Pixels(measured.stats | usable | {"count": measured.stats["count"]})

    def finite_rows(self, key: str) -> Array:
        """A column for each number in the feature's statistics, and a row for each sample of them."""
        rows: Array = np.concatenate([self._rows(key, values)[0] for values in self._columns[key]])
        rows = rows.astype(np.float64)
        return rows[np.isfinite(rows).all(axis=1)].clip(-LARGEST, LARGEST)

    def stats(self) -> dict[str, Stats]:
        """What `meta/stats.json` should hold. A column without a finite row is left out."""
        found = {}
        for key, parts in self._columns.items():
            if len(rows := self.finite_rows(key)):
                first, shape = self._rows(key, parts[0])
                count = max(1, len(rows) * len(parts[0]) // len(first))
                found[key] = _shaped(ColumnSummary(rows).stats() | self._quantiles(key, rows), shape, count)
        return found | {key: _pooled(parts) for key, parts in self._pixels.items()}

    def episode_stats(self, key: str, values: Array) -> Stats:
        """Those of one episode's column. They are never empty."""
        rows, shape = self._rows(key, values)
        found = episode_stats(rows)
        return _shaped(found, shape, found["count"][0] * len(values) // len(rows))

    def _quantiles(self, key: str, rows: Array) -> Stats:
        """Those that the dataset stores besides the usual ones."""
        stored = self._stored.get(key)
        wanted = [name for name in stored if re.fullmatch(r"q\d\d", name)] if isinstance(stored, dict) else []
        return {
            name: np.quantile(rows, int(name[1:]) / 100, axis=0).tolist()
            for name in wanted
            if name not in QUANTILES
        }

    def _rows(self, key: str, values: Array) -> tuple[Array, tuple[int, ...]]:
        """The values as samples of the numbers in their statistics, and the shape of those."""
        if values.ndim <= 2:
            rows = values.reshape(len(values), -1)
            return rows, rows.shape[1:]
        cell, mean = values.shape[1:], stored_array(self._stored.get(key), "mean")
        shape = mean.shape if mean is not None and _fits(mean.shape, cell) else cell[-1:]
        padded = (1,) * (values.ndim - len(shape)) + shape
        pooled_first = sorted(range(values.ndim), key=lambda axis: padded[axis] > 1)
        return values.transpose(pooled_first).reshape(-1, np.prod(shape)), shape

    def _depth_scale(self, key: str) -> int:
        """From metres to the unit of the feature's statistics."""
        unit = self.info.features[key].details.get("depth_unit")
        if unit is None and (mean := stored_array(self._stored.get(key), "mean")) is not None:
            unit = "m" if mean.size == 1 and mean.item() < _FARTHEST_MEAN_M else "mm"
        return 1 if unit == "m" else 1000


def _fits(shape: tuple[int, ...], cell: tuple[int, ...]) -> bool:
    """Whether statistics of this shape can normalise an array of that one."""
    pairs = zip(reversed(shape), reversed(cell), strict=False)
    return 0 < len(shape) <= len(cell) and all(size in (1, whole) for size, whole in pairs)


def _shaped(stats: Stats, shape: tuple[int, ...], count: int) -> Stats:
    found = {name: np.reshape(values, shape).tolist() for name, values in stats.items() if name != "count"}
    return found | {"count": [count]}


def _depth_bounds(feature: Feature, scale: int, true: Mapping[str, Array]) -> dict[str, tuple[Any, Any]]:
    """Where statistics of some of the frames, from before they were quantised, can lie."""
    quantizer = Quantizer.from_info(feature.details) if feature.dtype == "video" else None
    floor = max(quantizer.depth_min if quantizer else 0, 0) + 0.002
    slack = 0.02 * true["mean"] + 0.1 * true["std"] + floor * scale
    # What lay beyond the video's range was stored at its end, and may have been any distance away.
    beyond = np.inf if quantizer and true["max"] >= 0.999 * quantizer.depth_max * scale else 0
    return {
        "mean": (true["mean"] - slack, true["mean"] + slack + beyond),
        "std": (true["std"] / 2 - slack, true["std"] * 2 + slack + beyond),
        "min": (-np.inf, true["mean"] + slack + beyond),
        "max": (true["mean"] - slack, np.inf),
    }


def _pooled(parts: Sequence[Pixels]) -> Stats:
    """The moments are exact. So are the quantiles if each part has a histogram, or else they are averages."""
    counts = [part.stats["count"][0] for part in parts]
    histograms = [part.histogram for part in parts if part.histogram is not None]
    if len(histograms) == len(parts):
        return image_stats(np.sum(histograms, axis=0), sum(counts))
    each = {name: np.array([part.stats[name] for part in parts]) for name in (*MOMENTS, *QUANTILES)}
    found = {name: np.average(values, axis=0, weights=counts) for name, values in each.items()}
    variances = each["std"] ** 2 + (each["mean"] - found["mean"]) ** 2
    found["std"] = np.sqrt(np.average(variances, axis=0, weights=counts))
    found["min"], found["max"] = each["min"].min(axis=0), each["max"].max(axis=0)
    return {name: values.tolist() for name, values in found.items()} | {"count": [sum(counts)]}
