"""A task of your own, in a scene of your own:

policyloop eval backend.model=examples/own_scene.xml task=python task.target=examples/own_task.py:Touch \
  policy=expert episodes=5
"""

import math

import numpy as np

from sim.tasks import Task
from sim.world import World

LINK_M = 0.15


class Touch(Task):
    instruction = "Touch the green ball."
    max_ticks = 90

    def reset(self, world: World, rng: np.random.Generator) -> None:
        world.go_home()
        world.data.mocap_pos[0] = rng.uniform([0.12, 0.0, 0.05], [0.22, 0.15, 0.15])

    def outcome(self, world: World) -> bool | None:
        return True if math.dist(world.data.site("tip").xpos, world.data.body("target").xpos) < 0.01 else None

    def expert_action(self, world: World) -> np.ndarray:
        """Optional. It gives policy=expert, and with that demonstrations to train on."""
        x, y, z = world.data.body("target").xpos
        elbow = 2 * math.acos(math.hypot(x, y) / (2 * LINK_M))
        return np.array([z, math.atan2(y, x) - elbow / 2, elbow])
