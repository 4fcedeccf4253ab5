"""An environment's observation as a state vector, cameras, sensors, and what only an expert may read."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec
import numpy as np
from gymnasium import spaces

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import Array, Image, Sensor

RENDER = "render"
"""The camera that `env.render()` draws."""
_COLOURS = (1, 3, 4)
_KINDS = {
    "depth": "depth",
    "tactile": "tactile",
    "touch": "tactile",
    "wrench": "wrench",
    "force": "force",
    "torque": "torque",
}
"""A word in an entry's name, and the kind of sensor that it stands for."""
_INSTRUCTIONS = ("instruction", "language_instruction", "prompt", "task", "task_description")
_SPAN = re.compile(r"(.+)_(\d+)(?:\.\.(\d+))?")


class Entry(NamedTuple):
    """One leaf of the observation."""

    keys: tuple[Any, ...]
    space: spaces.Space[Any]

    @property
    def name(self) -> str:
        return "_".join(map(str, self.keys)) or "observation"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()

    @property
    def kind(self) -> str | None:
        """The kind of sensor that its name suggests. Depth must have the shape of a one-channel image."""
        words = re.findall("[A-Z]?[a-z]+", self.name)
        kinds = (kind for key, kind in _KINDS.items() if any(w.lower().startswith(key) for w in words))
        return next((kind for kind in kinds if kind != "depth" or _plane(self.shape)), None)

    @property
    def is_image(self) -> bool:
        shape = self.shape
        is_picture = len(shape) == 2 or (len(shape) == 3 and (shape[0] in _COLOURS or shape[2] in _COLOURS))
        return isinstance(self.space, spaces.Box) and self.space.dtype == np.uint8 and is_picture

    @property
    def is_array(self) -> bool:
        return isinstance(self.space, spaces.Box | spaces.MultiBinary)

    def pick(self, observation: Any) -> Any:
        return reduce(getitem, self.keys, observation)

    def flat(self, observation: Any) -> Array:
        return np.asarray(spaces.flatten(self.space, self.pick(observation)))


class SensorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: str | None = None
    unit: str = ""
    scale: float | None = None
    """How many of `unit`, or for depth how many metres, the environment's 1 stands for."""


class _SensorReader:
    def __init__(self, entry: Entry, given: SensorSettings) -> None:
        key, dtype = setting(f"backend.sensors.{entry.name}"), np.dtype(entry.space.dtype)
        kind, self._entry, self._scale = given.kind or entry.kind or "array", entry, given.scale
        if given.scale is not None and not 0 < abs(given.scale) < math.inf:
            raise ConfigError(f"In {key}, the scale must be finite and not zero.")
        shape, unit = entry.shape or (1,), given.unit
        if kind == "depth":
            if not (plane := _plane(shape)):
                raise ConfigError(f"{key} is depth, so it must be one plane of pixels, not {shape}.")
            shape = plane
            if given.scale is None and dtype.itemsize == 1:
                kind = "relative_depth"  # Nothing says how far 255 is.
            else:
                unit, self._scale = "m", given.scale or (1.0 if dtype.kind == "f" else 1e-3)
        stored = {"int8": "int16", "uint32": "int64", "uint64": "int64"}.get(dtype.name, dtype.name)
        self.sensor = Sensor(entry.name, kind, shape, stored if self._scale is None else "float32", unit)

    def read(self, observation: Any) -> Array:
        values = np.array(self._entry.pick(observation), self.sensor.dtype).reshape(self.sensor.shape)
        if self._scale is not None:
            values *= self._scale
        if self.sensor.kind == "depth":
            values[~(np.isfinite(values) & (values > 0))] = 0
        return values


