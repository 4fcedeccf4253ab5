"""Which OpenGL backend is chosen, and that a context stays on its thread."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyloop import BackendFault, ConfigError
from policyloop.sim import gl
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace


@pytest.mark.parametrize(
    ("platform", "present", "environment", "choice"),
    [
        ("linux", "egl libOSMesa.so.8", {"DISPLAY": ":0"}, "egl"),
        ("linux", "egl", {"MUJOCO_GL": "osmesa"}, "osmesa"),
        ("linux", "libOSMesa.so.8", {"WAYLAND_DISPLAY": "wayland-0"}, "glfw"),
        ("linux", "libOSMesa.so.6", {"MUJOCO_GL": ""}, "osmesa"),
        ("linux", "", {}, "disable"),
        ("darwin", "", {}, "cgl"),  # It opens no window, so it does not need the main thread.
    ],
)
def test_the_backend_is_chosen_before_mujoco_loads_and_the_users_choice_wins(
    monkeypatch, platform, present, environment, choice
):
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(environment))
        patch.setattr(sys, "platform", platform)
        patch.setattr(gl, "_has_egl_device", lambda: "egl" in present)
        patch.setattr(gl, "_library", lambda name: name in present)
        patch.setattr(gl, "import_module", lambda name: seen.append((name, os.environ["MUJOCO_GL"])))
        gl.load_mujoco()
    assert seen == [("mujoco", choice)]


def test_a_robots_computer_is_told_what_kinematics_need(monkeypatch):
    def without_opengl(name):
        raise AttributeError("'NoneType' object has no attribute 'glGetError'")

    monkeypatch.setattr(gl, "import_module", without_opengl)
    with pytest.raises(ConfigError, match="physical arm, set MUJOCO_GL=disable"):
        gl.load_mujoco()
    monkeypatch.setattr(gl, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"workspace.*pip install '\.\[kinematics\]'"):
        gl.load_mujoco()


def test_kinematics_need_neither_opengl_nor_the_other_extras():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['OpenGL', 'glfw', 'gymnasium', 'torch']));"
        "from sim.kinematics import MujocoKinematics; arm = MujocoKinematics();"
        "print(arm.forward(dict.fromkeys(arm.joints, 0)).position.round(2).tolist())"
    )
    environment = os.environ | {"MUJOCO_GL": "disable"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [0.39, 0, 0.23]


def test_an_image_cannot_be_drawn_from_a_second_thread():
    with SimBackend(PickPlace()) as backend, ThreadPoolExecutor(1) as other:
        images = backend.observe().images
        front = images["front"]
        with pytest.raises(BackendFault, match=r"one thread.*dict\(observation.images\)"):
            other.submit(images.get, "wrist").result()
        assert other.submit(images.get, "front").result() is front
        assert images["wrist"].any()
