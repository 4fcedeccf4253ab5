"""A simulated arm behind the same interface as a physical one."""

import logging
import math
import time
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import mujoco
import numpy as np
from msgspec.structs import replace

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.errors import BackendFault, ConfigError, setting, unknown_name
from policyloop.robot.spec import Array, Camera, Image, names
from policyloop.sim.actuators import PerJoint
from policyloop.sim.disturbances import Disturbance, Script, shove_now
from policyloop.sim.gl import open_context
from policyloop.sim.grippers import Chosen
from policyloop.sim.rendering import OVERVIEW, LazyImages, Renderer
from policyloop.sim.sensors import DEPTH, RGB, SceneSensors, camera_outputs
from policyloop.sim.tasks import Task
from policyloop.sim.tasks.own import task_for_model
from policyloop.sim.world import World

log = logging.getLogger(__name__)

_SPECTATOR = "spectator"


class SimBackend(Backend):
    """Runs `task` in MuJoCo, in its own scene or in `model`. `image_size` is (height, width) in pixels.

    The other options are those of `configs/backend/sim.yaml`.
    """

    simulated = True

    def __init__(
        self,
        task: Task | None = None,
        disturbance: Disturbance | None = None,
        cameras: Sequence[str] | None = None,
        image_size: Sequence[int] = (96, 96),
        model: Path | None = None,
        *,
        depth: Sequence[str] | None = None,
        sensors: Sequence[str] | None = None,
        rate_hz: float | None = None,
        max_speed: PerJoint = None,
        max_acceleration: PerJoint = None,
        kp: PerJoint = None,
        kd: PerJoint = None,
        grippers: Chosen = None,
    ) -> None:
        if model is None and not hasattr(task, "scene"):
            raise ConfigError(
                "The simulator needs a scene: a task that has one, or "
                f"{setting('backend.model', 'scene.xml')}."
            )
        if task is None or model is not None:
            task = task_for_model(task)
        scene = Path(model or task.scene)
        self.world = World(
            scene,
            rate_hz=rate_hz,
            max_speed=max_speed,
            max_acceleration=max_acceleration,
            kp=kp,
            kd=kd,
            grippers=grippers,
        )
        chosen = choose_cameras(self.world.model, cameras, image_size)
        self._renderer = Renderer(self.world.model, width=image_size[1], height=image_size[0])
        self._sensors = SceneSensors(self.world.model, self._renderer, sensors, depth)
        self.spec = replace(self.world.spec, cameras=chosen, sensors=self._sensors.specs)
        self.details = _interpretations(self.world)
        for topic, text in self.details.items():
            key = setting("backend.grippers" if topic == "grippers" else "backend.kp")
            log.info(f"The scene's {topic}: {text}. {key} changes that.")
        self.instruction = task.instruction
        self.max_ticks = task.max_ticks
        self._task = task
        self._disturbance = disturbance
        if disturbance is not None:
            disturbance.check(self.world, task, names(self.spec.cameras))
        self._script: Script = iter(())
        self._disturbed = False
        self._spectators: dict[tuple[int, int, bool], Renderer] = {}
        if self.spec.cameras or self._sensors.depth:
            open_context().free()  # Fail now if there is no OpenGL, and not in the middle of an episode.
        try:
            self.reset(0)
            self.observe()
        except KeyError as error:  # MuJoCo's answer to an unknown name lists the valid ones.
            raise ConfigError(
                f"The task {type(task).__name__} does not fit {scene}: {error.args[0]}"
            ) from error

    def reset(self, seed: int) -> None:
        # Separate streams, so that a seed's scene is the same with and without a disturbance.
        scene_rng, disturbance_rng = np.random.default_rng(seed).spawn(2)
        self.world.clear()
        self._task.reset(self.world, scene_rng)
        self.world.refresh()  # A task may have moved things and left it at that.
        if self._disturbance is not None:
            self._script = self._disturbance.script(self.world, self._task, disturbance_rng)
        self._disturbed = False

    def observe(self) -> Observation:
        physics = self.world.save()
        disturbed, self._disturbed = self._disturbed, False
        cameras = [camera.name for camera in self.spec.cameras]
        outcome = self._task.outcome(self.world)
        return Observation(
            state=self.world.joints,
            images=LazyImages(self._renderer, physics, cameras, self.world.covered_cameras),
            capture_ns=time.monotonic_ns(),
            success=None if outcome is None else bool(outcome),
            disturbed=disturbed,
            privileged={"physics": physics},
            sensors=self._sensors.at(physics, self.world.covered_cameras),
            reward=self._reward(),
        )

    def act(self, action: Array) -> None:
        if np.shape(action) != (len(self.spec.action),) or not np.isfinite(action).all():
            raise BackendFault(f"An action must be {len(self.spec.action)} finite numbers, not {action}.")
        self.world.step(action)
        self._disturbed |= next(self._script, False)

    def shove(self) -> Observation:
        """Move the cube now, and show the result. The next observation counts as disturbed."""
        shove_now(self.world, self._task, np.random.default_rng())
        self.world.refresh()
        shown = self.observe()
        self._disturbed = True
        return shown

    def save(self) -> Array:
        return self.world.save()

    def restore(self, state: Array) -> None:
        self.world.restore(state)

    def landmarks(self) -> Array:
        return self.world.landmarks()

    def picture(self, observation: Observation, width: int, height: int, shadows: bool = False) -> Image:
        """The moment of `observation`, seen by a spectator. `shadows` also smooths edges, and is slow."""
        key = (width, height, shadows)
        if key not in self._spectators:
            self._spectators[key] = Renderer(self.world.model, width, height, fine=shadows)
        camera = _SPECTATOR if _SPECTATOR in camera_outputs(self.world.model) else OVERVIEW
        return self._spectators[key].draw(observation.privileged["physics"], camera)

    def close(self) -> None:
        for renderer in (self._renderer, *self._spectators.values()):
            renderer.close()

    def _reward(self) -> float | None:
        reward = self._task.reward(self.world)
        if reward is not None and not (isinstance(reward, Real | np.bool_) and math.isfinite(reward)):
            raise BackendFault(f"{type(self._task).__name__}.reward must be a finite number, not {reward!r}.")
        return None if reward is None else float(reward)


