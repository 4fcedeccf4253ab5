"""Creep, slip, bump, cover and mixed. The shove and the drill are tested with pick_place."""

import math

import numpy as np
import pytest

from policyloop import ConfigError
from policyloop.robot.config.compose import build, compose
from policyloop.sim import so101
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import REST_HEIGHT, Cube
from policyloop.sim.disturbances import Bump, Cover, Creep, Mixed, Shove, Slip
from policyloop.sim.tasks.conveyor import Conveyor
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.tasks.push import Push


def roll_out(backend, task, seed):
    backend.reset(seed)
    for _ in range(2 * task.max_ticks):
        yield (seen := backend.observe())
        if seen.success is not None:
            return
        backend.act(task.expert_action(backend.world))


def flagged(episode):
    return [tick for tick, seen in enumerate(episode) if seen.disturbed]


def physics(episode):
    return b"".join(seen.privileged["physics"].tobytes() for seen in episode)


# A dropped cube can ride out of the usual, shorter zone before the hand is back.
@pytest.mark.parametrize("task", [PickPlace(), Conveyor(reach=0.2)])
def test_a_slip_takes_the_cube_from_the_grip_once_and_is_recovered(task):
    backend = SimBackend(task, Slip(), cameras=())
    cube = Cube(backend.world)
    for seed in range(6):
        episode, held, heights = zip(
            *((seen, cube.is_held, cube.position[2]) for seen in roll_out(backend, task, seed)), strict=True
        )
        (tick,) = flagged(episode)
        assert held[tick - 1]
        assert not held[tick]
        assert heights[tick - 1] > REST_HEIGHT + 0.015
        assert heights[tick + 5] == pytest.approx(REST_HEIGHT, abs=0.003)
        assert episode[-1].success


@pytest.mark.parametrize("task", [PickPlace(), Conveyor(), Push()])
def test_a_bump_forces_the_arm_off_its_path_and_is_flagged_when_it_shows(task):
    backend, calm = SimBackend(task, Bump(), cameras=()), SimBackend(task, cameras=())
    for seed in range(4):
        bumped, usual = list(roll_out(backend, task, seed)), list(roll_out(calm, task, seed))
        (tick,) = flagged(bumped)
        assert physics(bumped[:tick]) == physics(usual[:tick])
        assert abs(bumped[tick].state[0] - usual[tick].state[0]) > 0.005
        hands = [so101.forward(episode[tick + 3].state)[:3] for episode in (bumped, usual)]
        assert 0.015 < math.dist(*hands) < 0.09
        assert bumped[-1].success


def test_a_bump_is_not_in_the_saved_state():
    backend = SimBackend(PickPlace(), Bump(), cameras=())
    next(seen for seen in roll_out(backend, PickPlace(), 0) if seen.disturbed)
    assert backend.world.forces
    assert not backend.world.data.xfrc_applied.any()


@pytest.mark.parametrize(
    ("task", "camera"), [(PickPlace(), "front"), (Conveyor(), "wrist"), (Push(), "front")]
)
def test_a_cover_darkens_one_camera_between_its_flags_however_late_it_is_read(task, camera):
    with SimBackend(task, Cover(camera, ticks=5), image_size=(24, 32)) as backend:
        episode = list(roll_out(backend, task, 1))
        start, end = flagged(episode)
        assert end - start == 5
        for tick in range(start - 2, end + 2):
            for name, image in episode[tick].images.items():
                assert image.shape == (24, 32, 3)
                assert image.any() != (name == camera and start <= tick < end)


@pytest.mark.parametrize("disturbance", [Bump(), Cover()])
def test_a_reset_ends_a_disturbance_midway(disturbance):
    with SimBackend(PickPlace(), disturbance) as backend:
        whole = physics(roll_out(backend, PickPlace(), 0))
        next(seen for seen in roll_out(backend, PickPlace(), 0) if seen.disturbed)
        again = list(roll_out(backend, PickPlace(), 0))
        assert physics(again) == whole
        assert again[0].images["front"].any()


