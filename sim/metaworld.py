"""Meta-World's tasks (Yu et al., arXiv 1910.10897) as a backend, and its scripted experts as a policy."""

import copy
import math
import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import mujoco
import numpy as np
from numpy.random import Generator

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.errors import BackendFault, ConfigError, PolicyFault, setting, unknown_name
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import OPENING, ActionKind, Array, Channel, PolicySpec, RobotSpec, names
from policyloop.sim.backend import choose_cameras
from policyloop.sim.disturbances import Disturbance, Drill, Mixed, Script, Shove
from policyloop.sim.gl import open_context
from policyloop.sim.rendering import LazyImages, Renderer
from policyloop.sim.world import STATE

_RATE_HZ, _MAX_TICKS = 80, 500
_STEP_M = 0.01
"""How far an action of 1 moves the hand's target."""
_HAND = (*(Channel(axis, "m") for axis in "xyz"), Channel("gripper", OPENING, 0, 1))
_ACTION = (*(Channel(axis, "m", -_STEP_M, _STEP_M) for axis in "xyz"), _HAND[-1])
_SCENE = tuple(Channel(f"observation_{index}", "") for index in range(len(_HAND), 39))
_SHARED_SPEC: dict[str, Any] = {"rate_hz": _RATE_HZ, "action": _ACTION, "action_kind": ActionKind.EE_DELTA}
_ARM_BODIES, _UNDRAWN_GROUP = ("pedestal", "right_arm", "right_l", "head", "screen", "controller_box"), 5

_SHOVE_M, _SHOVE_MARGIN_M = (0.04, 0.09), 0.02
_SHOVE_AT = (0.5, 0.95)
"""The share of the hand's first distance to the object that is left when a shove comes."""
_SAMPLED_STARTS = 20


class _Scene:
    """One task's environment, made to obey seeds, which Meta-World's own `reset` ignores."""

    def __init__(self, task: str) -> None:
        if find_spec("metaworld") is None:
            raise ConfigError(
                "Meta-World is not installed. It pins an old MuJoCo that it does not need, so run "
                "pip install --no-deps metaworld==3.1.2 imageio."
            )
        kinds = import_module("metaworld.env_dict").ALL_V3_ENVIRONMENTS
        self.task = task if task in kinds else f"{task}-v3"
        if self.task not in kinds:
            raise unknown_name("Meta-World task", str(task), kinds)
        self.env = env = kinds[self.task]()
        self.model, self.data = env.model, env.data
        env.seeded_rand_vec = env._set_task_called = True
        env._freeze_rand_vec = env._partially_observable = False
        vars(env).pop("sawyer_observation_space", None)  # The cached one would clip the goal to zero.
        env.max_path_length = math.inf  # The loop keeps the time limit.
        self._places = self.model.body_pos.copy(), self.model.site_pos.copy()

    def reset(self, seed: int) -> None:
        # Some tasks read the last episode's places as they draw the next.
        self.model.body_pos[:], self.model.site_pos[:] = self._places
        mujoco.mj_resetData(self.model, self.data)
        self.env.seed(seed)
        self.env.reset()
        self.refresh()

    def refresh(self) -> None:
        mujoco.mj_forward(self.model, self.data)
        self.numbers: Array = self.env._get_obs()
        """Meta-World's observation: the hand, the objects, both as they were a tick ago, and the goal."""

    def step(self, action: Array) -> tuple[float, bool]:
        """The reward, and whether the task is done."""
        self.numbers, reward, _, _, info = self.env.step(np.append(action[:3] / _STEP_M, 1 - 2 * action[3]))
        return float(reward), bool(info["success"])

    def save(self) -> Array:
        state = np.empty(mujoco.mj_stateSize(self.model, STATE))
        mujoco.mj_getState(self.model, self.data, state, STATE)
        return state


