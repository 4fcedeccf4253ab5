"""Someone knocks the arm."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from policyloop.robot.spec import Array
from policyloop.sim.disturbances.base import TOOL_SITE, Disturbance, Script, require_tool, until_under_way
from policyloop.sim.tasks import Task
from policyloop.sim.world import World

_TICKS = 4
_TORQUE = (4.2, 4.8)
"""N m about the base. The servo there holds 3.35, so the arm gives way."""
_SHORTEST_LEVER = 0.05
"""Metres. It bounds the force on an arm that is folded over its base."""


class Bump(Disturbance):
    """A sideways force on the hand, once, for four ticks."""

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        require_tool(world)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        hand = int(world.model.site(TOOL_SITE).bodyid[0])
        torque = rng.choice([-1, 1]) * rng.uniform(*_TORQUE)
        yield from until_under_way(world, rng)
        for tick in range(_TICKS):
            world.forces[hand] = _sideways_force(world, hand, torque)
            yield tick == 1  # A force shows only after a tick has been played with it.
        world.forces.clear()


def _sideways_force(world: World, body: int, torque: float) -> Array:
    """The force on `body` that makes `torque` about the vertical through the arm's first joint."""
    x, y, _ = world.data.xipos[body] - world.data.xanchor[world.model.actuator_trnid[0, 0]]
    return np.asarray(torque * np.array([-y, x, 0.0]) / max(x**2 + y**2, _SHORTEST_LEVER**2))
