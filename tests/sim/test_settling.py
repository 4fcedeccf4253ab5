"""A new MuJoCo must not change where an episode starts."""

import numpy as np
import pytest

from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.tasks.push import Push


@pytest.mark.parametrize("task", [PickPlace, Push])
def test_a_start_that_is_left_alone_stays_as_it_was_set(task):
    with SimBackend(task(), cameras=()) as backend:
        cube = Cube(backend.world)
        for seed in range(10):
            backend.reset(seed)
            pose, place = backend.observe().state, cube.position.copy()
            for _ in range(15):
                backend.act(pose)
            assert np.abs(cube.position - place).max() < 0.001
            assert backend.observe().state == pytest.approx(pose, abs=0.02)
            assert backend.observe().success is None and not cube.fingers_touching
