"""One of our policies, asked by a client that declares nothing and counts no ticks."""

import logging
import math
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from policyloop.robot.errors import ConfigError, PolicyLoopError, unknown_name
from policyloop.robot.images import fit, fit_depth
from policyloop.robot.policy import AdaptivePolicy, Frame, Option, Policy, Request, split_prediction
from policyloop.robot.spec import Array, Camera, Image, RobotSpec, Sensor, names
from policyloop.robot.transport.foreign.packing import numbers
from policyloop.robot.transport.messages import WireError, check_chunk

EXTRAS = "policyloop"
"""A server that says this word takes `tick` and `seed` too, which no other project's is sent."""

log = logging.getLogger(__name__)


@dataclass
class ClientState:
    """What is kept for one client."""

    tick: int = -1
    seed: int = 0
    memory: dict[str, Any] = field(default_factory=dict)

    def advance(self, extras: object) -> None:
        """Without a `tick` from the client, its requests are counted."""
        given = extras if isinstance(extras, dict) else {}
        tick, seed = given.get("tick", self.tick + 1), given.get("seed", self.seed)
        if not all(type(count) is int and count >= 0 for count in (tick, seed)):
            raise WireError("'tick' and 'seed' must be whole numbers from 0")
        if tick == 0 or tick < self.tick or seed != self.seed:
            self.memory = {}
        self.tick, self.seed = tick, seed


class Host:
    """`robot` is for a policy that adapts to one. `cameras` gives the client's name for a policy's camera.

    `instruction` is used when a client sends none, or an empty one.
    """

    def __init__(
        self,
        policy: Policy,
        robot: RobotSpec | None = None,
        cameras: Mapping[str, str] | None = None,
        instruction: str = "",
    ) -> None:
        self._instruction = instruction
        self._policy, self._robot, self._busy = policy, robot, threading.Lock()
        self.spec = self._adapted({}, names(robot.sensors) if robot else ()).spec
        if self.spec.privileged:
            raise ConfigError(
                f"The policy '{self.spec.name}' reads a simulator's true state, which this protocol cannot "
                "carry. Use protocol=policyloop."
            )
        self.cameras = {name: name for name in names(self.spec.cameras)}
        for name, theirs in (cameras or {}).items():
            if name not in self.cameras:
                raise unknown_name("camera in cameras", name, self.cameras)
            self.cameras[name] = theirs

    def plan(
        self,
        client: ClientState,
        states: Sequence[Any],
        images: Mapping[str, Sequence[Any]],
        instruction: object,
        sensors: Mapping[str, Sequence[Any]],
    ) -> tuple[Array, dict[str, Option]]:
        """Absolute actions, and the policy's extra values.

        Each sequence has an item for each entry of the policy's history, or only one.
        """
        if not isinstance(instruction, str | None):
            raise WireError(f"the instruction is a {type(instruction).__name__}, not text")
        joints = [self._state(state) for state in self._history("state", states)]
        seen = {name: [_image(name, each) for each in self._history(name, images[name])] for name in images}
        with self._busy:
            policy = self._adapted({name: frames[-1] for name, frames in seen.items()}, sensors)
            spec = policy.spec
            if missing := [name for name in names(spec.sensors) if name not in sensors]:
                raise WireError(f"the policy reads the sensors {missing}, which were not sent")
            read = {s.name: self._history(s.name, sensors[s.name]) for s in spec.sensors}
            history = tuple(
                Frame(
                    client.tick + age,
                    joints[i],
                    {c.name: fit(seen[c.name][i], c) for c in spec.cameras},
                    {s.name: _reading(s, read[s.name][i]) for s in spec.sensors},
                )
                for i, age in enumerate(spec.history)
            )
            request = Request(
                tick=client.tick,
                state=joints[-1],
                history=history,
                seed=client.seed,
                instruction=instruction if instruction and instruction.strip() else self._instruction,
                memory=client.memory,
            )
            predicted, extras = split_prediction(policy.plan(request))
        check_chunk(chunk := np.array(predicted), spec)
        # These clients have no safety stage of ours to catch a NaN.
        actions = numbers(chunk, "actions")
        for name in spec.relative:
            actions[:, names(spec.action).index(name)] += joints[-1][names(spec.state).index(name)]
        return actions.astype(np.float32), extras

    def _adapted(self, images: Mapping[str, Image], sensors: Collection[str]) -> Policy:
        if not isinstance(self._policy, AdaptivePolicy):
            return self._policy
        if self._robot is None:
            raise ConfigError(f"The policy '{self._policy.name}' needs to be told of a robot.")
        cameras = tuple(
            Camera(each.name, *images[each.name].shape[:2]) if each.name in images else each
            for each in self._robot.cameras
        )
        sent = tuple(sensor for sensor in self._robot.sensors if sensor.name in sensors)
        return self._policy.adapted_to(replace(self._robot, cameras=cameras, sensors=sent))

    def _history(self, what: str, items: Sequence[Any]) -> list[Any]:
        wanted = len(self.spec.history)
        if len(items) not in (1, wanted):
            raise WireError(f"'{what}' has {len(items)} time steps, and the policy reads {wanted}")
        return list(items) * (wanted // len(items))

    def _state(self, value: object) -> Array:
        state = numbers(value, "state")
        if state.shape != (len(self.spec.state),):
            raise WireError(f"the state has the shape {state.shape}, for the joints {names(self.spec.state)}")
        return state.astype(np.float32)


def explain(error: Exception) -> str:
    """Log why a request failed, and give the text for its client."""
    if isinstance(error, WireError | PolicyLoopError):
        log.warning("A request failed: %.500s", error)
        return str(error)
    log.error("The policy failed", exc_info=error)
    return f"{type(error).__name__}: {error}"


def sensor_key(sensor: Sensor, taken: Collection[str]) -> str:
    """Its name among others. Depth that shares its camera's name is NAME_depth, as in LeRobot."""
    return f"{sensor.name}_{sensor.kind}" if sensor.name in taken else sensor.name


def _reading(sensor: Sensor, value: object) -> Array:
    is_flags = isinstance(value, np.ndarray) and value.dtype == bool
    reading = np.asarray(value) if is_flags else numbers(value, sensor.name)
    if sensor.kind == "depth":
        if sensor.unit in ("", "m") and np.asarray(value).dtype.kind != "f":
            raise WireError(f"the depth '{sensor.name}' is whole numbers, and must be floats in metres")
        if reading.ndim >= 2 and reading.shape[2:] in ((), (1,)) and reading.size:
            reading = fit_depth(reading.reshape(reading.shape[:2]), sensor.shape[0], sensor.shape[1])
    sides = [side for side in sensor.shape if side > 1]
    if list(reading.squeeze().shape) not in (sides, [math.prod(sides)]):
        raise WireError(f"the sensor '{sensor.name}' has the shape {reading.shape}, not {sensor.shape}")
    return reading.reshape(sensor.shape).astype(sensor.dtype)


def _image(name: str, value: object) -> Image:
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 3 and value.size:
        image = value if value.shape[2] == 3 else np.moveaxis(value, 0, 2)
        if image.shape[2] == 3:
            return np.ascontiguousarray(image)
    found = f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
    raise WireError(f"the image '{name}' is {found}, not uint8 (height, width, 3) or (3, height, width)")
