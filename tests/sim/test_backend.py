import os
import subprocess
import sys

import numpy as np
import pytest

from policyloop import BackendFault, ConfigError
from policyloop.sim.backend import SimBackend
from policyloop.sim.cube import Cube
from policyloop.sim.disturbances import Shove
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.rendering import Renderer
from policyloop.sim.tasks import Task
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.world import MODELS


def red_pixels(image):
    return int(((image[..., 0] > 100) & (image[..., 1] < 50)).sum())


def python(code, **env):
    inherited = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(command, env=inherited | env, capture_output=True, text=True, timeout=120)


IMPORTS = "from sim.backend import SimBackend; from sim.tasks.pick_place import PickPlace; "


def test_an_image_is_drawn_once_and_only_when_read(monkeypatch):
    drawn, draw = [], Renderer.draw
    monkeypatch.setattr(Renderer, "draw", lambda *args: drawn.append(args[2]) or draw(*args))
    with SimBackend(PickPlace()) as backend:
        images = backend.observe().images
        assert "front" in images
        assert images["wrist"] is images["wrist"]
    assert drawn == ["wrist"]


def test_an_image_read_late_shows_its_own_moment():
    with SimBackend(PickPlace()) as backend:
        early, late = backend.observe().images["front"], backend.observe()
        backend.reset(1)
        backend.act(np.zeros(6))
        assert not np.array_equal(backend.observe().images["front"], early)
        assert np.array_equal(late.images["front"], early)


def test_closing_one_backend_leaves_another_drawing():
    with SimBackend(PickPlace()) as one, SimBackend(PickPlace()) as other:
        expected = one.observe().images["front"]
        assert np.array_equal(other.observe().images["front"], expected)
        one.close()
        assert np.array_equal(other.observe().images["front"], expected)


def test_both_cameras_see_the_cube_through_grasp_and_carry():
    task = PickPlace()
    with SimBackend(task) as backend:
        for _ in range(60):
            backend.act(task.expert_action(backend.world))
            images = backend.observe().images
            assert red_pixels(images["front"]) > 20
            assert red_pixels(images["wrist"]) > 20 or Cube(backend.world).pinch_distance > 0.06


def test_sizes_are_honoured():
    with SimBackend(PickPlace(), image_size=(48, 64)) as backend:
        seen = backend.observe()
        assert seen.images["front"].shape == (48, 64, 3)
        plain, fine = (backend.picture(seen, 160, 120, shadows=shadows) for shadows in (False, True))
    assert plain.shape == fine.shape == (120, 160, 3)
    assert red_pixels(plain) > 0
    assert fine.mean() < plain.mean()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cameras": ["frnt"]}, "Did you mean 'front'"),
        ({"cameras": "front"}, "list of names"),
        ({"image_size": 96}, "height, width"),
        ({"image_size": (96, 0)}, "height, width"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        SimBackend(PickPlace(), **settings)


@pytest.mark.parametrize("action", [np.zeros(5), np.full(6, np.nan)])
def test_a_malformed_action_is_a_fault(action):
    with pytest.raises(BackendFault, match="6 finite numbers"):
        SimBackend(PickPlace(), cameras=()).act(action)


def test_divergence_is_a_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file here.
    backend = SimBackend(PickPlace(), cameras=())
    backend.act(backend.world.joints)
    backend.world.data.qvel[:] = 1e30
    with pytest.raises(BackendFault, match="unstable"):
        backend.act(np.zeros(6))


class Reach(Task):
    scene = MODELS / "so101.xml"
    instruction = "Turn right."
    max_ticks = 30

    def reset(self, world, rng):
        world.pose_arm(rng.uniform(0, 0.1, 6))

    def outcome(self, world):
        return True if world.joints[0] > 0.5 else None


def test_a_task_is_one_small_class():
    backend = SimBackend(Reach(), cameras=())
    assert backend.observe().success is None
    for _ in range(backend.max_ticks):
        backend.act(np.full(6, 0.6))
    assert backend.observe().success
    with pytest.raises(ConfigError, match="no scripted expert"):
        ExpertPolicy(Reach())
    with pytest.raises(ConfigError, match="no cube"):
        SimBackend(Reach(), Shove(), cameras=())


def test_a_program_that_never_closes_exits_quietly():
    done = python(
        IMPORTS + "b = SimBackend(PickPlace()); o = b.observe(); o.images['front']; b.picture(o, 8, 8)"
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("choice", ["disable", "nonsense"])
def test_without_opengl_the_error_says_what_to_install(choice):
    last_line = python(IMPORTS + "SimBackend(PickPlace())", MUJOCO_GL=choice).stderr.splitlines()[-1]
    assert "ConfigError" in last_line
    assert "apt install libegl1" in last_line


def test_physics_needs_no_opengl():
    done = python(
        IMPORTS + "b = SimBackend(PickPlace(), cameras=()); b.act(b.observe().state)", MUJOCO_GL="disable"
    )
    assert (done.returncode, done.stderr) == (0, "")
