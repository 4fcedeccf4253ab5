"""An MJCF's sensors and depth cameras, read from a stored simulator state only when they are asked for."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import Array, Sensor
from policyloop.sim.rendering import OVERVIEW, Renderer
from policyloop.sim.world import STATE

RGB, DEPTH = 1, 2
"""Bits of a camera's `output`."""
_UNITS = {
    "N": ("force", "touch"),
    "N m": ("torque",),
    "m": ("rangefinder", "framepos", "subtreecom", "geomdist", "geomfromto"),
    "m/s": ("velocimeter", "framelinvel", "subtreelinvel"),
    "m/s^2": ("accelerometer", "framelinacc"),
    "rad/s": ("gyro", "frameangvel", "ballangvel"),
    "rad/s^2": ("frameangacc",),
    "J": ("e_potential", "e_kinetic"),
    "s": ("clock",),
}
_ON_JOINTS = {"jointpos": ("rad", "m"), "jointvel": ("rad/s", "m/s"), "jointactfrc": ("N m", "N")}
"""The unit on a hinge, and on a slide."""


class SceneSensors:
    """`wanted` chooses among the scene's own sensors and depth cameras, and `depth` adds cameras."""

    def __init__(
        self,
        model: mujoco.MjModel,
        renderer: Renderer,
        wanted: Sequence[str] | None,
        depth: Sequence[str] | None,
    ) -> None:
        self._model, self._renderer = model, renderer
        self._data, self._lock = mujoco.MjData(model), threading.Lock()
        cameras = camera_outputs(model)
        indices = _named_sensors(model)
        own_depth = [name for name, output in cameras.items() if output & DEPTH]
        chosen = _checked("sensors", wanted, [*indices, *own_depth])
        added = _checked("depth", depth or [], [*cameras, OVERVIEW])
        self._indices = {name: index for name, index in indices.items() if name in chosen}
        self.depth = list(dict.fromkeys([*(name for name in own_depth if name in chosen), *added]))
        if clashes := [name for name in self.depth if name in self._indices]:
            raise ConfigError(f"A sensor and a depth camera are both named '{clashes[0]}'. Rename one.")
        self.specs = (
            *(_describe(model, name, index) for name, index in self._indices.items()),
            *(Sensor(name, "depth", renderer.blank().shape[:2], unit="m") for name in self.depth),
        )

    def at(self, state: Array, covered: Iterable[str]) -> Mapping[str, Array]:
        """The readings in `state`. A covered camera reads no depth."""
        blind, numbers = set(covered), cache(lambda: self._sense(state))

        def read(name: str) -> Array:
            if name in self._indices:
                start = self._model.sensor_adr[self._indices[name]]
                return numbers()[start : start + self._model.sensor_dim[self._indices[name]]]
            if name in blind:
                return np.zeros(self._renderer.blank().shape[:2], np.float32)
            return self._renderer.draw_depth(state, name)

        return _LazyReadings([*self._indices, *self.depth], read)

    def _sense(self, state: Array) -> Array:
        # Forces need the whole of mj_forward. On a copy, that cannot change the rollout.
        with self._lock:
            mujoco.mj_setState(self._model, self._data, state, STATE)
            mujoco.mj_forward(self._model, self._data)
            return np.array(self._data.sensordata, np.float32)


class _LazyReadings(Mapping[str, Array]):
    def __init__(self, names: Sequence[str], read: Callable[[str], Array]) -> None:
        self._names, self._read = names, read
        self._kept: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._kept:
            self._kept[name] = self._read(name)
        return self._kept[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def camera_outputs(model: mujoco.MjModel) -> dict[str, int]:
    """The `output` of each named camera."""
    return {name: int(model.cam_output[i]) for i in range(model.ncam) if (name := model.camera(i).name)}


def _checked(key: str, wanted: Sequence[str] | None, available: Sequence[str]) -> Sequence[str]:
    if wanted is None:
        return available
    if isinstance(wanted, str) or not isinstance(wanted, Sequence):
        raise ConfigError(f"{setting(f'backend.{key}')} must be a list of names, not {wanted}.")
    for name in wanted:
        if name not in available:
            raise unknown_name(f"name in {setting(f'backend.{key}')}", name, available)
    return wanted


def _named_sensors(model: mujoco.MjModel) -> dict[str, int]:
    """One without a name is called after its kind and its index, such as `force_0`."""
    return {model.sensor(i).name or f"{_kind(model, i)}_{i}": i for i in range(model.nsensor)}


def _kind(model: mujoco.MjModel, index: int) -> str:
    return str(mujoco.mjtSensor(model.sensor_type[index]).name.removeprefix("mjSENS_").lower())


def _describe(model: mujoco.MjModel, name: str, index: int) -> Sensor:
    kind = _kind(model, index)
    unit = next((unit for unit, kinds in _UNITS.items() if kind in kinds), "")
    if kind in _ON_JOINTS:
        slides = model.jnt_type[model.sensor_objid[index]] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        unit = _ON_JOINTS[kind][int(slides)]
    return Sensor(name, kind, (int(model.sensor_dim[index]),), unit=unit)
