"""Tell a policy trained for it which actions will play while it thinks (arXiv 2512.05964)."""

from robot.control.strategies.base import Order, Progress, Strategy


class Prefix(Strategy):
    name = method = "prefix"

    def ask(self, progress: Progress) -> Order | None:
        if not progress.is_due:
            return None
        if not (delay := progress.within_reach(progress.delay.likely)):
            return Order()
        return Order(method=self.method, committed=progress.timeline.upcoming()[:delay], delay=delay)
