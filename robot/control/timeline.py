"""The scheduled actions, each filed under the one tick it is meant for."""

from dataclasses import dataclass

import numpy as np

from policyloop.robot.spec import Array


@dataclass(frozen=True, slots=True)
class Chunk:
    """A policy's answer, as absolute robot actions."""

    rows: Array
    start: int
    """The tick that action 0 is meant for."""
    number: int
    """Which of the episode's requests it answers; -1 for a recovery motion."""
    observed: int
    """The tick of the observation behind it."""

    @property
    def end(self) -> int:
        return self.start + len(self.rows)


@dataclass(frozen=True, slots=True)
class ScheduledAction:
    """One scheduled action and where it came from."""

    action: Array
    chunk: Chunk
    index: int


class Timeline:
    def __init__(self, width: int) -> None:
        self._width = width
        self._rows: dict[int, ScheduledAction] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def upcoming(self) -> Array:
        """The scheduled actions, next first."""
        return np.array([row.action for row in self._rows.values()]).reshape(-1, self._width)

    def splice(self, chunk: Chunk, now: int) -> None:
        """Let `chunk` take over from its start. Actions meant for ticks before `now` are dropped."""
        first = max(now, chunk.start)
        if first >= chunk.end:
            return
        self._rows = {tick: row for tick, row in self._rows.items() if tick < first}
        for tick in range(first, chunk.end):
            self._rows[tick] = ScheduledAction(chunk.rows[tick - chunk.start], chunk, tick - chunk.start)

    def pop(self, tick: int) -> ScheduledAction | None:
        return self._rows.pop(tick, None)

    def clear(self) -> None:
        self._rows.clear()