def test_mixed_is_either_calm_or_exactly_the_shove():
    task, shoved = PickPlace(), 0
    mixed, shove, calm = (SimBackend(task, kind, cameras=()) for kind in (Mixed(), Shove(), None))
    for seed in range(20):
        episode = list(roll_out(mixed, task, seed))
        assert physics(episode) == physics(roll_out(shove if flagged(episode) else calm, task, seed))
        shoved += bool(flagged(episode))
    assert 6 <= shoved <= 14


def test_mixed_draws_from_all_of_its_kinds():
    task = PickPlace()
    with SimBackend(task, Mixed(["bump", Cover(ticks=2)])) as backend:
        assert {len(flagged(roll_out(backend, task, seed))) for seed in range(12)} == {0, 1, 2}


@pytest.mark.parametrize("task", ["pick_place", "conveyor"])
@pytest.mark.parametrize("name", ["slip", "bump", "cover", "mixed"])
def test_each_config_disturbs(task, name):
    config = compose("eval", [f"task={task}", f"disturbance={name}"])
    with build(config.backend) as backend:
        assert any(flagged(roll_out(backend, build(config.task), seed)) for seed in range(6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("task=push disturbance=slip", "no cube to carry"),
        ("task=push disturbance=mixed disturbance.kinds=[shove,slip]", "no cube to carry"),
        ("disturbance=cover disturbance.camera=wrst", "Did you mean 'wrist'"),
        ("disturbance=cover backend.cameras=[wrist]", "camera 'front'"),
        ("disturbance=cover backend.cameras=[]", "no camera to cover"),
        ("disturbance=cover disturbance.ticks=0", "at least 1 tick"),
        ("disturbance=mixed disturbance.kinds=[shuve]", "Did you mean 'shove'"),
        ("disturbance=mixed disturbance.kinds=[]", "one or more"),
        ("disturbance=mixed disturbance.kinds=shove", "list"),
    ],
)
def test_what_cannot_apply_is_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        build(compose("eval", arguments.split()).backend)


@pytest.mark.parametrize("kind", [PickPlace, Push])
def test_a_creep_takes_the_cube_its_distance_in_its_ticks_and_stays_in_the_region(kind):
    task, headings = kind(), set()
    with SimBackend(task, Creep(distance=0.04, ticks=10), cameras=()) as backend:
        cube = Cube(backend.world)
        for seed in range(8):
            backend.reset(seed)
            pose, path, episode = backend.observe().state, [], []
            for _ in range(30):
                episode.append(backend.observe())
                path.append(cube.position[:2])
                backend.act(pose)
            moved = 1 + np.flatnonzero(np.linalg.norm(np.diff(path, axis=0), axis=1) > 0.001)
            assert (flagged(episode), len(moved)) == ([moved[0]], 10)
            assert math.dist(path[0], path[-1]) == pytest.approx(0.04, abs=0.001)
            assert path[-1] in task.cube_region.widened(0.001)
            headings.add(tuple(np.sign(path[-1] - path[0])))
    assert len(headings) > 2


def test_a_creep_has_time_before_the_grasp_and_never_pulls_the_cube_from_it():
    task = PickPlace()
    with SimBackend(task, Creep(distance=0.06, ticks=120), cameras=()) as backend:
        cube = Cube(backend.world)
        for seed in range(4):
            episode = [(seen, cube.is_held) for seen in roll_out(backend, task, seed)]
            seen, held = zip(*episode, strict=True)
            assert held.index(True) - flagged(seen)[0] >= 15
            assert seen[-1].success


@pytest.mark.parametrize(
    ("key", "message"),
    [("distance=5", "which is in metres"), ("distance=0", "positive"), ("ticks=0", "at least 1")],
)
def test_a_creep_that_cannot_happen_is_refused(key, message):
    with pytest.raises(ConfigError, match=message):
        build(compose("eval", ["disturbance=creep", f"disturbance.{key}", "backend.cameras=[]"]).backend)
