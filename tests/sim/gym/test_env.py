import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.gym.backend import GymBackend
from policyloop.sim.tasks.pick_place import PickPlace
from tests.test_examples import EXAMPLES


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("task", ["PickPlace", "Conveyor", "Push"])
def test_gymnasium_accepts_each_task(task):
    with gymnasium.make(f"policyloop/{task}-v0", image_size=(16, 24)) as env:
        check_env(env.unwrapped)


class TestOurTaskThroughGymnasium(BackendContract):
    def make_backend(self):
        return GymBackend("policyloop/PickPlace-v0", {"cameras": []})


def test_a_seed_gives_the_scene_and_the_robot_of_the_simulator():
    with SimBackend(PickPlace()) as direct, GymBackend("policyloop/PickPlace-v0") as wrapped:
        assert (wrapped.spec.action, wrapped.spec.state) == (direct.spec.action, direct.spec.state)
        assert (wrapped.instruction, wrapped.max_ticks) == (direct.instruction, direct.max_ticks)
        direct.reset(4)
        wrapped.reset(4)
        assert np.array_equal(wrapped.observe().images["front"], direct.observe().images["front"])


def test_actions_pass_the_safety_stage():
    with gymnasium.make("policyloop/Push-v0", cameras=[]) as env:
        start = env.reset(seed=0)[0]["agent_pos"]
        env.step(start + 9)
        assert env.unwrapped.backend.world.data.ctrl[0] == pytest.approx(start[0] + 90 / 30**2)


def test_the_example_succeeds(capsys):
    runpy.run_path(EXAMPLES / "gym_env.py")
    assert "Success: True" in capsys.readouterr().out


@pytest.mark.filterwarnings("error:.*Overriding environment")
@pytest.mark.parametrize("module", ["sim.gym", "policyloop.sim.gym"])
def test_either_name_of_the_module_gives_the_one_registration(module):
    registered = gymnasium.spec("policyloop/PickPlace-v0")
    gymnasium.make(f"{module}:policyloop/PickPlace-v0", cameras=[]).close()
    assert gymnasium.spec("policyloop/PickPlace-v0") is registered
