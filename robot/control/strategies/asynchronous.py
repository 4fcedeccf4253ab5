"""Ask ahead by the measured delay, so that the next chunk lands just when it is needed."""

from robot.control.strategies.base import Order, Progress, Strategy


def is_due(progress: Progress) -> bool:
    """Whether a request made any later would land after the horizon, or after the last planned row."""
    worst = progress.delay.worst
    spare = 1 if worst else 0  # Replies near a tick's boundary land on either side of it.
    return (
        progress.played + progress.delay.likely >= progress.horizon or len(progress.timeline) <= worst + spare
    )


class Async(Strategy):
    name = "async"

    def ask(self, progress: Progress) -> Order | None:
        return Order() if is_due(progress) else None
