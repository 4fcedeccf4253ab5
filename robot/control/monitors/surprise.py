"""The maps in which monitors say where they were surprised: checking one, and merging several."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from policyloop.robot.control.monitors.base import MonitorFault
from policyloop.robot.spec import Array


def checked(surprise: object, cameras: Collection[str], monitor: str) -> dict[str, Array] | None:
    """A copy as float32, since a step outlives its tick and a monitor may reuse its arrays."""
    if surprise is None:
        return None
    said = f"The monitor {monitor} returned a surprise map"
    if not isinstance(surprise, Mapping):
        raise MonitorFault(
            f"{said} of the type {type(surprise).__name__}. It must be a dict of 2-D arrays by camera name."
        )
    for camera, cells in surprise.items():
        if camera not in cameras:
            raise MonitorFault(
                f"{said} for {camera!r}, which is no camera. The robot has: {', '.join(cameras) or 'none'}."
            )
        if not isinstance(cells, np.ndarray):
            raise MonitorFault(
                f"{said} for '{camera}' of the type {type(cells).__name__}. It must be a 2-D NumPy array."
            )
        if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "fiub":
            raise MonitorFault(
                f"{said} for '{camera}' of the shape {cells.shape} and the dtype {cells.dtype}. "
                "It must be a 2-D array of numbers, with at least one row and one column."
            )
    return {camera: np.array(cells, np.float32) for camera, cells in surprise.items()} or None


def merged(maps: Iterable[Mapping[str, Array] | None]) -> dict[str, Array] | None:
    """The highest value at each place, on the finest grid. A cell stays masked only if all masked it."""
    result: dict[str, Array] = {}
    for each in filter(None, maps):
        for camera, cells in each.items():
            if (other := result.get(camera)) is not None:
                rows, columns = np.maximum(cells.shape, other.shape)
                cells = np.fmax(_stretched(cells, rows, columns), _stretched(other, rows, columns))
            result[camera] = cells
    return result or None


def _stretched(cells: Array, rows: int, columns: int) -> Array:
    down = (2 * np.arange(rows) + 1) * cells.shape[0] // (2 * rows)
    across = (2 * np.arange(columns) + 1) * cells.shape[1] // (2 * columns)
    return np.asarray(cells[np.ix_(down, across)])
