"""`noise=webcam`: each effect alone on a plain scene, and then the whole on real simulators."""

import inspect
import time
from collections.abc import Mapping
from functools import partial

import numpy as np
import pytest

from policyloop import Backend, Camera, Channel, ConfigError, Observation, RobotSpec, evaluate, load_config
from policyloop.robot.console.controls import Shovable
from policyloop.robot.evaluation.studies.rewind import Restorable
from policyloop.robot.evaluation.video import Spectated
from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.disturbances import Shove
from policyloop.sim.gym.backend import GymBackend
from policyloop.sim.noise import NoisyBackend
from policyloop.sim.tasks.pick_place import PickPlace
from tests.commands import actions_by_seed, in_process, results
from tests.compatibility.test_stored_files import STORED
from tests.fakes import PointArm, PointRobot, creeping

DEFAULTS = {key: value for key, value in load_config("noise=webcam").noise.items() if key != "_target_"}
OFF = dict.fromkeys(DEFAULTS, 0) | {"brightness": 1, "drift_s": 2}
CHANNELS = (Channel("hip", low=-2, high=2, max_speed=3), Channel("jaw", "opening", 0, 1), Channel("wheel"))


class Views(Mapping):
    def __init__(self, wall):
        self._wall = wall

    def __getitem__(self, camera):
        self._wall.renders += 1
        return self._wall.image

    def __contains__(self, camera):
        return camera in ("a", "b")

    def __iter__(self):
        return iter("ab")

    def __len__(self):
        return 2


class Wall(Backend):
    """Two cameras look at a grey wall, and the joints stand still."""

    simulated = True

    def __init__(self, height=60, width=100, rate_hz=30):
        cameras = tuple(Camera(name, height, width) for name in "ab")
        self.spec = RobotSpec(name="wall", rate_hz=rate_hz, state=CHANNELS, action=CHANNELS, cameras=cameras)
        self.image, self.renders, self.sent = np.full((height, width, 3), 150, np.uint8), 0, []

    def reset(self, seed):
        self.instruction = f"Wait for {seed}."

    def observe(self):
        return Observation(np.array([0.0, 1.0, 0.0]), Views(self), time.monotonic_ns())

    def act(self, action):
        self.sent.append(action)


def only(*keys, wall=None, **amounts):
    return NoisyBackend(wall or Wall(), **OFF | {key: DEFAULTS[key] for key in keys} | amounts)


def observe(backend, ticks, seed=0):
    backend.reset(seed)
    for _ in range(ticks):
        yield backend.observe()
        backend.act(np.zeros(len(backend.spec.action)))


def film(backend, ticks, seed=0, camera="a"):
    return np.array([seen.images[camera] for seen in observe(backend, ticks, seed)], float)


def test_the_keys_are_the_arguments_and_all_of_them_off_changes_nothing():
    arguments = list(inspect.signature(NoisyBackend).parameters.values())[1:]
    assert {each.name: each.default for each in arguments} == DEFAULTS
    assert (film(backend := only(), 20) == 150).all()
    assert backend.observe().state.tolist() == [0, 1, 0] and not np.any(backend.sent)


def test_the_room_is_dimmed_and_pixels_are_noisy():
    frames = film(only("pixels", brightness=0.8), 10)
    assert (frames.mean(), frames.std()) == pytest.approx((120, 4), abs=0.1)
    assert np.diff(frames, axis=0).std() == pytest.approx(4 * 2**0.5, abs=0.1)


@pytest.mark.parametrize("rate_hz", [10, 50])
def test_exposure_drifts_by_a_tenth_in_about_two_seconds_at_any_rate(rate_hz):
    gain = film(only("exposure", wall=Wall(4, 4, rate_hz)), 20 * rate_hz).mean((1, 2, 3)) / 150 - 1
    assert 0.08 < gain.max() < 0.105 and 0.08 < -gain.min() < 0.105
    assert 7 <= np.sum((gain[:-1] < 0) & (gain[1:] >= 0)) <= 13


