"""Two optional responses to an alarm: a shorter horizon, and guiding the next chunk.

Neither measured better than plain replanning, so the scheduler knows nothing of them. They work by
wrapping the strategy.
"""

from dataclasses import replace

from policyloop.robot.control.binding import Binding
from policyloop.robot.control.monitors.base import Finding, Guidance
from policyloop.robot.control.strategies import RequestOptions, SchedulerState, Strategy
from policyloop.robot.control.strategies.base import Chunk


class AfterAlarm(Strategy):
    """`strategy` for one episode, changed by the `caution` and `guidance` of each alarm that cuts a chunk."""

    def __init__(self, strategy: Strategy, horizon: int, binding: Binding) -> None:
        self._strategy, self._horizon, self._binding = strategy, horizon, binding
        self.max_in_flight, self.is_eager = strategy.max_in_flight, strategy.is_eager
        self._guidance: Guidance | None = None
        self._short_horizon, self._cautious_until = horizon, 0

    def note(self, finding: Finding, tick: int) -> None:
        """Call after the cut."""
        self._guidance = finding.guidance
        if finding.caution is not None:
            self._short_horizon = min(self._horizon, finding.caution.horizon)
            self._cautious_until = tick + finding.caution.ticks

    def restart(self) -> None:
        self._guidance = None
        self._strategy.restart()

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        self._set_horizon(progress)
        if (options := self._strategy.ask(progress)) is None or self._guidance is None:
            return options
        guidance, self._guidance = self._guidance, None
        anchor = progress.state if options.state is None else options.state
        guided = {
            "guide_actions": self._binding.to_model(guidance.actions, anchor),
            "guide_changes": guidance.changes,
            "guide_wanted": guidance.wanted,
        }
        return replace(options, options={**options.options, **guided, "guide_rate": guidance.rate})

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        self._set_horizon(progress)
        self._strategy.merge(chunk, progress)

    def _set_horizon(self, progress: SchedulerState) -> None:
        progress.horizon = self._short_horizon if progress.tick < self._cautious_until else self._horizon
