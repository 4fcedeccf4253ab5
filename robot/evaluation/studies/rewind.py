"""Going back to a moment of an episode, with the control loop in the state that it had then.

The simulator's state is restored. The loop's cannot be, since part of it is the policy's own memory. So the
loop is shown the episode's earlier observations again, which needs neither physics nor rendering.
"""

import time
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array


@runtime_checkable
class Restorable(Protocol):
    """What a simulated backend must add for `study errors`."""

    def save(self) -> Array:
        """Everything that the next tick depends on, a solver's warm start included."""

    def restore(self, state: Array) -> None: ...

    def landmarks(self) -> Array:
        """Coordinates of the end effector and of the objects, in metres, as one vector."""


@dataclass(frozen=True)
class Moment:
    observation: Observation
    state: Array
    landmarks: Array


class Rewinder(Backend):
    """Wraps a simulator. It remembers one episode, and rolls out branches that leave it."""

    simulated = True

    def __init__(self, backend: Backend) -> None:
        if not (backend.simulated and isinstance(backend, Restorable)):
            raise ConfigError(f"'{backend.spec.name}' cannot go back to a saved state. Use backend=sim.")
        self.spec, self.instruction, self.max_ticks = backend.spec, backend.instruction, backend.max_ticks
        self.tick = 0
        self.moments: list[Moment] = []
        """Of the remembered episode, one before each tick and one after the last."""
        self.trace: list[Array] = []
        """The landmarks after each tick of the branch."""
        self.branch: range | None = None
        """The ticks that the next episode really simulates. None simulates all of them, and remembers it."""
        self._backend: Backend = backend
        self._simulator: Restorable = backend

    def reset(self, seed: int) -> None:
        self.tick, self.trace = 0, []
        if self.branch is None:
            self._backend.reset(seed)
            self.moments = [self._moment()]
        else:
            self._simulator.restore(self.moments[self.branch.start].state)

    def observe(self) -> Observation:
        if self.branch is None or self.tick <= self.branch.start:
            return replace(self.moments[self.tick].observation, capture_ns=time.monotonic_ns())
        # Every branch runs its whole length, however early the task is decided.
        return replace(self._backend.observe(), success=None if self.tick in self.branch else False)

    def act(self, action: Array) -> None:
        if self.branch is None:
            self._backend.act(action)
            self.moments.append(self._moment())
        elif self.tick in self.branch:
            self._backend.act(action)
            self.trace.append(self._simulator.landmarks())
        self.tick += 1

    def _moment(self) -> Moment:
        return Moment(self._backend.observe(), self._simulator.save(), self._simulator.landmarks())
