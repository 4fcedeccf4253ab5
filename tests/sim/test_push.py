"""The push task, its expert and the disturbances, run together."""

import math
from functools import cache

import numpy as np
import pytest

from policyloop import Request
from policyloop.sim import so101
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.disturbances import Drill, Shove
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks.push import BLOCK_REGION, Push
from policyloop.sim.world import World

TARGET = np.array([0.22, 0.085])


def blind(disturbance=None, varied_starts=False):
    return SimBackend(Push(varied_starts), disturbance, cameras=())


@cache
def shared_expert():
    return ExpertPolicy(Push(), rows=8)


def roll_out(backend, believe=lambda physics: physics):
    """Observations of the expert finishing the episode, at 8 actions a chunk."""
    expert, chunk = shared_expert(), []
    for _ in range(backend.max_ticks):
        yield (seen := backend.observe())
        if seen.success:
            return
        if not chunk:
            privileged = {"physics": believe(seen.privileged["physics"])}
            chunk = list(expert.plan(Request(tick=0, state=seen.state, history=(), privileged=privileged)))
        backend.act(chunk.pop(0))


def episodes(backend, count, **options):
    for seed in range(count):
        backend.reset(seed)
        yield list(roll_out(backend, **options))


def test_the_expert_takes_two_to_three_seconds():
    rollouts = list(episodes(blind(), 20))
    assert all(episode[-1].success for episode in rollouts)
    assert 60 <= np.mean([len(episode) - 1 for episode in rollouts]) <= 90


def test_the_expert_recovers_from_drills_and_awkward_starts():
    rollouts = list(episodes(blind(Drill(), varied_starts=True), 30))
    assert sum(bool(episode[-1].success) for episode in rollouts) >= 29
    assert sum(any(seen.disturbed for seen in episode) for episode in rollouts) >= 5


def test_the_expert_tolerates_misjudging_the_block_by_three_millimetres():
    imagined, rng = World(Push.scene), np.random.default_rng(0)

    def misjudge(physics):
        imagined.restore(physics)
        heading = rng.uniform(0, math.tau)
        imagined.data.joint("cube").qpos[:2] += 0.003 * np.array([math.cos(heading), math.sin(heading)])
        return imagined.save()

    assert all(episode[-1].success for episode in episodes(blind(), 15, believe=misjudge))


def test_the_block_slides_flat_before_closed_fingers():
    backend = blind()
    block, touches = Cube(backend.world), 0
    for _ in roll_out(backend):
        assert block.position[2] < 0.0135
        assert backend.world.data.body("cube").xmat[8] > math.cos(0.1)
        if block.fingers_touching:
            touches += 1
            assert block.jaw_gap < 0.005
    assert touches > 20


def test_the_expert_gets_behind_the_block_without_knocking_it():
    backend = blind()
    block = Cube(backend.world)
    block.place([0.22, -0.02])
    backend.world.pose_arm(np.append(so101.inverse(so101.working_pose(0.22, 0.018, 0.011)), 0.0))
    next(seen for seen in roll_out(backend) if block.pinch_point[1] < -0.045)
    assert block.position[:2] == pytest.approx([0.22, -0.02], abs=1e-3)
    assert list(roll_out(backend))[-1].success


def test_the_experts_action_ignores_the_blocks_yaw():
    backend, task = blind(), Push()
    block = Cube(backend.world)
    next(seen for seen in roll_out(backend) if block.fingers_touching)
    action = task.expert_action(backend.world)
    block.place(block.position[:2], yaw=1.0)
    assert np.array_equal(task.expert_action(backend.world), action)


@pytest.mark.parametrize(
    ("distance", "speed", "outcome"), [(0.019, 0.0, True), (0.021, 0.0, None), (0.0, 0.05, None)]
)
def test_success_is_at_rest_within_two_centimetres(distance, speed, outcome):
    backend = blind()
    Cube(backend.world).place(TARGET + np.array([distance, 0]))
    backend.world.data.joint("cube").qvel[0] = speed
    assert backend.observe().success is outcome


@pytest.mark.parametrize(("varied_starts", "nearest"), [(False, 0.065), (True, 0.022)])
def test_starts_are_unfinished_and_touch_nothing(varied_starts, nearest):
    backend, distances, heights = blind(varied_starts=varied_starts), [], []
    block = Cube(backend.world)
    for seed in range(200):
        backend.reset(seed)
        assert block.fingers_touching == 0
        distances.append(math.dist(block.position[:2], TARGET))
        heights.append(block.pinch_point[2])
    assert nearest <= min(distances) < nearest + 0.01
    assert max(distances) > 0.17
    assert (min(heights) < 0.03) == varied_starts


def test_a_shove_comes_once_in_every_episode():
    backend = blind(Shove())
    block = Cube(backend.world)
    for seed in range(20):
        backend.reset(seed)
        landings = [block.position for seen in roll_out(backend) if seen.disturbed]
        assert len(landings) == 1
        assert landings[0] in BLOCK_REGION
        assert backend.observe().success


def test_the_front_camera_keeps_the_block_in_view():
    with SimBackend(Push(), cameras=("front",)) as backend:
        for episode in episodes(backend, 3):
            for seen in episode[::8]:
                red, green, _ = np.moveaxis(seen.images["front"].astype(int), -1, 0)
                assert np.count_nonzero(red > 3 * green + 30) >= 40
