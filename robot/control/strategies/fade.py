"""Easing from the rows that are planned into a new chunk."""

from dataclasses import replace

import numpy as np

from policyloop.robot.control.strategies.base import SchedulerState
from policyloop.robot.control.timeline import Chunk

FADE_ROWS = 4


def cross_fade(chunk: Chunk, progress: SchedulerState, most_rows: int = FADE_ROWS) -> Chunk:
    """`chunk`, starting at this tick as the old plan and ending as itself. Grippers switch at once."""
    first = progress.tick - chunk.start
    length = min(most_rows, len(progress.timeline), chunk.end - progress.tick)
    if length <= 0:
        return chunk
    rows = chunk.rows.copy()
    overlap = rows[first : first + length]
    weights = np.linspace(1, 0, length)[:, None] * progress.robot.arm_mask
    overlap += weights * (progress.timeline.upcoming()[:length] - overlap)
    return replace(chunk, rows=rows)
