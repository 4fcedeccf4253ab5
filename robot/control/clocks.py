"""The two clocks. They differ only in what they wait for: the next deadline, or the next reply."""

import logging
import time
from collections.abc import Callable
from typing import Protocol

from policyloop.robot.errors import ConfigError, argument, unknown_name
from policyloop.robot.priority import wake_promptly

log = logging.getLogger(__name__)

Meanwhile = Callable[[float], None]
"""Something to do while waiting, for at most this many seconds."""
_MARGIN_S = 0.002
"""A socket's timeout is rounded up to whole milliseconds."""


class TimeSource(Protocol):
    """Where real time comes from: the `time` module, or a test's stand-in for it."""

    def monotonic_ns(self) -> int: ...

    def sleep(self, seconds: float, /) -> None: ...


class Clock:
    """The virtual clock. It runs as fast as it can and counts only injected latency, so runs repeat."""

    is_virtual = True
    overruns = 0
    """Deadlines that were missed by a whole period or more."""

    def __init__(self, rate_hz: float, speed_scale: float = 1.0, source: TimeSource = time) -> None:
        self.rate_hz = rate_hz * speed_scale
        """Ticks a second."""
        self.source = source
        self._period_s = 1 / rate_hz

    def now_s(self) -> float:
        return self.source.monotonic_ns() / 1e9

    def restart(self) -> None:
        """Make the next deadline due at once."""

    def advance(self, duration_s: float, meanwhile: Meanwhile | None = None) -> None:
        """Return `duration_s` after the last deadline."""


class WallClock(Clock):
    """Paces on absolute deadlines, so that one tick's lateness does not add to the next."""

    is_virtual = False
    _deadline_s: float | None = None

    def restart(self) -> None:
        self._deadline_s = None

    def advance(self, duration_s: float, meanwhile: Meanwhile | None = None) -> None:
        now_s = self.now_s()
        if self._deadline_s is None:
            wake_promptly()
            self._deadline_s = now_s
            return
        deadline_s = self._deadline_s + duration_s
        if (spare_s := deadline_s - now_s) > 0:
            if meanwhile is not None and spare_s > _MARGIN_S:
                meanwhile(spare_s - _MARGIN_S)
            self.source.sleep(max(0.0, deadline_s - self.now_s()))
            now_s = self.now_s()
        if now_s - deadline_s >= self._period_s:
            # Catching up would send a burst of commands, faster than the speed limits assume.
            deadline_s = now_s
            self.overruns += 1
        self._deadline_s = deadline_s  # Not sooner, so that a wait which was interrupted is taken up again.


def make_clock(clock: str | TimeSource | None, rate_hz: float, speed_scale: float, simulated: bool) -> Clock:
    """The named clock; by default the virtual one in simulation and the wall clock elsewhere."""
    if clock == "wall" or (clock is None and not simulated):
        if (step_s := time.get_clock_info("monotonic").resolution) > _MARGIN_S:
            log.warning(
                f"This Python's clock moves in steps of {1000 * step_s:.0f} ms, so ticks will be uneven. "
                "On Windows, use Python 3.13 or newer."
            )
        return WallClock(rate_hz, speed_scale)
    if clock is not None and hasattr(clock, "monotonic_ns") and not isinstance(clock, str):
        return WallClock(rate_hz, speed_scale, clock)
    if clock not in ("virtual", None):
        raise unknown_name("clock", clock, ["virtual", "wall"])
    wall = argument("clock", "wall")
    if not simulated:
        raise ConfigError(f"The virtual clock needs a simulator: a physical arm does not wait. Use {wall}.")
    if speed_scale < 1:
        raise ConfigError(f"motion.speed_scale stretches the wall clock. Add {wall}.")
    return Clock(rate_hz)
