"""The two clocks. They differ only in what they wait for: the next deadline, or the next reply."""

import time
from collections.abc import Callable

from robot.errors import ConfigError, unknown_name
from robot.priority import wake_promptly

Meanwhile = Callable[[float], None]
"""Something to do while waiting, for at most this many seconds."""
_MARGIN_S = 0.002
"""A socket's timeout is rounded up to whole milliseconds."""


class Clock:
    """The virtual clock. It runs as fast as it can and counts only injected latency, so runs repeat."""

    waits_for_replies = True
    overruns = 0
    """Ticks that began a whole period or more late."""

    def __init__(self, rate_hz: float) -> None:
        self.rate_hz = rate_hz

    def restart(self) -> None:
        """Make the next tick due at once."""

    def await_tick(self, meanwhile: Meanwhile | None = None) -> None:
        """Return when the next tick is due."""

    def await_share(self, share: float, meanwhile: Meanwhile | None = None) -> None:
        """Return when this share of the present tick has passed."""


class WallClock(Clock):
    """Paces on absolute deadlines, so that one tick's lateness does not add to the next."""

    waits_for_replies = False
    _tick_s: float | None = None

    def __init__(self, rate_hz: float) -> None:
        super().__init__(rate_hz)
        wake_promptly()

    def restart(self) -> None:
        self._tick_s = None

    def await_tick(self, meanwhile: Meanwhile | None = None) -> None:
        now_s, period_s = time.monotonic(), 1 / self.rate_hz
        self._tick_s = now_s if self._tick_s is None else self._tick_s + period_s
        if now_s < self._tick_s:
            _wait_until(self._tick_s, meanwhile)
        elif now_s - self._tick_s >= period_s:
            # Catching up would send a burst of commands, faster than the speed limits assume.
            self._tick_s = now_s
            self.overruns += 1

    def await_share(self, share: float, meanwhile: Meanwhile | None = None) -> None:
        if self._tick_s is not None:
            _wait_until(self._tick_s + share / self.rate_hz, meanwhile)


def _wait_until(deadline_s: float, meanwhile: Meanwhile | None) -> None:
    if meanwhile is not None and (spare_s := deadline_s - time.monotonic() - _MARGIN_S) > 0:
        meanwhile(spare_s)
    time.sleep(max(0.0, deadline_s - time.monotonic()))


def make_clock(name: str | None, rate_hz: float, simulated: bool) -> Clock:
    """The named clock; by default the virtual one in simulation and the wall clock elsewhere."""
    if name == "wall" or (name is None and not simulated):
        return WallClock(rate_hz)
    if name not in ("virtual", None):
        raise unknown_name("clock", name, ["virtual", "wall"])
    if not simulated:
        raise ConfigError("clock=virtual needs a simulator: a physical arm does not wait. Use clock=wall.")
    return Clock(rate_hz)
