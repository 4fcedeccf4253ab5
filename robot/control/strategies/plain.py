"""The strategies that work with any policy, since they tell it nothing of the chunk in execution."""

import math
from dataclasses import replace

import numpy as np

from policyloop.robot.control.strategies.base import Chunk, RequestOptions, SchedulerState, Strategy
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import PolicySpec


class Sync(Strategy):
    """Executes `horizon` actions, and then holds until the next chunk has come."""

    name = "sync"
    plays_while_waiting = False

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        return None if progress.timeline else RequestOptions()

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        super().merge(replace(chunk, rows=chunk.rows[: progress.horizon]), progress)


class Naive(Strategy):
    """Asks every `horizon` ticks, carries on meanwhile, and switches to the new chunk without smoothing."""

    name = "naive"

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        due = not progress.timeline or progress.tick - progress.asked >= progress.horizon
        return RequestOptions() if due else None


FADE_ROWS = 4


def cross_fade(chunk: Chunk, progress: SchedulerState, most_rows: int = FADE_ROWS) -> Chunk:
    """`chunk`, starting at this tick as the old chunk and ending as itself. Grippers switch at once."""
    first = progress.tick - chunk.start
    length = min(most_rows, len(progress.timeline), chunk.end - progress.tick)
    if length <= 0:
        return chunk
    rows = chunk.rows.copy()
    overlap = rows[first : first + length]
    weights = np.linspace(1, 0, length)[:, None] * progress.robot.arm_mask
    overlap += weights * (progress.timeline.upcoming()[:length] - overlap)
    return replace(chunk, rows=rows)


class Async(Strategy):
    """Asks ahead by the measured delay, and cross-fades into the chunk when it lands.

    The fade takes `fade` actions at most, since a long one delays the reaction.
    """

    name = "async"

    def __init__(self, fade: int = FADE_ROWS) -> None:
        if fade < 0:
            raise ConfigError(f"strategy.fade must be 0 or more actions, not {fade}.")
        self._fade = fade

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        return RequestOptions() if progress.is_due else None

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        super().merge(cross_fade(chunk, progress, self._fade), progress)


class Ensemble(Strategy):
    """Averages every chunk that covers a tick: ACT's temporal ensembling (arXiv 2304.13705).

    The j-th oldest prediction of a tick weighs exp(-decay j), so a positive `decay` favours old ones.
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
