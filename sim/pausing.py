"""An expert that acts on something no observation shows: it pauses, and counts the ticks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Request
from policyloop.robot.spec import Array
from policyloop.sim.cube import Cube
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks import Task

_NEAR = 0.04
"""Metres from the fingertips to the cube's centre."""


@dataclass(frozen=True)
class _Timer:
    passed: frozenset[str]
    """The landmarks that will cause no further pause."""
    ticks_left: int = 0
    held: Array | None = None


class PausingExpert(ExpertPolicy):
    """Holds its target for `pause_ticks` on first nearing the cube, and again on first holding it.

    The timer lives in `Request.memory`, so the pauses are the same at any horizon.
    """

    def __init__(self, task: Task, rows: int = 32, pause_ticks: int = 8, **physics: Any) -> None:
        if task.cube_region is None:
            raise ConfigError(f"This expert pauses at the cube, and {type(task).__name__} has none.")
        if not isinstance(pause_ticks, int) or pause_ticks < 1:
            raise ConfigError(f"pause_ticks must be a whole number from 1 up, not {pause_ticks}.")
        super().__init__(task, rows, **physics)
        self._pause_ticks = pause_ticks

    def plan(self, request: Request) -> Array:
        self._restore(request)
        timers: dict[int, _Timer] = request.memory.setdefault("timers", {})
        earlier = [tick for tick in timers if tick <= request.tick]
        # A pause at the very start would have no history to be told by.
        timer = timers[max(earlier)] if earlier else _Timer(self._landmarks())
        timers.clear()
        prefix = request.committed if request.method == "prefix" else None
        chunk = np.empty((self.spec.chunk_rows, len(self.spec.action)))
        for index in range(len(chunk)):
            timers[request.tick + index] = timer
            if prefix is not None and index < min(request.delay, len(prefix)):
                chunk[index], timer = prefix[index], self._advance(timer)[1]
            else:
                chunk[index], timer = self._advance(timer)
            self._world.step(chunk[index])
        timers[request.tick + len(chunk)] = timer
        return chunk

    def _advance(self, timer: _Timer) -> tuple[Array, _Timer]:
        """This tick's action, and the timer for the next."""
        reached = self._landmarks()
        ticks_left = timer.ticks_left if reached <= timer.passed else self._pause_ticks
        if ticks_left and timer.held is not None:
            return timer.held, _Timer(timer.passed | reached, ticks_left - 1, timer.held)
        action = self._task.expert_action(self._world).clip(*self._limits)
        return action, _Timer(timer.passed | reached, 0, action)

    def _landmarks(self) -> frozenset[str]:
        cube = Cube(self._world)
        conditions = {"near": cube.pinch_distance < _NEAR, "held": cube.is_held}
        return frozenset(name for name, holds in conditions.items() if holds)
