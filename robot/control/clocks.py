"""The two clocks. They differ only in what they wait for: the next deadline, or the next reply."""

import time
from abc import ABC, abstractmethod

from robot.errors import ConfigError, unknown_name


class Clock(ABC):
    waits_for_replies: bool
    overruns: int = 0
    """Ticks of this episode that began a whole period or more late."""

    @abstractmethod
    def await_tick(self, tick: int) -> None:
        """Return when `tick` is due. Tick 0 starts an episode."""


class VirtualClock(Clock):
    """Runs as fast as it can and counts only injected latency, so that runs repeat exactly."""

    waits_for_replies = True

    def await_tick(self, tick: int) -> None:
        return


class WallClock(Clock):
    """Paces on absolute deadlines, so that one tick's lateness does not add to the next."""

    waits_for_replies = False

    def __init__(self, rate_hz: float) -> None:
        self._period_s = 1 / rate_hz
        self._deadline_s = 0.0

    def await_tick(self, tick: int) -> None:
        now_s = time.monotonic()
        if tick == 0:
            self._deadline_s, self.overruns = now_s, 0
            return
        self._deadline_s += self._period_s
        if now_s < self._deadline_s:
            time.sleep(self._deadline_s - now_s)
        elif now_s - self._deadline_s >= self._period_s:
            # Catching up would send a burst of commands, faster than the speed limits assume.
            self._deadline_s = now_s
            self.overruns += 1


def make_clock(name: str | None, rate_hz: float, simulated: bool) -> Clock:
    """The named clock; by default the virtual one in simulation and the wall clock elsewhere."""
    if name == "wall" or (name is None and not simulated):
        return WallClock(rate_hz)
    if name not in ("virtual", None):
        raise unknown_name("clock", name, ["virtual", "wall"])
    if not simulated:
        raise ConfigError("clock=virtual needs a simulator: a physical arm does not wait. Use clock=wall.")
    return VirtualClock()
