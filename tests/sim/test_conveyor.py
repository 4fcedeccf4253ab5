import numpy as np
import pytest

from policyloop import Request
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.disturbances import Drill, Shove
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.world import RATE_HZ, World


def blind(disturbance=None, **task):
    return SimBackend(Conveyor(**task), disturbance, cameras=())


def succeeds(backend, seed, controller):
    backend.reset(seed)
    for _ in range(backend.max_ticks):
        if (outcome := backend.observe().success) is not None:
            return outcome
        backend.act(controller(backend.world))
    return False


def ride(backend, ticks):
    """The cube's place along the belt after each tick, while the arm holds still."""
    cube, hold, places = Cube(backend.world), backend.world.joints, []
    for _ in range(ticks):
        backend.act(hold)
        places.append(cube.position[1])
    return np.array(places)


def late_expert(ticks):
    """The expert, told where the riding cube would be had it kept its velocity of `ticks` ago."""
    task, belief, past = Conveyor(), World(Conveyor.scene), []

    def act(world):
        cube = Cube(world)
        past.append((cube.position[1], cube.velocity[1]))
        belief.restore(world.save())
        if not cube.is_held and cube.position[0] < 0.21:
            age = min(ticks, len(past) - 1)
            place, velocity = past[-1 - age]
            joint = belief.data.joint("cube")
            joint.qpos[1], joint.qvel[1] = place + velocity * age / RATE_HZ, velocity
        return task.expert_action(belief)

    return act


AS_IN_TRAINING = {"varied_starts": True, "reach": 0.2}


@pytest.mark.parametrize(("disturbance", "task"), [(None, {}), (Shove(), {}), (Drill(), AS_IN_TRAINING)])
def test_the_expert_succeeds(disturbance, task):
    backend = blind(disturbance, **task)
    assert all(succeeds(backend, seed, Conveyor().expert_action) for seed in range(12))


@pytest.mark.parametrize(("ticks", "successes"), [(0, range(8, 9)), (9, range(4))])
def test_delay_is_punished(ticks, successes):
    backend = blind()
    assert sum(succeeds(backend, seed, late_expert(ticks)) for seed in range(8)) in successes


def test_the_belt_runs_either_way_in_jerks_and_carries_the_cube():
    backend, directions = blind(), set()
    for seed in range(8):
        backend.reset(seed)
        velocities = np.diff(ride(backend, 60)) * RATE_HZ
        assert velocities == pytest.approx(backend.world.belt_velocities[1:60], abs=0.01)
        assert np.abs(velocities).min() < 0.025
        assert 0.085 < np.abs(velocities).max() < 0.125
        directions.add(np.sign(velocities.sum()))
    assert directions == {-1, 1}


def test_one_frame_does_not_show_how_the_belt_runs():
    with SimBackend(Conveyor()) as backend:
        ride(backend, 5)
        seen = backend.observe()
        backend.world.belt_velocities[:] *= -1
        backend.world.data.joint("belt").qpos = 0.004
        for camera, image in backend.observe().images.items():
            assert np.abs(image.astype(int) - seen.images[camera]).mean() < 0.1


def test_the_task_fails_when_the_cube_leaves_reach():
    backend = blind()
    while abs(ride(backend, 1)[0]) <= Conveyor().reach:
        assert backend.observe().success is None
        assert backend.world.data.time < 8
    assert backend.observe().success is False


def test_the_saved_state_holds_the_belts_future():
    backend, task = blind(), Conveyor()
    ride(backend, 7)
    seen = backend.observe()
    chunk = ExpertPolicy(task).plan(Request(tick=7, state=seen.state, history=(), privileged=seen.privileged))
    for row in chunk:
        assert row == pytest.approx(task.expert_action(backend.world), abs=1e-9)
        backend.act(row)


def test_the_expert_does_not_read_the_belts_future():
    backend, task = blind(), Conveyor()
    ride(backend, 7)
    action = task.expert_action(backend.world)
    backend.world.belt_velocities[:] = 0
    assert np.array_equal(task.expert_action(backend.world), action)