def _interpretations(world: World) -> dict[str, str]:
    """What was worked out about the scene, and cannot be read off its file."""
    gains = [f"{name} kp={kp:.4g} kd={kd:.4g}" for name, (kp, kd) in world.pd_gains.items()]
    ends = [
        f"{part} is closed at {closed:.4g} and open at {opened:.4g}"
        for name, parts in world.grippers.items()
        for part, (closed, opened) in parts.items()
        if not (part == name and name.endswith("gripper") and closed < opened)
    ]
    if world.other_fingers:
        ends.append(
            f"{' and '.join(world.other_fingers)} would be an opening from closed to open with 'auto'"
        )
    law = gains and f"kp (target - q) - kd dq/dt + gravity, with {', '.join(gains)}"
    return {topic: text for topic, text in (("grippers", ", ".join(ends)), ("torque motors", law)) if text}


def choose_cameras(
    model: mujoco.MjModel, wanted: Sequence[str] | None, size: Sequence[int]
) -> tuple[Camera, ...]:
    available = camera_outputs(model)
    if wanted is None:
        named = {name: output for name, output in available.items() if name != _SPECTATOR}
        wanted = [name for name, output in named.items() if output & RGB or not output & DEPTH]
        if others := [name for name, output in named.items() if output & ~(RGB | DEPTH)]:
            log.warning(f"Only rgb and depth are rendered, and not the other outputs of {', '.join(others)}.")
        if not named:
            log.info(f"The scene has no named <camera>, so the policy sees '{OVERVIEW}', a view of it all.")
            wanted = [OVERVIEW]
    if isinstance(wanted, str):
        raise ConfigError(f"cameras must be a list of names, such as [{wanted}].")
    if (
        not isinstance(size, Sequence)
        or len(size) != 2
        or not all(isinstance(n, int) and n > 0 for n in size)
    ):
        raise ConfigError(f"image_size must be [height, width] in pixels, such as [96, 96], not {size}.")
    for name in wanted:
        if name not in (*available, OVERVIEW):
            raise unknown_name("camera", name, [*available, OVERVIEW])
    return tuple(Camera(name, size[0], size[1]) for name in wanted)
