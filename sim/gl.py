"""Chooses how MuJoCo reaches OpenGL. MuJoCo reads that choice once, when it is first imported."""

import ctypes
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from policyloop.robot.errors import ConfigError

_ADVICE = (
    "On Debian or Ubuntu, run `apt install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri` (no GPU or display "
    "is needed). Then unset MUJOCO_GL, or set it to one of egl, osmesa, glfw, cgl."
)


def load_mujoco() -> None:
    """Import MuJoCo with the user's MUJOCO_GL, or else with the backend that suits this machine."""
    if find_spec("mujoco") is None:
        raise ConfigError(
            "MuJoCo is not installed. A workspace, an end-effector action space and the keep-out monitor use "
            "its kinematics, and no OpenGL: in a clone of policyloop, run pip install '.[kinematics]'. "
            "For simulation, run pip install '.[sim]'."
        )
    _load_triton_first()
    if not os.environ.get("MUJOCO_GL"):
        os.environ["MUJOCO_GL"] = _best_backend()
    try:
        import_module("mujoco")
    except Exception as error:  # PyOpenGL reports a missing library with all sorts of exceptions.
        raise ConfigError(
            f"{_unusable(error)} If nothing is rendered, as on a physical arm, set MUJOCO_GL=disable instead."
        ) from error


def open_context() -> Any:
    """A new offscreen OpenGL context, made current."""
    try:
        context = import_module(f"mujoco.{os.environ['MUJOCO_GL'].lower().strip()}").GLContext(1, 1)
        context.make_current()
    except Exception as error:
        raise _unusable(error) from error
    return context


def _load_triton_first() -> None:
    """PyTorch's CUDA build imports Triton to train. Loaded after Mesa, it takes Mesa's LLVM and crashes."""
    if (triton := find_spec("triton")) is not None and triton.origin is not None:
        for library in Path(triton.origin).parent.glob("_C/libtriton*.so"):
            _library(str(library))


def _unusable(error: Exception) -> ConfigError:
    return ConfigError(f"MuJoCo cannot render with MUJOCO_GL={os.environ['MUJOCO_GL']} ({error}). {_ADVICE}")


def _best_backend() -> str:
    if sys.platform != "linux":
        return "cgl" if sys.platform == "darwin" else "glfw"
    if _has_egl_device():
        return "egl"
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return "glfw"
    # Physics needs no OpenGL, so having none is an error only once a camera is asked for.
    return "osmesa" if _library("libOSMesa.so.8") or _library("libOSMesa.so.6") else "disable"


def _has_egl_device() -> bool:
    """Asks through ctypes, because PyOpenGL cannot change platform once it has tried one."""
    egl = _library("libEGL.so.1")
    if egl is None:
        return False
    egl.eglGetProcAddress.restype = ctypes.c_void_p
    address = egl.eglGetProcAddress(b"eglQueryDevicesEXT")
    if not address:
        return False
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(address)
    count = ctypes.c_int()
    return bool(query(0, None, ctypes.byref(count))) and count.value > 0


def _library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
