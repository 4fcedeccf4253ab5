"""Disturbances: things that happen to the scene and that no policy could foresee. Lengths are in metres."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import mujoco
import numpy as np
from numpy.random import Generator

from policyloop.robot.errors import ConfigError, for_caller, setting, unknown_name
from policyloop.robot.spec import Array, require_positive
from policyloop.sim.cube import REST_HEIGHT, Cube, Region
from policyloop.sim.tasks import Task
from policyloop.sim.world import World

Script = Iterator[bool]
"""Advanced once after each tick's physics. It yields whether something new shows, and may end."""

_END_EFFECTOR = "gripperframe"
_ONSET_PATH = (0.02, 0.15)
"""Metres of the end effector's path. Every task takes more than this."""

_WITHIN_GRASP = 0.012
"""A shove comes no later than this distance, which a slightly crooked grasp may never get below."""

_CREEP_ONSET_S = (0.1, 0.2)

_BUMP_TICKS = 4
_BUMP_TORQUE = (4.2, 4.8)
"""N m about the base. The servo there holds 3.35, so the arm yields."""
_SHORTEST_LEVER = 0.05
"""Metres. It bounds the force on an arm that is folded over its base."""


class Disturbance(ABC):
    """Changes the world during an episode. Subclass it and write `script`."""

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:  # noqa: B027
        """Raise a ConfigError if it cannot apply. Called once, before any episode."""

    @abstractmethod
    def script(self, world: World, task: Task, rng: Generator) -> Script:
        """What happens in one episode. Called once the task has arranged the world."""


def _no_disturbance() -> str:
    return for_caller("disturbance=None", "disturbance=none")


def _require_end_effector(world: World) -> None:
    if mujoco.mj_name2id(world.model, mujoco.mjtObj.mjOBJ_SITE, _END_EFFECTOR) < 0:
        raise ConfigError(f"This disturbance needs a site named '{_END_EFFECTOR}'. Use {_no_disturbance()}.")


def _until_under_way(world: World, rng: Generator) -> Script:
    """Waits for the end effector to travel a random distance, so a seed means the same at any pace."""
    position, left = world.data.site(_END_EFFECTOR).xpos, rng.uniform(*_ONSET_PATH)
    while left > 0:
        before = position.copy()
        yield False
        left -= math.dist(before, position)


class _CubeDisturbance(Disturbance):
    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        _cube_and_region(world, task)


class Shove(_CubeDisturbance):
    """Moves the ungrasped cube 4 to 9 cm, once, when the gripper has covered a random share of the way.

    Timing it by progress makes a seed mean the same for a slow policy as for a fast one.
    """

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        cube, region = _cube_and_region(world, task)
        return _shove(cube, region, rng, cube.pinch_distance)


class Creep(_CubeDisturbance):
    """The ungrasped cube slides `distance` in `ticks`, once, early in the approach. Its start is flagged.

    It stops short if the cube is held or would meet the gripper, or if the task's region has too little room.
    """

    def __init__(self, distance: float = 0.05, ticks: int = 20) -> None:
        require_positive(setting("disturbance.distance"), distance)
        if isinstance(ticks, bool) or not isinstance(ticks, int) or ticks < 1:
            raise ConfigError(f"A creep must last a whole number of ticks, at least 1, not {ticks!r}.")
        self._distance = distance
        self._ticks = ticks

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        _, region = _cube_and_region(world, task)
        if self._distance > (longest := math.dist(region.low, region.high)):
            raise ConfigError(
                f"A creep of {self._distance:g} m does not fit the cube's region, which is {longest:.2f} m "
                f"from corner to corner. Lower {setting('disturbance.distance')}, which is in metres."
            )

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        cube, region = _cube_and_region(world, task)
        # It is timed by the clock, since the approach leaves little more time than the creep needs.
        yield from [False] * round(rng.uniform(*_CREEP_ONSET_S) * world.spec.rate_hz)
        start, speed = cube.position[:2], self._distance / self._ticks
        path = _creep_path(start, region, self._distance, rng)
        length = math.hypot(*path)
        for tick in range(min(self._ticks, int(length / speed + 1e-6))):
            if cube.is_held or not cube.slide_if_clear(speed * path / length, clearance=0.0005):
                return
            yield tick == 0


