"""The presets on the real gym-aloha and gymnasium-robotics, which have an environment of their own."""

import gymnasium
import numpy as np
import pytest

from policyloop import Dataset
from policyloop.robot.config.compose import build, compose
from tests.commands import policyloop, results
from tests.test_examples import EXAMPLES


def preset(*arguments):
    return build(compose("eval", arguments).backend)


@pytest.mark.parametrize(
    ("name", "task", "finger"),
    [("fetch", "PickAndPlace", 9), ("fetch", "Push", 9), ("fetch", "Slide", 9), ("fetch_reach", "Reach", 3)],
)
def test_fetch_moves_as_it_does_without_us(name, task, finger):
    full_id = f"gymnasium_robotics:Fetch{task}-v4"
    with preset(f"backend={name}", f"backend.id={full_id}") as backend, gymnasium.make(full_id) as env:
        assert (backend.spec.rate_hz, backend.max_ticks) == (25, 50)
        backend.reset(3)
        env.reset(seed=3)
        for _ in range(5):
            backend.act(np.array([0.025, -0.05, 0.0125, 1.0]))
            theirs = env.step(np.float32([0.5, -1, 0.25, 1]))[0]
        expected = np.concatenate([theirs["observation"], theirs["desired_goal"]])
        expected[finger] /= 0.05
        assert backend.observe().state == pytest.approx(expected, abs=1e-6)


def test_the_example_policy_solves_fetch(tmp_path):
    policy = f"policy.target={EXAMPLES}/gym_policy.py:fetch"
    policyloop("eval", "backend=fetch", "policy=python", policy, "episodes=3", f"out={tmp_path}")
    assert [(each["success"], each["ticks"]) for each in results(tmp_path)["episodes"]] == [(True, 50)] * 3


def test_fetch_renders():
    with preset("backend=fetch_reach", "backend.cameras=[render]") as backend:
        assert backend.observe().images["render"].std() > 10


@pytest.mark.parametrize("task", ["TransferCube", "Insertion"])
def test_aloha_has_the_ranges_of_its_actuators(task):
    with preset("backend=aloha", f"backend.id=gym_aloha/Aloha{task}-v0") as backend:
        theirs = backend._env.unwrapped._env.physics.model.actuator_ctrlrange[[*range(6), *range(8, 14)]]
        assert [[c.low, c.high] for c in backend.spec.action if not c.is_gripper] == theirs.tolist()
        assert (backend.spec.rate_hz, backend.max_ticks) == (50, 300)


def test_aloha_is_driven_and_recorded(tmp_path):
    policy = f"policy.target={EXAMPLES}/function_policy.py:wave"
    policyloop(
        "eval", "backend=aloha", "policy=python", policy, "episodes=1", "max_ticks=8", f"out={tmp_path}"
    )
    dataset = Dataset(tmp_path)
    columns = dataset.columns(0)
    assert [(each.name, each.height, each.width) for each in dataset.spec.cameras] == [("top", 480, 640)]
    assert columns["observation.state"][-1, 0] > 0.02
    assert columns["action"][:, 2] == pytest.approx(1.16)  # Beyond the bounds that the environment declares.
