"""πR² (arXiv 2607.26055): many cheap calls with fresh joints, each one denoising a rolling buffer a step."""

import math

from policyloop.robot.control.latency import to_ticks
from policyloop.robot.control.strategies.base import (
    Chunk,
    RequestOptions,
    SchedulerState,
    Strategy,
    StrategyContext,
)
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.spec import PolicySpec


class Stream(Strategy):
    """Images take a slow path of their own: one frame at a time, each usable `image_latency_ms` later.

    A frame is sent once, and the policy keeps its features. A call commits as many actions as a reply takes.
    """

    name = method = "stream"

    def __init__(self, image_latency_ms: float = 0) -> None:
        if not 0 <= image_latency_ms < math.inf:
            raise ConfigError(f"strategy.image_latency_ms must be 0 or more, not {image_latency_ms}.")
        self._image_latency_s = image_latency_ms / 1000
        self._image_delay = 0
        self.restart()

    def prepare(self, outlook: StrategyContext) -> tuple[Strategy, int]:
        prepared, policy = super().prepare(outlook), outlook.policy
        if max(outlook.delay, outlook.horizon or 1) > longest_stride(policy):
            raise ConfigError(
                f"The strategy stream can execute at most {longest_stride(policy)} actions a call with "
                f"'{policy.name}'. Lower the horizon or the latency, or use {argument('strategy', 'auto')}."
            )
        self._image_delay = to_ticks(self._image_latency_s, policy.rate_hz)
        self.lookback = max(0, 2 * self._image_delay - 1)
        if policy.max_image_age is not None and self.lookback > policy.max_image_age:
            most_ms = (policy.max_image_age + 1) // 2 * 1000 * policy.period_s
            raise ConfigError(
                f"'{policy.name}' was trained on images up to {policy.max_image_age} ticks old. "
                f"Use a strategy.image_latency_ms of at most {math.floor(most_ms)}."
            )
        return prepared

    def default_horizon(self, policy: PolicySpec) -> int:
        return 1

    def restart(self) -> None:
        self._first_capture: int | None = None
        self._previous: Chunk | None = None

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        stride = min(max(progress.delay.likely, progress.horizon), longest_stride(progress.policy))
        captured, previous = self._newest_frame(progress.tick), self._previous
        if captured is None or (progress.timeline and progress.tick - progress.asked < stride):
            return None
        delay = progress.within_reach(stride)
        # `elapsed` lines the policy's buffer up with this tick, whatever stalls came between.
        return RequestOptions(
            method=self.method,
            committed=progress.timeline.upcoming()[:delay] if delay else None,
            delay=delay,
            options={"elapsed": progress.tick - previous.start} if previous and delay else {},
            image_age=progress.tick - captured,
            with_images=previous is None or previous.observed != captured,
        )

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        self._previous = chunk
        super().merge(chunk, progress)

    def _newest_frame(self, tick: int) -> int | None:
        """The tick of the newest frame to have come through the image path, if one has."""
        if self._first_capture is None:
            self._first_capture = tick
        if not self._image_delay:
            return tick
        finished = (tick - self._first_capture) // self._image_delay
        return self._first_capture + (finished - 1) * self._image_delay if finished else None


def longest_stride(policy: PolicySpec) -> int:
    """The schedule needs committed actions, actions of pure noise, and at least one between them."""
    return min((policy.chunk_rows - 1) // 2, policy.max_delay or policy.chunk_rows)