def _creep_path(start: Array, region: Region, distance: float, rng: Generator) -> Array:
    """A move of `distance` that ends in `region`, or else the longest move that does."""
    headings = rng.uniform(0, math.tau, 200)
    for path in distance * np.column_stack([np.cos(headings), np.sin(headings)]):
        if start + path in region:
            return np.asarray(path)
    low, high = np.array(region.low) - start, np.array(region.high) - start
    return np.asarray(np.where(np.abs(low) > np.abs(high), low, high))


class Slip(Disturbance):
    """The cube slides out of the closed fingers and falls, once, early in the carry."""

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        if task.cube_region is None or not Cube(world).is_graspable:
            raise ConfigError(
                f"The task {type(task).__name__} has no cube to carry, so none can slip. "
                f"Use {for_caller('PickPlace or Conveyor', 'task=pick_place or task=conveyor')}, "
                "or another disturbance."
            )

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        cube, carry = Cube(world), rng.uniform(0.0, 0.025)
        while not cube.is_held:
            yield False
        start = cube.position[:2]
        yield from _once(
            lambda: cube.is_held and math.dist(cube.position[:2], start) > carry and cube.slide_out_of_grip()
        )


class Drill(_CubeDisturbance):
    """For demonstrations that show recovery: up to three shoves, late nudges and drops an episode."""

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        return self._events(*_cube_and_region(world, task), rng)

    def _events(self, cube: Cube, region: Region, rng: Generator) -> Script:
        count = rng.choice(4, p=[0.25, 0.35, 0.25, 0.15])
        # In the order in which an episode gives the chance for them.
        for kind in sorted(rng.choice(3, size=count, p=[0.38, 0.5, 0.12])):
            if kind == 0:
                yield from _shove(cube, region, rng, cube.pinch_distance)
            else:
                yield from (_nudge if kind == 1 else _drop)(cube, region, rng)
            yield from [False] * 3  # Leave time for the response to show.


def shove_now(world: World, task: Task, rng: Generator) -> None:
    """What `Shove` does, at a moment of someone's choosing."""
    cube, region = _cube_and_region(world, task)
    if cube.is_held or not _displace(cube, region, rng, span=(0.04, 0.09), clearance=0.005):
        raise ConfigError("The cube cannot be shoved now: it is held, or there is no free place near it.")


def _shove(cube: Cube, region: Region, rng: Generator, start_distance: float) -> Script:
    trigger = max(rng.uniform(0.15, 0.95) * start_distance, _WITHIN_GRASP)
    move = partial(_displace, cube, region, rng, span=(0.04, 0.09), clearance=0.005)
    return _once(lambda: cube.pinch_distance < trigger and not cube.is_held and move())


def _nudge(cube: Cube, region: Region, rng: Generator) -> Script:
    as_jaws_close = rng.random() < 0.4
    trigger = 0.008 if as_jaws_close else rng.uniform(0.008, 0.05)
    gap = rng.uniform(0.036, 0.055) if as_jaws_close else math.inf
    move = partial(_displace, cube, region, rng, span=(0.003, 0.02), clearance=0.0005)
    return _once(lambda: cube.pinch_distance < trigger and cube.jaw_gap < gap and not cube.is_held and move())


def _drop(cube: Cube, region: Region, rng: Generator) -> Script:
    height = REST_HEIGHT + rng.uniform(0.022, 0.038)
    move = partial(_displace, cube, region, rng, span=(0.0, 0.02), clearance=0.002)
    return _once(lambda: cube.is_held and cube.position[2] > height and move())


def _once(attempt: Callable[[], bool]) -> Script:
    while not attempt():
        yield False
    yield True


