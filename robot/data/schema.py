"""A recording's features: how they are declared, stored and summed up, and which robots may add to them."""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from policyloop.robot.data import depth, layout, stats, video
from policyloop.robot.data.columns import (
    ACTION,
    EXTRAS,
    LATER_COLUMNS,
    STATE,
    RowFormat,
    Source,
    video_sources,
)
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, Camera, RobotSpec, names

_LARGE_CELL = 1024
"""A column with more numbers than this in a row, such as a tactile image, is never loaded whole."""
_ROWS_AT_ONCE = 2**20


class Features:
    """Those that `spec` calls for, less what the dataset that is continued was begun without.

    `stored` has that dataset's feature keys. LeRobot needs the same features in every episode.
    """

    def __init__(self, spec: RobotSpec, stored: Collection[str] | None = None) -> None:
        self.format, fps = RowFormat(spec), round(spec.rate_hz)
        self.offered = video_sources(spec, stored or ())
        """Every camera and depth sensor, in the order in which a tick brings their frames."""
        declared = {key: self._column(key) for key in self.format.names}
        declared[EXTRAS] = layout.Feature("string", (1,))
        declared |= {key: _video(source, fps) for key, source in self.offered.items()}

        depths = [key for key, source in self.offered.items() if not isinstance(source, Camera)]
        optional = [*depths, *self.format.sensors, *LATER_COLUMNS]
        self.left_out = [key for key in optional if stored is not None and key not in stored]
        self.declared = {key: feature for key, feature in declared.items() if key not in self.left_out}
        self.videos = {key: source for key, source in self.offered.items() if key in self.declared}
        self.numeric = [key for key in self.format.names if key in self.declared]
        self.large = [key for key in self.numeric if math.prod(declared[key].shape) > _LARGE_CELL]
        self.inputs = [key for key in (STATE, ACTION, *self.format.sensors) if key in self.declared]
        """The columns that a model reads or predicts."""

    def table(self, rows: Array, extras: Sequence[str]) -> pa.Table:
        columns = {key: _to_arrow(rows[key]) for key in self.numeric}
        if EXTRAS in self.declared:
            columns[EXTRAS] = pa.array(extras, pa.string())
        return pa.table(columns)

    def video_stats(self, key: str, histogram: Array, frames: int) -> stats.Stats:
        """Colour is from 0 to 1, and depth in metres."""
        if isinstance(self.videos[key], Camera):
            return stats.image_stats(histogram, frames)
        metres, shares = depth.RECORDED.levels().astype(np.float64), histogram[0] / histogram.sum()
        seen, mean = metres[shares > 0], shares @ metres
        quantiles = metres[np.searchsorted(shares.cumsum(), list(stats.QUANTILES.values()))]
        values = [seen[0], seen[-1], mean, math.sqrt(shares @ (metres - mean) ** 2), *quantiles]
        found: stats.Stats = {name: [[[float(x)]]] for name, x in zip(stats.NAMES, values, strict=True)}
        return found | {"count": [frames]}

    def _column(self, key: str) -> layout.Feature:
        cell = self.format.dtype[key]
        return layout.Feature(cell.base.name, cell.shape or (1,), self.format.names[key])


class Summary(stats.ColumnSummary):
    """A column's statistics as LeRobot takes them: by the last axis, over the frames and the other axes."""

    def __init__(self, values: Array, sample_rows: float = math.inf) -> None:
        self._last_axis = values.shape[-1] if values.ndim > 1 else 1
        self._rows_per_frame = math.prod(values.shape[1:-1])
        super().__init__(np.empty((0, self._last_axis)), sample_rows)
        self.add(values)

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, self._last_axis)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            super().add(rows[start : start + _ROWS_AT_ONCE])

    def stats(self) -> stats.Stats:
        found = super().stats()
        return found and found | {"count": [math.ceil(found["count"][0] / self._rows_per_frame)]}


def episode_stats(values: Array) -> stats.Stats:
    """Never empty: an episode without a finite row gets zeros, to which a count of 0 gives no weight."""
    found = Summary(values, _ROWS_AT_ONCE).stats()
    return found or Summary(np.zeros_like(values[:1])).stats() | {"count": [0]}


def _video(source: Source, fps: int) -> layout.Feature:
    axes = ["height", "width", "channels"]
    if isinstance(source, Camera):
        return layout.Feature("video", (source.height, source.width, 3), axes, video.video_info(source, fps))
    return layout.Feature("video", (*source.shape[:2], 1), axes, depth.video_info(source, fps))


def _to_arrow(values: Array) -> pa.Array:
    """LeRobot stores a vector of one number as a plain scalar, and a larger array as lists of any length."""
    column = pa.array(values.flatten())
    if values.ndim == 2 and values.shape[1] > 1:
        return pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    for size in reversed(values.shape[1:]) if values.ndim > 2 else ():
        column = pa.ListArray.from_arrays(pa.array(np.arange(0, len(column) + 1, size), pa.int32()), column)
    return column


def require_same_robot(root: Path, spec: RobotSpec) -> None:
    if not (root / layout.SIDECAR).exists():
        raise ConfigError(
            f"Cannot resume {root}: it has no {layout.SIDECAR}, so policyloop did not record it. "
            "Choose another folder."
        )
    before, sensors = layout.read_sidecar(root), {sensor.name: sensor for sensor in spec.sensors}
    # A robot may have gained sensors, which the writer then leaves out.
    now = replace(spec, sensors=tuple(sensors[name] for name in names(before.sensors) if name in sensors))
    recorded, wanted = msgspec.to_builtins(before), msgspec.to_builtins(now)
    if difference := next(_differences("robot", recorded, wanted), None):
        raise ConfigError(f"Cannot resume {root}: {difference}. Use the same robot, or another folder.")


def _differences(where: str, recorded: object, wanted: object) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(wanted, dict):
        for key in (key for key in recorded if key != "unmeasured"):  # It changes nothing that is stored.
            yield from _differences(f"{where}.{key}", recorded[key], wanted[key])
    elif _has_named_items(recorded) and _has_named_items(wanted):
        old_names, new_names = [item["name"] for item in recorded], [item["name"] for item in wanted]
        if old_names != new_names:
            yield f"{where} was {old_names} and is now {new_names}"
        else:
            for name, old, new in zip(old_names, recorded, wanted, strict=True):
                yield from _differences(f"{where}.{name}", old, new)
    elif recorded != wanted:
        yield f"{where} was {recorded} and is now {wanted}"


def _has_named_items(node: object) -> TypeGuard[Sequence[dict[str, Any]]]:
    return isinstance(node, list | tuple) and all(isinstance(item, dict) for item in node)
