"""Ask every `horizon` ticks, play on meanwhile, and switch to the new chunk without smoothing."""

from robot.control.strategies.base import Order, Progress, Strategy


class Naive(Strategy):
    name = "naive"

    def ask(self, progress: Progress) -> Order | None:
        due = not progress.timeline or progress.tick - progress.asked >= progress.horizon
        return Order() if due else None