def _displace(
    cube: Cube, region: Region, rng: Generator, span: tuple[float, float], clearance: float
) -> bool:
    """Set the cube down a distance within `span` away, if there is a free place in `region`."""
    for _ in range(50):
        distance, heading = rng.uniform(*span), rng.uniform(0, math.tau)
        xy = cube.position[:2] + distance * np.array([math.cos(heading), math.sin(heading)])
        if xy in region and cube.place_if_clear(xy, clearance):
            return True
    return False


def _cube_and_region(world: World, task: Task) -> tuple[Cube, Region]:
    if task.cube_region is None:
        raise ConfigError(f"The task {type(task).__name__} has no cube to disturb. Use {_no_disturbance()}.")
    return Cube(world), task.cube_region


class Bump(Disturbance):
    """A sideways force on the hand, once, for four ticks."""

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        _require_end_effector(world)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        hand = int(world.model.site(_END_EFFECTOR).bodyid[0])
        torque = rng.choice([-1, 1]) * rng.uniform(*_BUMP_TORQUE)
        yield from _until_under_way(world, rng)
        for tick in range(_BUMP_TICKS):
            world.forces[hand] = _sideways_force(world, hand, torque)
            yield tick == 1  # A force shows only after a tick has been simulated with it.
        world.forces.clear()


def _sideways_force(world: World, body: int, torque: float) -> Array:
    """The force on `body` that makes `torque` about the vertical through the arm's first joint."""
    x, y, _ = world.data.xipos[body] - world.data.xanchor[world.model.actuator_trnid[0, 0]]
    return np.asarray(torque * np.array([-y, x, 0.0]) / max(x**2 + y**2, _SHORTEST_LEVER**2))


class Cover(Disturbance):
    """The images of `camera` go black, once, for `ticks` observations. Both changes are flagged."""

    def __init__(self, camera: str = "front", ticks: int = 15) -> None:
        if ticks < 1:
            raise ConfigError(f"A cover must last at least 1 tick, not {ticks}.")
        self._camera = camera
        self._ticks = ticks

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        if not cameras:
            raise ConfigError(
                f"There is no camera to cover. Set {setting('backend.cameras')}, or use {_no_disturbance()}."
            )
        if self._camera not in cameras:
            raise unknown_name("camera", self._camera, cameras)
        _require_end_effector(world)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        yield from _until_under_way(world, rng)
        world.covered_cameras.add(self._camera)
        for tick in range(self._ticks):
            yield tick == 0
        world.covered_cameras.remove(self._camera)
        yield True


class Mixed(Disturbance):
    """Calm and disturbed episodes in one run, so that replanning all the time has a price.

    An episode is calm on the toss of a coin. Otherwise it gets one of `kinds`, names or instances,
    exactly as that disturbance alone would act for the seed.
    """

    def __init__(self, kinds: Sequence[str | Disturbance] = ("shove",)) -> None:
        if isinstance(kinds, str) or not kinds:
            raise ConfigError(f"kinds must be a list of one or more of {', '.join(_NAMED)}, such as [shove].")
        self.kinds = [_resolve(kind) for kind in kinds]

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        for kind in self.kinds:
            kind.check(world, task, cameras)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        (chooser,) = rng.spawn(1)  # Spawning draws nothing from `rng`.
        if chooser.random() < 0.5:
            return iter(())
        return self.kinds[chooser.integers(len(self.kinds))].script(world, task, rng)


def _resolve(kind: str | Disturbance) -> Disturbance:
    if isinstance(kind, Disturbance):
        return kind
    if str(kind) not in _NAMED:
        raise unknown_name("disturbance", str(kind), list(_NAMED))
    return _NAMED[kind]()


_NAMED: dict[str, Callable[[], Disturbance]] = {
    "shove": Shove,
    "creep": Creep,
    "slip": Slip,
    "bump": Bump,
    "cover": Cover,
    "drill": Drill,
}
