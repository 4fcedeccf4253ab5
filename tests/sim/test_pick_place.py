"""The task, its expert and the disturbances, run together."""

import math
from functools import cache

import numpy as np
import pytest

from policyloop import PolicyFault, Request
from policyloop.sim import so101
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.disturbances import Drill, Shove
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks.pick_place import CUBE_REGION, PickPlace

PAD = np.array([0.195, 0.125])


def blind(disturbance=None, varied_starts=False):
    return SimBackend(PickPlace(varied_starts), disturbance, cameras=())


def request(seen, **fields):
    return Request(tick=0, state=seen.state, history=(), privileged=seen.privileged, **fields)


@cache
def shared_expert():
    return ExpertPolicy(PickPlace(), rows=8)


def roll_out(backend):
    """Observations of the expert finishing the episode, at 8 actions a chunk."""
    expert, chunk = shared_expert(), []
    for _ in range(backend.max_ticks):
        yield (seen := backend.observe())
        if seen.success:
            return
        chunk = chunk or list(expert.plan(request(seen)))
        backend.act(chunk.pop(0))


def episodes(backend, count):
    for seed in range(count):
        backend.reset(seed)
        yield list(roll_out(backend))


def hold(backend, action, ticks):
    for _ in range(ticks):
        backend.act(action)


def lift_cube(backend):
    next(seen for seen in roll_out(backend) if Cube(backend.world).position[2] > 0.04)
    return backend.world.joints


def test_the_expert_takes_two_to_two_and_a_half_seconds():
    rollouts = list(episodes(blind(), 20))
    assert all(episode[-1].success for episode in rollouts)
    assert 60 <= np.mean([len(episode) - 1 for episode in rollouts]) <= 75


def test_the_expert_recovers_from_drills_and_awkward_starts():
    rollouts = list(episodes(blind(Drill(), varied_starts=True), 30))
    assert sum(bool(episode[-1].success) for episode in rollouts) >= 29
    assert {0, 1, 2} <= {sum(seen.disturbed for seen in episode) for episode in rollouts} <= {0, 1, 2, 3}


def test_the_expert_leaves_a_missed_grasp_without_knocking_the_cube():
    backend = blind()
    cube = Cube(backend.world)
    cube.place([0.2, 0.0], yaw=0)
    backend.world.pose_arm(np.append(so101.inverse(so101.working_pose(0.2, 0.028, 0.012)), 0.0))
    for _ in roll_out(backend):
        if cube.pinch_point[2] > 0.04 and cube.jaw_gap > 0.045:
            break
    assert cube.position[:2] == pytest.approx([0.2, 0.0], abs=1e-3)
    assert list(roll_out(backend))[-1].success


def test_the_grasp_is_contact_with_limited_torque_and_a_drop_is_recovered():
    backend = blind()
    cube, arm = Cube(backend.world), lift_cube(backend)[:5]
    hold(backend, np.append(arm, 0.0), 30)
    assert cube.is_held
    assert cube.position[2] > 0.035
    assert backend.world.data.actuator("gripper").force[0] == pytest.approx(-1.0)
    hold(backend, np.append(arm, 0.5), 20)
    assert cube.position[2] < 0.013
    assert list(roll_out(backend))[-1].success


def test_a_plan_continues_its_prefix_and_keeps_within_the_speed_limits():
    backend, expert = blind(), ExpertPolicy(PickPlace())
    seen = backend.observe()
    committed = np.tile(seen.state + 0.01, (9, 1))
    chunk = expert.plan(request(seen, method="prefix", committed=committed, delay=4))
    assert np.array_equal(chunk[:4], committed[:4])
    hold(backend, committed[0], 4)
    assert np.array_equal(chunk[4:], expert.plan(request(backend.observe()))[:-4])
    assert (np.abs(np.diff(chunk, axis=0)) * 30 < [c.max_speed for c in backend.spec.action]).all()


def test_the_expert_explains_a_missing_simulator():
    with pytest.raises(PolicyFault, match="needs a SimBackend"):
        ExpertPolicy(PickPlace()).plan(Request(tick=0, state=np.zeros(6), history=()))


@pytest.mark.parametrize(("distance", "outcome"), [(0.029, True), (0.031, None)])
def test_success_is_within_three_centimetres(distance, outcome):
    backend = blind()
    Cube(backend.world).place(PAD + np.array([distance, 0]))
    assert backend.observe().success is outcome


def test_a_cube_held_on_the_pad_or_falling_over_it_is_no_success():
    backend, task = blind(), PickPlace()
    cube = Cube(backend.world)
    lift_cube(backend)
    for _ in range(80):
        backend.act(np.append(task.expert_action(backend.world)[:5], 0.0))
        assert backend.observe().success is None
    assert cube.position == pytest.approx([*PAD, 0.0125], abs=0.002)
    backend.reset(0)
    backend.world.data.joint("cube").qpos[:3] = [*PAD, 0.03]
    assert backend.observe().success is None


@pytest.mark.parametrize(("varied_starts", "size"), [(False, (0.09, 0.18)), (True, (0.12, 0.21))])
def test_starts_fill_the_region_and_touch_nothing(varied_starts, size):
    backend, places, heights = blind(varied_starts=varied_starts), [], []
    cube = Cube(backend.world)
    for seed in range(200):
        backend.reset(seed)
        assert cube.fingers_touching == 0
        assert backend.observe().success is None
        places.append(cube.position[:2])
        heights.append(cube.pinch_point[2])
    assert np.ptp(places, axis=0) == pytest.approx(size, abs=0.008)
    assert (min(heights) < 0.03) == varied_starts


def test_a_shove_comes_once_in_the_approach_and_is_flagged_when_it_shows():
    backend, calm, ticks = blind(Shove()), blind(), []
    cube = Cube(backend.world)
    for seed in range(20):
        backend.reset(seed)
        calm.reset(seed)
        assert np.array_equal(backend.world.save(), calm.world.save())
        before = cube.position
        for tick, seen in enumerate(roll_out(backend)):
            moved, before = math.dist(before, cube.position), cube.position
            assert seen.disturbed == (moved > 0.03)
            if seen.disturbed:
                assert 0.04 <= moved <= 0.0901
                assert cube.position in CUBE_REGION
                assert cube.fingers_touching == 0
                ticks.append(tick)
        assert seen.success
        assert len(ticks) == seed + 1
    assert max(ticks) - min(ticks) > 10


def test_a_shove_waits_for_progress():
    backend = blind(Shove())
    hold(backend, backend.world.joints, 60)
    assert not backend.observe().disturbed
    assert any(seen.disturbed for seen in roll_out(backend))
