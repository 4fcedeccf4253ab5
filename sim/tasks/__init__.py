"""What the simulated arm is asked to do. A task is one small class."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array
from policyloop.sim.cube import Region
from policyloop.sim.world import World


class Task(ABC):
    """A scene, a way to start it and a way to judge it. It keeps no state: all of that is in the world."""

    scene: Path
    """An MJCF file."""
    instruction: str = ""
    max_ticks: int = 300
    cube_region: Region | None = None
    """Where disturbances may put the cube, if the scene has one."""

    def reset(self, world: World, rng: np.random.Generator) -> None:
        """Arrange a freshly cleared world, with `rng` as the only source of chance."""
        world.go_home()

    @abstractmethod
    def outcome(self, world: World) -> bool | None:
        """True for success, False for failure, and None while the task is undecided."""

    def reward(self, world: World) -> float | None:
        """What the action that led to this state earned. None means that the task has no rewards."""
        return None

    def expert_action(self, world: World) -> Array:
        """The scripted expert's next joint targets, from the present state alone."""
        raise ConfigError(f"The task {type(self).__name__} has no scripted expert. Choose another policy.")
