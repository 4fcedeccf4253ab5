"""Camera images of a stored simulator state, rendered only when they are read."""

import atexit
import copy
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array, Image
from policyloop.sim.gl import open_context
from policyloop.sim.world import STATE

OVERVIEW = "overview"
"""A view that every scene has: the one that MuJoCo's viewer opens with."""

_SMALL_PIXELS = 128 * 128


class Renderer:
    """Draws stored states at one size, on its own copy of the model. Use it from one thread.

    Shadows, multisampling and fine tessellation are what software OpenGL is slow at, so only
    `fine` has them.
    """

    def __init__(self, model: mujoco.MjModel, width: int, height: int, fine: bool = False) -> None:
        if width * height <= _SMALL_PIXELS:
            # Mesa's software renderer spends longer waking its threads than drawing. It reads this once.
            os.environ.setdefault("LP_NUM_THREADS", "0")
        self._model = copy.copy(model)
        self._model.vis.global_.offwidth, self._model.vis.global_.offheight = width, height
        quality = self._model.vis.quality
        quality.shadowsize, quality.offsamples = (4096, 4) if fine else (0, 0)
        quality.numslices, quality.numstacks, quality.numquads = (48, 8, 1) if fine else (16, 2, 1)
        self._data = mujoco.MjData(self._model)
        self._scene = mujoco.MjvScene(self._model, maxgeom=model.ngeom + model.nsite + 100)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = fine
        for effect in (mujoco.mjtRndFlag.mjRND_REFLECTION, mujoco.mjtRndFlag.mjRND_SKYBOX):
            self._scene.flags[effect] = False
        self._options = mujoco.MjvOption()
        self._solids = mujoco.MjvOption()
        self._solids.sitegroup[:] = 0  # Sites only mark places, so a depth camera must not see them.
        self._camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(self._model, self._camera)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._gl: Any = None
        self._buffers: Any = None
        self._thread: threading.Thread | None = None
        self._pinned_sites: Mapping[str, Array] = {}

    def restage(self, model: mujoco.MjModel, pinned_sites: Mapping[str, Array]) -> None:
        """Follow a task that arranges its scene by editing the model, and by holding sites in place."""
        for name in ("body_pos", "body_quat", "site_pos"):
            getattr(self._model, name)[:] = getattr(model, name)
        self._pinned_sites = pinned_sites

    def draw(self, state: Array, camera: str) -> Image:
        self._make_current()
        self._pose(state, camera, self._options)
        pixels = self.blank()
        mujoco.mjr_render(self._viewport, self._scene, self._buffers)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._buffers)
        return pixels[::-1].copy()

    def draw_depth(self, state: Array, camera: str) -> Array:
        """Metres along the camera's axis, and 0 where it sees nothing."""
        self._make_current()
        self._pose(state, camera, self._solids)
        buffer = np.empty((self._viewport.height, self._viewport.width), np.float32)
        mujoco.mjr_render(self._viewport, self._scene, self._buffers)
        mujoco.mjr_readPixels(None, buffer, self._viewport, self._buffers)
        view, nearness = self._scene.camera[0], buffer[::-1].astype(float)
        near, far = view.frustum_near, view.frustum_far
        depth = (
            far - nearness * (far - near)
            if view.orthographic
            else near * far / (near + nearness * (far - near))
        )
        return np.where(nearness > 0, depth, 0).astype(np.float32)

    def blank(self) -> Image:
        return np.zeros((self._viewport.height, self._viewport.width, 3), np.uint8)

    def close(self) -> None:
        """Release OpenGL. A later `draw` takes it up again."""
        if self._gl is None:
            return
        atexit.unregister(self.close)
        self._gl.make_current()  # Or the buffers of whichever context drew last would be freed.
        self._buffers.free()
        self._gl.free()
        self._gl = self._buffers = None

    def _pose(self, state: Array, camera: str, options: mujoco.MjvOption) -> None:
        model, data = self._model, self._data
        mujoco.mj_setState(model, data, state, STATE)
        mujoco.mj_kinematics(model, data)
        for name, position in self._pinned_sites.items():
            data.site(name).xpos = position
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        self._camera.fixedcamid = index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, camera)
        is_free = index < 0 and camera == OVERVIEW
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FREE if is_free else mujoco.mjtCamera.mjCAMERA_FIXED
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, options, None, self._camera, everything, self._scene)

    def _make_current(self) -> None:
        if self._gl is not None:
            if threading.current_thread() is not self._thread:
                raise BackendFault(
                    "A simulated image is drawn when it is first read, and OpenGL keeps to one thread. "
                    "Pass dict(observation.images) and dict(observation.sensors) to the other thread."
                )
            self._gl.make_current()
            return
        self._gl, self._thread = open_context(), threading.current_thread()
        self._buffers = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._buffers.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # The more precise one.
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._buffers)
        # MuJoCo shuts EGL down at exit, and a context that outlives that prints a traceback.
        atexit.register(self.close)


class LazyImages(Mapping[str, Image]):
    """The cameras' views of one stored state. Each is drawn when first read, and kept, or is covered."""

    def __init__(
        self, renderer: Renderer, state: Array, cameras: Sequence[str], covered: Collection[str]
    ) -> None:
        self._renderer = renderer
        self._state = state
        self._images: dict[str, Image | None] = {
            camera: renderer.blank() if camera in covered else None for camera in cameras
        }

    def __getitem__(self, camera: str) -> Image:
        image = self._images[camera]
        if image is None:
            image = self._images[camera] = self._renderer.draw(self._state, camera)
        return image

    def __contains__(self, camera: object) -> bool:
        return camera in self._images

    def __iter__(self) -> Iterator[str]:
        return iter(self._images)

    def __len__(self) -> int:
        return len(self._images)
