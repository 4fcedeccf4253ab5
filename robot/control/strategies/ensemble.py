"""Average every chunk that covers a tick: ACT's temporal ensembling (arXiv 2304.13705)."""

import math
from dataclasses import replace

import numpy as np

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy
from policyloop.robot.control.timeline import Chunk
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import PolicySpec


class Ensemble(Strategy):
    """The j-th oldest prediction of a tick weighs exp(-decay j), so a positive `decay` favours old ones.

    Grippers follow the newest chunk alone: halfway between open and closed is neither.
    """

    name = "ensemble"

    def __init__(self, decay: float = 0.01) -> None:
        if not math.isfinite(decay) or abs(decay) > 2:
            raise ConfigError(f"strategy.decay must lie between -2 and 2, not {decay}.")
        self._decay = decay
        self._chunks: list[Chunk] = []

    def default_horizon(self, policy: PolicySpec) -> int:
        return 1

    def restart(self) -> None:
        self._chunks = []

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        return RequestOptions() if progress.is_due else None

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        self._chunks = [kept for kept in (*self._chunks, chunk) if kept.end > progress.tick]
        total, weight, count = np.zeros_like(chunk.rows), *np.zeros((2, len(chunk.rows), 1))
        for earlier in self._chunks:
            first, last = max(earlier.start, chunk.start), min(earlier.end, chunk.end)
            here = slice(first - chunk.start, last - chunk.start)
            share = np.exp(-self._decay * count[here])
            total[here] += share * earlier.rows[first - earlier.start : last - earlier.start]
            weight[here] += share
            count[here] += 1
        rows = np.divide(total, weight, out=chunk.rows.copy(), where=(weight > 0) & progress.robot.arm_mask)
        super().merge(replace(chunk, rows=rows), progress)
