"""Ask every `horizon` ticks, play on meanwhile, and switch to the new chunk without smoothing."""

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy


class Naive(Strategy):
    name = "naive"

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        due = not progress.timeline or progress.tick - progress.asked >= progress.horizon
        return RequestOptions() if due else None
