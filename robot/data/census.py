"""A whole dataset's statistics, over every frame. Numbers are kept; images are only counted by level."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from policyloop.robot.data import stats
from policyloop.robot.spec import Array, Image
from policyloop.robot.step import LARGEST


class Census:
    def __init__(self) -> None:
        self.frames = 0
        self._columns: dict[str, list[Array]] = defaultdict(list)
        self._histograms: dict[str, Array] = defaultdict(stats.no_pixels)

    def add(self, columns: Mapping[str, Array], histograms: Mapping[str, Array]) -> None:
        self.frames += len(columns["episode_index"])
        for key, values in numeric(columns).items():
            self._columns[key].append(values.reshape(len(values), -1))
        for key, histogram in histograms.items():
            self._histograms[key] += histogram

    def finite_rows(self, key: str) -> Array:
        rows = np.concatenate(self._columns[key]).astype(np.float64)
        return rows[np.isfinite(rows).all(axis=1)].clip(-LARGEST, LARGEST)

    def stats(self) -> dict[str, stats.Stats]:
        """What `meta/stats.json` should hold. A column without a finite row is left out."""
        found = {key: stats.ColumnSummary(self.finite_rows(key)).stats() for key in self._columns}
        found |= {key: stats.image_stats(pixels, self.frames) for key, pixels in self._histograms.items()}
        return {key: values for key, values in found.items() if values}


def numeric(columns: Mapping[str, Array]) -> dict[str, Array]:
    return {key: values for key, values in columns.items() if values.dtype.kind in "biuf" and values.size}


def histogram_of(images: Iterable[Image]) -> Array:
    return sum(map(stats.count_pixels, images), stats.no_pixels())
