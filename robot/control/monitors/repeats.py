"""Telling a frame that a camera has given before. Its picture is older than its tick's joints."""

import cv2
import numpy as np

from policyloop.robot.spec import Array

MOST_REPEATS = 3
"""After that many in a row, the scene is still or the camera has frozen, and frames count as new again."""
_SAME_LEVELS, _SAME_SHARE = (5, 30), 0.3
"""A frame is a repeat if no cell changed by more than this share of the last frame's change, kept within
these levels. Compression makes a repeat differ, and more so where things move."""


class Repeats:
    """Takes an episode's frames one after another. Only the (camera, row, column) `visible` cells count."""

    def __init__(self, visible: Array) -> None:
        self._visible = visible.astype(np.uint8)
        self._last: Array | None = None
        self._change, self._run = np.zeros((2, len(visible)))

    def add(self, cells: Array) -> Array:
        """For each camera, whether its part of the (camera, row, column, 3) `cells` is a repeat."""
        last, self._last = self._last, cells
        if last is not None:
            pairs = zip(cells, last, self._visible, strict=True)
            change = np.array([cv2.norm(new, old, cv2.NORM_INF, visible) for new, old, visible in pairs])
            self._run = (self._run + 1) * (change <= (_SAME_SHARE * self._change).clip(*_SAME_LEVELS))
            self._change = np.where(self._run == 1, self._change, change)
        return np.asarray((self._run > 0) & (self._run <= MOST_REPEATS))
