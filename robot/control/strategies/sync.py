"""Play `horizon` rows, then hold until the next chunk has come."""

from dataclasses import replace

from robot.control.strategies.base import Order, Progress, Strategy
from robot.control.timeline import Chunk


class Sync(Strategy):
    name = "sync"
    plays_while_waiting = False

    def ask(self, progress: Progress) -> Order | None:
        return None if progress.timeline else Order()

    def merge(self, chunk: Chunk, progress: Progress) -> None:
        super().merge(replace(chunk, rows=chunk.rows[: progress.horizon]), progress)
