"""Something gets in front of a camera."""

from collections.abc import Sequence

from numpy.random import Generator

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.sim.disturbances.base import Disturbance, Script, require_tool, until_under_way
from policyloop.sim.tasks import Task
from policyloop.sim.world import World


class Cover(Disturbance):
    """The images of `camera` go black, once, for `ticks` observations. Both changes are flagged."""

    def __init__(self, camera: str = "front", ticks: int = 15) -> None:
        if ticks < 1:
            raise ConfigError(f"A cover must last at least 1 tick, not {ticks}.")
        self._camera = camera
        self._ticks = ticks

    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:
        if not cameras:
            raise ConfigError("There is no camera to cover. Set backend.cameras, or use disturbance=none.")
        if self._camera not in cameras:
            raise unknown_name("camera", self._camera, cameras)
        require_tool(world)

    def script(self, world: World, task: Task, rng: Generator) -> Script:
        yield from until_under_way(world, rng)
        world.covered_cameras.add(self._camera)
        for tick in range(self._ticks):
            yield tick == 0
        world.covered_cameras.remove(self._camera)
        yield True
