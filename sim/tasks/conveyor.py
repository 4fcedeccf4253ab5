"""Pick a cube off a jerky belt and put it on a pad. Lengths are in metres."""

import numpy as np

from policyloop.robot.errors import setting
from policyloop.robot.spec import Array, require_positive
from policyloop.sim.cube import Cube, Region
from policyloop.sim.skills import pick_and_place
from policyloop.sim.tasks.pick_place import PickPlace, is_on_pad, pad_position
from policyloop.sim.world import MODELS, World

_CUBE_REGION = Region((0.16, -0.05), (0.184, 0.05))
_VARIED_REGION = Region((0.155, -0.08), (0.189, 0.08))
_SPEEDS = ((0.0, 0.02), (0.09, 0.12))
"""The ranges of a slow spell and of a fast one, in m/s."""
_SPELL_TICKS = (6, 16)
_EASING = np.hanning(6) / np.hanning(6).sum()
"""Spreads a change of speed over four ticks."""


class Conveyor(PickPlace):
    """One frame shows neither the belt's direction nor its speed, and no frame shows its next jerk.

    The cube is lost once it is `reach` along the belt to either side of the arm. The default leaves time
    for one prompt attempt, and seldom for a second.
    """

    scene = MODELS / "conveyor.xml"
    instruction = "Pick the red cube off the moving belt and place it on the green pad."

    def __init__(self, varied_starts: bool = False, reach: float = 0.12) -> None:
        super().__init__(varied_starts)
        require_positive(setting("task.reach"), reach)
        self.reach = reach
        self.cube_region = _VARIED_REGION if varied_starts else _CUBE_REGION

    def reset(self, world: World, rng: np.random.Generator) -> None:
        super().reset(world, rng)
        world.belt_velocities[:] = rng.choice([-1, 1]) * _jerky_speeds(rng, len(world.belt_velocities))

    def outcome(self, world: World) -> bool | None:
        cube = Cube(world)
        if abs(cube.position[1]) > self.reach and not cube.is_held:
            return False
        return super().outcome(world)

    def expert_action(self, world: World) -> Array:
        cube = Cube(world)
        return pick_and_place(world.joints, cube, pad_position(world), is_on_pad(world, cube), _drift(cube))


def _drift(cube: Cube) -> Array:
    """The cube's velocity along the belt. Anything faster than the belt is a knock, and not worth chasing."""
    fastest = _SPEEDS[-1][-1]
    return np.array([0.0, np.clip(cube.velocity[1], -fastest, fastest), 0.0])


def _jerky_speeds(rng: np.random.Generator, ticks: int) -> Array:
    """Slow and fast spells by turns, each of a random speed and length, begun at a random point."""
    spells = ticks // _SPELL_TICKS[0] + 8
    low, high = np.array(_SPEEDS)[np.arange(spells) % 2].T
    steps = np.repeat(rng.uniform(low, high), rng.integers(*_SPELL_TICKS, size=spells))
    start = rng.integers(2 * _SPELL_TICKS[1])
    return np.convolve(steps, _EASING, mode="valid")[start : start + ticks]