class ObservationReader:
    """Reads a nested observation. `state`, `cameras` and `sensors` choose among its entries.

    Where one is None, it gets those of its kind that the others have not named.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        state: Sequence[str] | None,
        cameras: Sequence[str] | None,
        sensors: Sequence[str] | Mapping[str, Any] | None = None,
    ) -> None:
        entries = {entry.name: entry for entry in _entries(space)}
        numbers = {name: entry for name, entry in entries.items() if not entry.is_image}
        images = _by_camera([entry for entry in entries.values() if entry.is_image])
        self._flat = [entry for entry in numbers.values() if entry.space.is_np_flattenable]
        parts = None if state is None else [_part(name, numbers) for name in _listed("state", state)]
        named = None if cameras is None else _known("cameras", cameras, [*images, RENDER])
        if sensors is None:
            taken = {entry.name for entry, _ in parts or ()}
            taken |= {images[name].name for name in named or () if name in images}
            free = [entry for entry in entries.values() if entry.name not in taken]
            sensors = [entry.name for entry in free if _is_sensor(entry, state is None)]
        chosen = _sensor_settings(sensors, [name for name, entry in entries.items() if entry.is_array])
        self._sensors = [_SensorReader(entries[name], given) for name, given in chosen.items()]
        self.sensors = tuple(each.sensor for each in self._sensors)
        if parts is None:
            parts = [_part(name, numbers) for name in numbers if name not in chosen]
        self._parts = parts
        self.names = [f"{entry.name}_{index}" for entry, indices in parts for index in indices]
        self.cameras = [n for n, e in images.items() if e.name not in chosen] if named is None else named
        self._images = {name: images[name] for name in self.cameras if name in images}

    def state(self, observation: Any) -> Array:
        parts = [entry.flat(observation)[span.start : span.stop] for entry, span in self._parts]
        return np.concatenate([np.zeros(0), *parts])

    def images(self, observation: Any) -> dict[str, Image]:
        return {name: as_rgb(entry.pick(observation)) for name, entry in self._images.items()}

    def readings(self, observation: Any) -> dict[str, Array]:
        return {each.sensor.name: each.read(observation) for each in self._sensors}

    def privileged(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Array]:
        """Every vector and matrix of the observation, whole, and the numbers in `info` as `info.KEY`."""
        found = {
            entry.name: np.array(
                entry.pick(observation) if entry.is_array else entry.flat(observation), float
            )
            for entry in self._flat
            if len(entry.shape) <= 2 and entry.kind != "depth"
        }
        for key, value in info.items():
            is_numbers = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
            if isinstance(value, int | float) or (is_numbers and value.ndim <= 2):
                found[f"info.{key}"] = np.array(value, float)
        return found


def instruction_in(observation: Any) -> str | None:
    entries = observation if isinstance(observation, Mapping) else {}
    return next((text for name in _INSTRUCTIONS if isinstance(text := entries.get(name), str)), None)


def as_rgb(pixels: Any) -> Image:
    """A copy as height x width x 3, of an image that may be grey, have alpha, or have its colours first."""
    image = np.atleast_3d(pixels)
    if image.shape[2] not in _COLOURS:
        image = image.transpose(1, 2, 0)
    return np.array(image.repeat(3, 2) if image.shape[2] == 1 else image[..., :3], np.uint8, order="C")


def _entries(space: spaces.Space[Any], keys: tuple[Any, ...] = ()) -> Iterator[Entry]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _entries(part, (*keys, key))
    elif not isinstance(space, spaces.Text):
        yield Entry(keys, space)


def _plane(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The height and width, if this is the shape of an image with one channel."""
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        return shape[:2] if shape[2] == 1 else shape[1:]
    return shape if len(shape) == 2 else None


def _is_sensor(entry: Entry, state_takes_the_rest: bool) -> bool:
    """A vector stays in the default state whatever its name, since policies count on that state's layout."""
    if not entry.is_array:
        return False
    if entry.is_image:  # An optical tactile sensor's picture is in colour, and so a camera's.
        return entry.kind is not None and _plane(entry.shape) is not None
    if not state_takes_the_rest:
        return entry.kind is not None
    return len(entry.shape) > 2 or (len(entry.shape) == 2 and entry.kind in ("depth", "tactile"))


def _by_camera(images: list[Entry]) -> dict[str, Entry]:
    """`pixels.top` is the camera `top`, unless two would then share a name."""
    short = {str(entry.keys[-1]) if entry.keys else "image": entry for entry in images}
    return short if len(short) == len(images) else {entry.name: entry for entry in images}


def _listed(key: str, wanted: Sequence[str]) -> list[str]:
    if not isinstance(wanted, list | tuple):
        raise ConfigError(f"{setting(f'backend.{key}')} must be a list of names, such as [{wanted}].")
    return list(map(str, wanted))


def _known(key: str, wanted: Sequence[str], valid: Sequence[str]) -> list[str]:
    for name in (found := _listed(key, wanted)):
        if name not in valid:
            raise unknown_name(f"entry of {setting(f'backend.{key}')}", name, valid)
    return found


def _part(name: str, numbers: Mapping[str, Entry]) -> tuple[Entry, range]:
    """`name` is a whole entry, one of its numbers as in `observation_4`, or several: `observation_0..3`."""
    key = setting("backend.state")
    span = None if name in numbers else _SPAN.fullmatch(name)
    if (entry := numbers.get(span[1] if span else name)) is None:
        raise unknown_name(f"entry of {key}", name, numbers)
    if not entry.space.is_np_flattenable or len(entry.shape) > 2:
        raise ConfigError(
            f"The observation's '{entry.name}' is neither a vector nor one uint8 image, but {entry.space}. "
            f"List the entries to use in {key}."
        )
    size = spaces.flatdim(entry.space)
    if span is None:
        return entry, range(size)
    first, last = int(span[2]), int(span[3] or span[2])
    if not first <= last < size:
        raise ConfigError(f"{key} has {name}, but the numbers of '{entry.name}' are 0..{size - 1}.")
    return entry, range(first, last + 1)


def _sensor_settings(
    sensors: Sequence[str] | Mapping[str, Any], valid: Sequence[str]
) -> dict[str, SensorSettings]:
    given = sensors if isinstance(sensors, Mapping) else dict.fromkeys(_listed("sensors", sensors))
    chosen = {}
    for name, keys in zip(_known("sensors", list(given), valid), given.values(), strict=True):
        try:
            chosen[name] = msgspec.convert(keys or {}, SensorSettings, strict=False)
        except msgspec.ValidationError as error:
            fields = ", ".join(SensorSettings.__struct_fields__)
            raise ConfigError(
                f"In {setting(f'backend.sensors.{name}')}: {error}. Its keys are {fields}."
            ) from error
    return chosen
