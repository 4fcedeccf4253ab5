"""What every contender is given: the same observations, and the same stand-in policy."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policyloop.robot.spec import Array, Image

RATE_HZ = 30
ROWS = 50
JOINTS = [f"joint{index}" for index in range(14)]
CUES = len(JOINTS) - 1
"""Joint 0 keeps turning. Each other joint follows a cue, which is one pixel of the first camera."""
RAD_PER_LEVEL = 0.1
INSTRUCTION = "follow the cues"
HOST = "127.0.0.1"

_TURN_RAD = 0.03 * np.arange(1, ROWS + 1)
"""Over a degree a row, since LeRobot's server drops observations of an arm that has moved less."""


@dataclass(frozen=True)
class Scene:
    state: Array
    images: dict[str, Image]

    def with_cues(self, levels: Array) -> "Scene":
        name, image = next(iter(self.images.items()))
        image = image.copy()
        image[0, :CUES, 0] = levels
        return Scene(self.state, {**self.images, name: image})


Ask = Callable[[Scene], Array]


@dataclass(frozen=True)
class Workload:
    camera_count: int
    width: int
    height: int
    model_s: float = 0.0

    @property
    def cameras(self) -> list[str]:
        return [f"camera{index}" for index in range(self.camera_count)]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    def scene(self) -> Scene:
        rng = np.random.default_rng(0)
        images = {name: rng.integers(0, 256, self.image_shape, np.uint8) for name in self.cameras}
        return Scene(np.zeros(len(JOINTS), np.float32), images).with_cues(np.zeros(CUES))

    def plan(self, state: Array, first_image: Array) -> Array:
        """The stand-in policy. It sleeps for `model_s`, as if it waited for a GPU."""
        chunk = np.empty((ROWS, len(JOINTS)), np.float32)
        # The offset makes the rows of all plans differ, so that only a stall repeats a command.
        chunk[:, 0] = _TURN_RAD + (state[0] + 0.001 * random.random())
        chunk[:, 1:] = RAD_PER_LEVEL * first_image[0, :CUES, 0]
        if self.model_s:
            time.sleep(self.model_s)
        return chunk
