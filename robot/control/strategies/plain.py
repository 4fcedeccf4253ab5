"""The strategies that work with any policy, since they tell it nothing of the chunk in execution."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from policyloop.robot.control.strategies.base import (
    Chunk,
    RequestOptions,
    SchedulerState,
    Strategy,
    StrategyContext,
)
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, Array, PolicySpec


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
_HIDDEN_JUMP = 1.0
"""A jump of this many times a chunk's own largest second difference is left as it is."""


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


def soften(chunk: Chunk, progress: SchedulerState, most_rows: int) -> Chunk:
    """`chunk`, with its jump from the old one spread over as few actions as hide it among its own changes.

    Every faded action is partly an old one, which adds to the latency. A smooth arm can afford that. A gait
    or another quick controller cannot, and its actions are so rough already that the jump does not show.
    """
    arm, first = progress.robot.arm_mask, progress.tick - chunk.start
    old, rows = progress.timeline.upcoming()[: max(most_rows - 2, 0)], chunk.rows.copy()
    if not len(old) or not 0 <= first < len(rows):
        return chunk
    jump = np.abs(rows[first] - old[0])[arm].max(initial=0)
    roughness = _HIDDEN_JUMP * np.abs(np.diff(rows, 2, axis=0))[:, arm].max(initial=0)
    most = min(len(old), len(rows) - first - 1)
    faded = sum(jump > steps * roughness for steps in range(1, most + 1))
    overlap = rows[first : first + faded]
    overlap += np.linspace(1, 0, faded + 2)[1:-1, None] * arm * (old[:faded] - overlap)
    return replace(chunk, rows=rows)


def catch_up(chunk: Chunk, progress: SchedulerState, meanwhile: Array) -> Chunk:
    """`chunk`, with the travel added that brings the end effector back to the path which it predicts.

    Its first deltas are skipped, and the arm has executed those of `meanwhile` in their place. The
    difference is made up smoothly, in as many ticks as it took to arise.
    """
    first = progress.tick - chunk.start
    if (length := min(first, chunk.end - progress.tick)) <= 0:
        return chunk
    is_delta = [kind is ActionKind.EE_DELTA for kind in progress.robot.action_kinds]
    missed = (chunk.rows[:first].sum(0) - meanwhile[:first].sum(0)) * is_delta
    rows, shares = chunk.rows.copy(), np.hanning(length + 2)[1:-1, None]
    rows[first : first + length] += missed * shares / shares.sum()
    return replace(chunk, rows=rows)


class Async(Strategy):
    """Asks ahead by the measured delay, and softens the jump to the chunk when it lands.

    The fade takes `fade` actions at most, from the last that is wholly old to the first that is wholly new.
    Unless it is `adaptive`, it takes them all, however small the jump, and does not `catch_up`.
    """

    name = "async"
    _meanwhile: Array | None = None
    """What was scheduled when the request in flight was made."""

    def __init__(self, fade: int = FADE_ROWS, adaptive: bool | None = True) -> None:
        self.fade, self.adaptive = _checked_fade(fade), adaptive

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        self._meanwhile = progress.timeline.upcoming()
        return RequestOptions()

    def restart(self) -> None:
        self._meanwhile = None

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        joined = (soften if self.adaptive else cross_fade)(chunk, progress, self.fade)
        if self.adaptive and self._meanwhile is not None:
            joined = catch_up(joined, progress, self._meanwhile)
        super().merge(joined, progress)


class Eager(Strategy):
    """Asks again as soon as a reply has come, without waiting for a tick, and joins chunks as `async` does.

    Several `requests` in flight are spread over a reply's time, and a reply outdates the requests before it.
    """

    name = "eager"
    is_eager = True
    _asked: int | None = None

    def __init__(self, requests: int = 1, fade: int = FADE_ROWS) -> None:
        if requests < 1:
            raise ConfigError(f"strategy.requests must be 1 or more, not {requests}.")
        self.max_in_flight, self.fade = requests, _checked_fade(fade)

    def default_horizon(self, policy: PolicySpec) -> int:
        return 1

    def doubts(self, outlook: StrategyContext) -> Iterator[str]:
        yield from super().doubts(replace(outlook, horizon=None))
        if outlook.delay and outlook.policy.increment_mask[outlook.policy.arm_mask].any():
            yield "The strategy eager does not make up the deltas that each chunk skips. Prefer async."

    def restart(self) -> None:
        self._asked = None

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        # However long the horizon, the next chunk must land before this one ends.
        horizon = min(progress.horizon, progress.policy.chunk_rows - progress.delay.worst - 1)
        spread = progress.delay.likely // self.max_in_flight if self.max_in_flight > 1 else 0
        if self._asked is not None and progress.tick - self._asked < max(horizon, spread):
            return None
        self._asked = progress.tick
        return RequestOptions()

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        super().merge(soften(chunk, progress, self.fade), progress)


def _checked_fade(fade: int) -> int:
    if fade < 0:
        raise ConfigError(f"strategy.fade must be 0 or more actions, not {fade}.")
    return fade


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
