"""Tell a policy trained for it which actions will play while it thinks (arXiv 2512.05964)."""

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy


class Prefix(Strategy):
    name = method = "prefix"

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        if not (delay := progress.within_reach(progress.delay.likely)):
            return RequestOptions()
        return RequestOptions(method=self.method, committed=progress.timeline.upcoming()[:delay], delay=delay)