class _Shover:
    """Moves the task's loose object 4 to 9 cm as the hand nears it. Where none is loose, the hand moves."""

    def __init__(self, scene: _Scene, disturbance: Disturbance) -> None:
        kinds = disturbance.kinds if isinstance(disturbance, Mixed) else [disturbance]
        if not all(isinstance(kind, Shove | Drill) for kind in kinds):
            raise ConfigError(f"On Meta-World, {setting('disturbance')} can be shove, mixed, drill or none.")
        self._scene, self._chance = scene, 1.0 if isinstance(disturbance, Shove) else 0.5
        loose = scene.model.jnt_qposadr[scene.model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
        self._place = scene.data.qpos[loose[0] : loose[0] + 2] if len(loose) else scene.data.mocap_pos[0, :2]
        starts = []
        for seed in range(_SAMPLED_STARTS):
            scene.reset(seed)
            starts.append(self._place.copy())
        # It stays near where episodes begin, and so clear of walls and goals.
        margin = np.maximum(_SHOVE_MARGIN_M, _SHOVE_M[0] - np.ptp(starts, axis=0) / 2)
        self._low, self._high = np.min(starts, 0) - margin, np.max(starts, 0) + margin
        self._is_bounded = bool(len(loose))

    def script(self, rng: Generator) -> Script:
        trigger, is_due = rng.uniform(*_SHOVE_AT) * self._distance(), rng.random() < self._chance
        while not is_due or self._distance() > trigger:
            yield False
        for distance, heading in zip(rng.uniform(*_SHOVE_M, 100), rng.uniform(0, math.tau, 100), strict=True):
            place = self._place + distance * np.array([math.cos(heading), math.sin(heading)])
            if not self._is_bounded or ((self._low <= place) & (place <= self._high)).all():
                self._place[:] = place
                self._scene.refresh()
                yield True
                return

    def _distance(self) -> float:
        return math.dist(self._scene.numbers[:3], self._scene.numbers[4:7])


class MetaWorldBackend(Backend):
    """The options are those of `configs/backend/metaworld.yaml`. An episode ends at its first success."""

    simulated, max_ticks = True, _MAX_TICKS

    def __init__(
        self,
        task: str,
        disturbance: Disturbance | None = None,
        cameras: Sequence[str] = ("overview",),
        image_size: Sequence[int] = (96, 96),
        full_state: bool = False,
        draw_arm: bool = False,
    ) -> None:
        self._scene = self.world = scene = _Scene(task)
        self.task, self.disturbance, self.draw_arm = scene.task, disturbance, draw_arm
        self.instruction = scene.task.removesuffix("-v3").replace("-", " ")
        state, chosen = _HAND + _SCENE * full_state, choose_cameras(scene.model, cameras, image_size)
        self.spec = RobotSpec(name=scene.task, state=state, cameras=chosen, **_SHARED_SPEC)
        self._renderer = Renderer(_framed(scene.model, draw_arm), width=image_size[1], height=image_size[0])
        self._shover = None if disturbance is None else _Shover(scene, disturbance)
        if self.spec.cameras:
            open_context().free()  # Fail now if there is no OpenGL, and not in the middle of an episode.
        self.reset(0)

    def reset(self, seed: int) -> None:
        scene = self._scene
        scene.reset(seed)
        self._renderer.restage(
            scene.model, {name: at[:3].copy() for name, at in scene.env._target_site_config}
        )
        rng = np.random.default_rng(seed).spawn(1)[0]
        self._script = iter(()) if self._shover is None else self._shover.script(rng)
        self._reward: float | None = None
        self._is_done = self._disturbed = False

    def observe(self) -> Observation:
        physics, disturbed, self._disturbed = self._scene.save(), self._disturbed, False
        return Observation(
            state=self._scene.numbers[: len(self.spec.state)].copy(),
            images=LazyImages(self._renderer, physics, names(self.spec.cameras), ()),
            capture_ns=time.monotonic_ns(),
            success=self._is_done or None,
            disturbed=disturbed,
            privileged={"physics": physics, "observation": self._scene.numbers.copy()},
            reward=self._reward,
        )

    def act(self, action: Array) -> None:
        if np.shape(action) != (len(_ACTION),) or not np.isfinite(action).all():
            raise BackendFault(f"An action must be {len(_ACTION)} finite numbers, not {action}.")
        self._reward, self._is_done = self._scene.step(action)
        self._disturbed |= next(self._script, False)

    def close(self) -> None:
        self._renderer.close()


def _framed(model: mujoco.MjModel, draw_arm: bool) -> mujoco.MjModel:
    """A copy whose `overview` fills a small picture with the part of the table where the tasks happen."""
    model = copy.copy(model)
    model.stat.center[:], model.stat.extent = (0, 0.72, 0.08), 0.6
    model.vis.global_.azimuth, model.vis.global_.elevation = 205, -38
    for index, body in enumerate(model.geom_bodyid):
        if not draw_arm and model.body(body).name.startswith(_ARM_BODIES):
            model.geom_group[index] = _UNDRAWN_GROUP
    return model


class MetaWorldExpert(Policy):
    """Its expert gives one action, so a chunk of `rows` is rolled out in a copy of the environment."""

    def __init__(self, task: str, rows: int = 32) -> None:
        self._scene, self._seed = _Scene(task), -1
        self._expert = import_module("metaworld.policies").ENV_POLICY_MAP[self._scene.task]()
        self.spec = PolicySpec(
            name="expert", chunk_rows=rows, methods=("prefix",), privileged=True, state=_HAND, **_SHARED_SPEC
        )

    def plan(self, request: Request) -> Array:
        self._restore(request)
        chunk = np.empty((self.spec.chunk_rows, len(_ACTION)))
        known = request.committed[: request.delay] if request.committed is not None else chunk[:0]
        for index in range(len(chunk)):
            chunk[index] = known[index] if index < len(known) else self._action()
            self._scene.step(chunk[index])
        return chunk

    def _action(self) -> Array:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant", UserWarning)  # It warns of each action that clips.
            action = self._expert.get_action(self._scene.numbers.copy()).clip(-1, 1)
        return np.append(action[:3] * _STEP_M, (1 - action[3]) / 2)

    def _restore(self, request: Request) -> None:
        scene, physics = self._scene, request.privileged.get("physics")
        if physics is None or "observation" not in request.privileged or physics.shape != scene.save().shape:
            raise PolicyFault(f"This expert reads the state of Meta-World's {scene.task}, and got another.")
        if request.seed != self._seed:  # The seed places what is not in the state, such as the goal.
            scene.reset(request.seed)
            self._seed = request.seed
        mujoco.mj_setState(scene.model, scene.data, physics, STATE)
        scene.refresh()
