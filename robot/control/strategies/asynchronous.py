"""Ask ahead by the measured delay, and cross-fade into the chunk when it lands."""

from dataclasses import replace

import numpy as np

from robot.control.strategies.base import Order, Progress, Strategy
from robot.control.timeline import Chunk
from robot.errors import ConfigError


class Async(Strategy):
    """The fade takes `fade` rows at most, since a long one delays the reaction. Grippers switch at once."""

    name = "async"

    def __init__(self, fade: int = 4) -> None:
        if fade < 0:
            raise ConfigError(f"strategy.fade must be 0 or more rows, not {fade}.")
        self._fade = fade

    def ask(self, progress: Progress) -> Order | None:
        return Order() if progress.is_due else None

    def merge(self, chunk: Chunk, progress: Progress) -> None:
        first = progress.tick - chunk.start
        length = min(self._fade, len(progress.timeline), chunk.end - progress.tick)
        if length > 0:
            weights = np.linspace(1, 0, length)[:, None] * progress.robot.arm_mask
            rows = chunk.rows.copy()
            overlap = rows[first : first + length]
            overlap += weights * (progress.timeline.upcoming()[:length] - overlap)
            chunk = replace(chunk, rows=rows)
        super().merge(chunk, progress)
