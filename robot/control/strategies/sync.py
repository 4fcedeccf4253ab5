"""Play `horizon` rows, then hold until the next chunk has come."""

from dataclasses import replace

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy
from policyloop.robot.control.timeline import Chunk


class Sync(Strategy):
    name = "sync"
    plays_while_waiting = False

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        return None if progress.timeline else RequestOptions()

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        super().merge(replace(chunk, rows=chunk.rows[: progress.horizon]), progress)
