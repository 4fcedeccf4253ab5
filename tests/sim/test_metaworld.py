"""Meta-World's own environments and experts, through the loop."""

import numpy as np
import pytest

from policyloop import ConfigError, Dataset, run_episode
from policyloop.sim.disturbances import Bump, Shove
from policyloop.sim.metaworld import MetaWorldBackend, MetaWorldExpert
from tests.commands import in_process, results

pytestmark = pytest.mark.slow
TASKS = list(pytest.importorskip("metaworld.env_dict").ALL_V3_ENVIRONMENTS)


def scene_after(backend, seed):
    backend.reset(seed)
    for _ in range(5):
        backend.act(np.array([0.005, 0.005, -0.005, 0.0]))
    return backend.observe().state.tolist()


@pytest.mark.parametrize("task", TASKS)
def test_a_seed_alone_decides_the_scene(task):
    with MetaWorldBackend(task, cameras=(), full_state=True) as backend:
        first, other, again = (scene_after(backend, seed) for seed in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize("task", ["push", "drawer-open-v3"])
def test_the_expert_recovers_from_a_shove_under_latency(task):
    with MetaWorldBackend(task, Shove(), cameras=()) as backend:
        expert = MetaWorldExpert(task, rows=16)
        episodes = [run_episode(backend, expert, seed=seed, latency_ms=50) for seed in range(3)]
    assert all(episode.success and len(episode.disturbance_ticks) == 1 for episode in episodes)


def test_demonstrations_show_the_learner_only_the_hand_and_a_picture(tmp_path):
    keys = ["backend=metaworld", "backend.task=reach-v3", "episodes=2", "disturbance=none", "noise=webcam"]
    in_process("collect", *keys, f"out={tmp_path}/demos")
    assert results(tmp_path / "demos")["summary"]["successes"] == 2
    dataset = Dataset(tmp_path / "demos")
    assert [channel.name for channel in dataset.spec.state] == ["x", "y", "z", "gripper"]
    first, *_, last = dataset.frames(0, "overview")
    assert np.abs(first.astype(int) - last).max() > 100


def test_what_it_cannot_do_is_named():
    with pytest.raises(ConfigError, match="push-v3"):
        MetaWorldBackend("psuh-v3")
    with pytest.raises(ConfigError, match="shove"):
        MetaWorldBackend("push-v3", Bump())