def test_white_balance_drifts_red_and_blue_apart():
    red, green, blue = film(only("white_balance"), 120).mean((1, 2)).T / 150
    assert (green == 1).all() and (red != blue).any()
    assert all(0.02 < np.abs(each - 1).max() < 0.035 for each in (red, blue))


def test_blur_varies_and_grows_with_the_picture():
    def edge_widths(width):
        (wall := Wall(4, width)).image[:, : width // 2] = 0
        row = film(only("blur", wall=wall), 90)[:, 0, :, 0]
        return np.sum((row > 15) & (row < 135), axis=1)

    small, large = edge_widths(300), edge_widths(1200)
    assert large.min() < large.max() / 3 and large.max() == pytest.approx(4 * small.max(), rel=0.2)


def test_each_camera_repeats_one_frame_in_ten():
    backend = only("pixels", "repeats", wall=Wall(4, 4))
    a, b = (~np.diff(film(backend, 1000, camera=name), axis=0).any((1, 2, 3)) for name in "ab")
    assert (a.mean(), b.mean()) == pytest.approx((0.1, 0.1), abs=0.03) and (a & b).mean() < 0.03


def test_a_camera_is_displaced_for_a_whole_episode():
    (wall := Wall()).image[:] = 0
    wall.image[30, 50] = 255
    distances = []
    for seed in range(30):
        first, later = film(only("displacement", wall=wall), 2, seed)[..., 0]
        assert np.array_equal(first, later)
        centre = (np.indices(first.shape) * first).sum((1, 2)) / first.sum()
        distances.append(np.hypot(*centre - (30, 50)))
    assert min(distances) < 1 and 1.7 < max(distances) < 2.05


def test_passers_by_keep_to_three_edges_and_come_in_about_half_of_the_short_episodes():
    backend, visited, touched = only("passers_per_minute", "passer_reach"), 0, np.zeros((60, 100), bool)
    for seed in range(40):
        episode = list(observe(backend, 66, seed))
        covered = np.array([[(seen.images[name] != 150).any(-1) for name in "ab"] for seen in episode])
        visited, touched = visited + covered.any(), touched | covered.any((0, 1))
        assert not covered[0].any() and not any(seen.disturbed for seen in episode)
        assert np.abs(np.diff(covered.mean((2, 3)), axis=0)).max() < 0.02
    assert 14 <= visited <= 28
    assert touched[0, 50] and touched[30, 0] and touched[30, -1] and not touched[9:, 14:-14].any()


def test_joints_are_noisy_by_their_range_or_unit_and_stay_in_range():
    states = np.array([seen.state for seen in observe(only(joints=0.01), 500)])
    assert states.std(0)[[0, 2]] == pytest.approx([0.04, 0.0628], rel=0.1)
    assert states[:, 1].min() < 0.99 and states[:, 1].max() == 1


def test_actions_are_noisy_and_keep_their_range_and_speed_limit():
    backend = only(actions=0.01)
    asked = np.array([[hip, 0, 0] for hip in [*np.linspace(-2, 2, 41), *[2] * 40]])
    for action in asked:
        backend.act(action)
    sent = np.array(backend.sent)
    assert (np.abs(sent - asked).max(0) > 0.01).all()
    assert np.abs(sent[:, 0]).max() <= 2 and sent[:, 1].min() == 0
    assert np.abs(np.diff(sent[:, 0])).max() <= 3 / 30 + 1e-9


def test_a_seed_repeats_whichever_images_are_read_and_unread_ones_are_not_rendered():
    backend = NoisyBackend(wall := Wall(), repeats=0.4)
    every, wall.renders = film(backend, 60, seed=5), 0
    episode = list(observe(backend, 60, seed=5))
    assert wall.renders == 0 and "a" in episode[0].images
    assert all(np.array_equal(episode[tick].images["a"], every[tick]) for tick in range(59, 0, -3))
    assert np.array_equal(wall.sent[:60], wall.sent[60:]) and (wall.image == 150).all()
    assert not np.array_equal(film(backend, 60, seed=6), every)


def test_it_offers_what_its_backend_offers():
    plain = NoisyBackend(Wall())
    plain.reset(7)
    assert plain.instruction == "Wait for 7."
    with NoisyBackend(SimBackend(PickPlace(), cameras=())) as simulator:
        for extra in (Shovable, Restorable, Spectated):
            assert isinstance(simulator, extra) and not isinstance(plain, extra)
        simulator.shove()
        assert simulator.observe().disturbed and simulator.max_ticks == 150


def test_a_restored_state_repeats_its_noise():
    def two_ticks():
        for _ in range(2):
            yield (seen := backend.observe()).state
            yield seen.images["front"]
            backend.act(pose)

    with NoisyBackend(
        SimBackend(PickPlace(), cameras=["front"], image_size=(16, 16)), repeats=0.5
    ) as backend:
        pose = backend.observe().state
        for _ in range(6):
            saved, first = backend.save(), list(two_ticks())
            backend.restore(saved)
            assert all(map(np.array_equal, first, two_ticks()))


def test_a_seed_has_the_same_scene_and_shove_with_and_without_noise():
    def physics(backend):
        backend.reset(2)
        for _ in range(40):
            backend.act(task.expert_action(backend.world))
            yield [(seen := backend.observe()).disturbed, *seen.privileged["physics"]]

    with SimBackend(task := PickPlace(), Shove(), cameras=()) as clean:
        expected = np.array(list(physics(clean)))
        assert expected[:, 0].sum() == 1
        assert np.array_equal(list(physics(NoisyBackend(clean, actions=0))), expected)


class TestNoisySimulator(BackendContract):
    def make_backend(self):
        return NoisyBackend(SimBackend(PickPlace(), image_size=(16, 16)))


def test_a_gymnasium_environment_is_noisy():
    with GymBackend("MountainCarContinuous-v0") as clean:
        states = [[seen.state for seen in observe(each, 20)] for each in (clean, NoisyBackend(clean))]
    assert 0 < np.abs(np.subtract(*states)).max() < 0.01


def test_workers_roll_out_the_noise_of_a_serial_run(tmp_path):
    keys = ["policy=expert", "policy.rows=4", "backend.cameras=[]", "max_ticks=8", "episodes=2"]
    runs = {"clean": [], "serial": ["noise=webcam"], "workers": ["noise=webcam", "workers=2"]}
    for name, more in runs.items():
        in_process("eval", *keys, *more, f"out={tmp_path / name}")
    clean, serial, workers = (actions_by_seed(tmp_path / name) for name in runs)
    assert clean != serial == workers


def test_a_resume_from_python_notices_other_noise(tmp_path):
    run = partial(evaluate, policy=creeping(), out=tmp_path, record=False, resume=True, max_ticks=4)
    run(NoisyBackend(PointRobot()), episodes=1)
    run(NoisyBackend(PointRobot()), episodes=2)
    assert len(results(tmp_path)["episodes"]) == 2
    with pytest.raises(ConfigError, match=r"backend.brightness was 1.0 and is now 0.8"):
        run(NoisyBackend(PointRobot(), brightness=0.8), episodes=3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["backend=so101", "backend.port=missing"], "is a physical arm. Leave out noise="),
        (["backend=dataset", f"backend.path={STORED / 'run'}"], "shown as it was recorded"),
        (["noise.repeats=10", "backend.cameras=[]"], "noise.repeats must be a number from 0 to 1, not 10"),
        (["noise.drift_s=0", "backend.cameras=[]"], "noise.drift_s must be a positive number"),
    ],
)
def test_what_cannot_have_noise_is_refused(tmp_path, keys, message):
    assert message in in_process("run", "noise=webcam", "policy=none", *keys, cwd=tmp_path, status=2).stderr


def test_a_physical_backend_of_your_own_is_refused():
    with pytest.raises(ConfigError, match="is a physical arm"):
        NoisyBackend(PointArm())
