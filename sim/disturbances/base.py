"""What a disturbance is, and a way to time one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import mujoco
from numpy.random import Generator

from policyloop.robot.errors import ConfigError
from policyloop.sim.tasks import Task
from policyloop.sim.world import World

Script = Iterator[bool]
"""Advanced once after each tick's physics. It yields whether something new shows, and may end."""

TOOL_SITE = "gripperframe"
_ONSET_PATH = (0.02, 0.15)
"""Metres of the tool's path. Every task takes more than this."""


class Disturbance(ABC):
    def check(self, world: World, task: Task, cameras: Sequence[str]) -> None:  # noqa: B027
        """Raise a ConfigError if it cannot apply. Called once, before any episode."""

    @abstractmethod
    def script(self, world: World, task: Task, rng: Generator) -> Script:
        """What happens in one episode. Called once the task has arranged the world."""


def require_tool(world: World) -> None:
    if mujoco.mj_name2id(world.model, mujoco.mjtObj.mjOBJ_SITE, TOOL_SITE) < 0:
        raise ConfigError(f"This disturbance needs a site named '{TOOL_SITE}'. Use disturbance=none.")


def until_under_way(world: World, rng: Generator) -> Script:
    """Waits for the tool to travel a random distance, so a seed means the same at any policy's pace."""
    tool, left = world.data.site(TOOL_SITE).xpos, rng.uniform(*_ONSET_PATH)
    while left > 0:
        before = tool.copy()
        yield False
        left -= math.dist(before, tool)
