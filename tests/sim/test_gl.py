"""Which OpenGL backend is chosen, and that a context stays on its thread."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from robot import BackendFault
from sim import gl
from sim.backend import SimBackend
from sim.tasks.pick_place import PickPlace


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


def test_an_image_cannot_be_drawn_from_a_second_thread():
    with SimBackend(PickPlace()) as backend, ThreadPoolExecutor(1) as other:
        images = backend.observe().images
        front = images["front"]
        with pytest.raises(BackendFault, match=r"one thread.*dict\(observation.images\)"):
            other.submit(images.get, "wrist").result()
        assert other.submit(images.get, "front").result() is front
        assert images["wrist"].any()
