"""Ask ahead by the measured delay, and cross-fade into the chunk when it lands."""

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy
from policyloop.robot.control.strategies.fade import FADE_ROWS, cross_fade
from policyloop.robot.control.timeline import Chunk
from policyloop.robot.errors import ConfigError


class Async(Strategy):
    """The fade takes `fade` rows at most, since a long one delays the reaction."""

    name = "async"

    def __init__(self, fade: int = FADE_ROWS) -> None:
        if fade < 0:
            raise ConfigError(f"strategy.fade must be 0 or more rows, not {fade}.")
        self._fade = fade

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        return RequestOptions() if progress.is_due else None

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        super().merge(cross_fade(chunk, progress, self._fade), progress)
