"""Push a round block across the table to a target."""

import math

import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim import so101
from policyloop.sim.cube import REST_HEIGHT, Cube, Region
from policyloop.sim.skills import push
from policyloop.sim.tasks import Task
from policyloop.sim.tasks.pick_place import is_free, joints_at
from policyloop.sim.world import MODELS, World

BLOCK_REGION = Region((0.16, -0.09), (0.25, 0.02))
TOLERANCE = 0.02
"""How far the block's centre may rest from the target's, in metres."""
_START_REGION = Region((0.15, 0.08), (0.22, 0.13))
"""Across the target from the block: the hand has to get behind it, and a shove has time to come."""


class Push(Task):
    """`varied_starts` is for training data: it widens the block's region, and begins half of the
    episodes where a policy that has made a mistake might find itself."""

    scene = MODELS / "push.xml"
    instruction = "Push the red block onto the green target."
    max_ticks = 160
    cube_region: Region

    def __init__(self, varied_starts: bool = False) -> None:
        self._varied_starts = varied_starts
        self.cube_region = BLOCK_REGION.widened(0.015) if varied_starts else BLOCK_REGION

    def reset(self, world: World, rng: np.random.Generator) -> None:
        block = Cube(world)
        awkward = self._varied_starts and rng.random() < 0.5
        missed = awkward and rng.random() < 0.4
        block.place(_near_miss(world, rng) if missed else self.cube_region.sample(rng), yaw=0.0)
        while True:
            joints = _awkward_start(world, rng) if awkward else _usual_start(rng)
            world.pose_arm(joints)
            if is_free(world, joints) and block.is_clear(0.002):
                return

    def outcome(self, world: World) -> bool | None:
        block = Cube(world)
        resting = block.position[2] < REST_HEIGHT + 0.001 and block.speed < 0.01
        return True if resting and math.dist(block.position[:2], _target(world)) <= TOLERANCE else None

    def expert_action(self, world: World) -> Array:
        block = Cube(world)
        return push(world.joints, block.pinch_point, block.position[:2], _target(world))


def _usual_start(rng: np.random.Generator) -> Array:
    x, y = _START_REGION.sample(rng)
    pose = so101.working_pose(x, y, rng.uniform(0.12, 0.15))
    return joints_at(pose, rng.uniform(-0.1, 0.1), rng.uniform(-0.2, 0.2), opening=rng.uniform(0.0, 0.3))


def _awkward_start(world: World, rng: np.random.Generator) -> Array:
    """Low down or just above the block: most often badly lined up behind it, else on any side."""
    block_xy = Cube(world).position[:2]
    dx, dy = block_xy - _target(world)
    bearing = math.atan2(dy, dx) + rng.normal(0, 0.5 if rng.random() < 0.5 else 2.0)
    x, y = block_xy + _offset(rng.uniform(0.015, 0.045 if rng.random() < 0.7 else 0.1), bearing)
    pose = so101.working_pose(x, y, rng.uniform(0.008, 0.02 if rng.random() < 0.7 else 0.07))
    return joints_at(pose, rng.normal(0, 0.08), rng.normal(0, 0.15), opening=rng.uniform(0.0, 0.05))


def _near_miss(world: World, rng: np.random.Generator) -> Array:
    """A place short of the target, beside it or past it."""
    bearing = rng.normal(-math.pi / 2, 1.4)
    return _target(world) + _offset(rng.uniform(TOLERANCE + 0.002, 0.055), bearing)


def _offset(distance: float, bearing: float) -> Array:
    return np.array([distance * math.cos(bearing), distance * math.sin(bearing)])


def _target(world: World) -> Array:
    return np.asarray(world.model.geom("target").pos[:2])
