"""Disturbances that move the cube. Lengths are in metres."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from policyloop.robot.errors import ConfigError
from policyloop.sim.cube import REST_HEIGHT, Cube, Region
from policyloop.sim.disturbances.base import Disturbance, Script
from policyloop.sim.tasks import Task
from policyloop.sim.world import World

_WITHIN_GRASP = 0.012
"""A shove comes no later than this distance, which a slightly crooked grasp may never get below."""


class _CubeDisturbance(Disturbance):
    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        _cube_and_region(world, task)


class Shove(_CubeDisturbance):
    """Moves the ungrasped cube 4 to 9 cm, once, when the tool has covered a random share of the way.

    Timing it by progress makes a seed mean the same for a slow policy as for a fast one.
    """

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        cube, region = _cube_and_region(world, task)
        return _shove(cube, region, rng, cube.tool_distance)


class Slip(Disturbance):
    """The cube slides out of the closed fingers and falls, once, early in the carry."""

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        if task.cube_region is None or not Cube(world).is_graspable:
            raise ConfigError(
                f"The task {type(task).__name__} has no cube to carry, so none can slip. "
                "Use task=pick_place or task=conveyor, or another disturbance."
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
                yield from _shove(cube, region, rng, cube.tool_distance)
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
    return _once(lambda: cube.tool_distance < trigger and not cube.is_held and move())


def _nudge(cube: Cube, region: Region, rng: Generator) -> Script:
    as_jaws_close = rng.random() < 0.4
    trigger = 0.008 if as_jaws_close else rng.uniform(0.008, 0.05)
    gap = rng.uniform(0.036, 0.055) if as_jaws_close else math.inf
    move = partial(_displace, cube, region, rng, span=(0.003, 0.02), clearance=0.0005)
    return _once(lambda: cube.tool_distance < trigger and cube.jaw_gap < gap and not cube.is_held and move())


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
        raise ConfigError(f"The task {type(task).__name__} has no cube to disturb. Use disturbance=none.")
    return Cube(world), task.cube_region
