"""Pick up a cube and put it on a pad."""

import math

import numpy as np

from policyloop.robot.spec import Array
from policyloop.sim import so101
from policyloop.sim.cube import REST_HEIGHT, SIZE, Cube, Region
from policyloop.sim.skills import pick_and_place
from policyloop.sim.tasks import Task
from policyloop.sim.world import MODELS, World

CUBE_REGION = Region((0.15, -0.12), (0.24, 0.06))
TOLERANCE = 0.03
"""How far the cube's centre may rest from the pad's, in metres."""
_START_REGION = Region((0.14, -0.09), (0.21, 0.09))


class PickPlace(Task):
    """`varied_starts` is for training data: it widens the cube's region, and begins half of the
    episodes where a policy that has made a mistake might find itself."""

    scene = MODELS / "pick_place.xml"
    instruction = "Pick up the red cube and place it on the green pad."
    max_ticks = 150
    cube_region: Region

    def __init__(self, varied_starts: bool = False) -> None:
        self._varied_starts = varied_starts
        self.cube_region = CUBE_REGION.widened(0.015) if varied_starts else CUBE_REGION

    def reset(self, world: World, rng: np.random.Generator) -> None:
        cube = Cube(world)
        cube.place(self.cube_region.sample(rng), yaw=rng.uniform(-0.3, 0.3))
        awkward = self._varied_starts and rng.random() < 0.5
        while True:
            joints = self._awkward_start(world, rng) if awkward else _usual_start(rng)
            world.pose_arm(joints)
            if is_free(world, joints) and cube.is_clear(0.002):
                return

    def outcome(self, world: World) -> bool | None:
        cube = Cube(world)
        if not is_on_pad(world, cube):
            return None
        resting = cube.position[2] < REST_HEIGHT + 0.001 and cube.speed < 0.01
        let_go = cube.jaw_gap > 1.6 * SIZE or cube.pinch_distance > SIZE
        return True if resting and let_go and cube.fingers_touching == 0 else None

    def expert_action(self, world: World) -> Array:
        cube = Cube(world)
        return pick_and_place(world.joints, cube, pad_position(world), delivered=is_on_pad(world, cube))

    def _awkward_start(self, world: World, rng: np.random.Generator) -> Array:
        beside_cube = Cube(world).position[:2] + rng.normal(0, 0.02, 2), rng.uniform(0.008, 0.06)
        over_pad = pad_position(world) + rng.normal(0, 0.02, 2), rng.uniform(0.01, 0.08)
        anywhere = self.cube_region.widened(0.02).sample(rng), rng.uniform(0.01, 0.12)
        (x, y), z = (beside_cube, beside_cube, over_pad, anywhere)[rng.integers(4)]
        opening = rng.uniform(0.0, 0.08) if rng.random() < 0.4 else rng.uniform(0.08, 0.5)
        return joints_at(so101.working_pose(x, y, z), rng.normal(0, 0.12), rng.normal(0, 0.2), opening)


def _usual_start(rng: np.random.Generator) -> Array:
    x, y = _START_REGION.sample(rng)
    pose = so101.working_pose(x, y, rng.uniform(0.08, 0.12))
    return joints_at(pose, rng.uniform(-0.1, 0.1), rng.uniform(-0.2, 0.2), opening=rng.uniform(0.0, 0.5))


def joints_at(pose: so101.Pose, extra_tilt: float, yaw: float, opening: float) -> Array:
    return np.append(so101.inverse(pose._replace(tilt=pose.tilt + extra_tilt, yaw=yaw)), opening)


def is_free(world: World, joints: Array) -> bool:
    """Whether the arm is within its limits and touches nothing."""
    low, high = world.model.actuator_ctrlrange[:5].T
    touches = any(world.model.geom("cube").id not in pair for pair in world.data.contact.geom)
    return bool(np.all((low < joints[:5]) & (joints[:5] < high))) and not touches


def pad_position(world: World) -> Array:
    return np.asarray(world.model.geom("pad").pos[:2])


def is_on_pad(world: World, cube: Cube) -> bool:
    return math.dist(cube.position[:2], pad_position(world)) <= TOLERANCE
