"""An environment's nested observation as named numbers and images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array, Image

RENDER = "render"
"""The camera that `env.render()` draws."""
_COLOURS = (1, 3, 4)


class Entry(NamedTuple):
    """One leaf of the observation."""

    keys: tuple[Any, ...]
    space: spaces.Space[Any]

    @property
    def name(self) -> str:
        return "_".join(map(str, self.keys)) or "observation"

    @property
    def is_image(self) -> bool:
        shape = self.space.shape or ()
        is_picture = len(shape) == 2 or (len(shape) == 3 and (shape[0] in _COLOURS or shape[2] in _COLOURS))
        return isinstance(self.space, spaces.Box) and self.space.dtype == np.uint8 and is_picture

    def pick(self, observation: Any) -> Any:
        return reduce(getitem, self.keys, observation)


class Reader:
    """`state` and `cameras` choose among the entries. None is all that the observation has."""

    def __init__(
        self, space: spaces.Space[Any], state: Sequence[str] | None, cameras: Sequence[str] | None
    ) -> None:
        entries = list(_entries(space))
        numbers = {entry.name: entry for entry in entries if not entry.is_image}
        images = _by_camera([entry for entry in entries if entry.is_image])
        self._numbers = [numbers[name] for name in _chosen("state", state, numbers, [])]
        self.cameras = _chosen("cameras", cameras, images, [RENDER])
        self._images = {name: images[name] for name in self.cameras if name in images}
        self.names = [f"{entry.name}_{index}" for entry in self._numbers for index in range(_size(entry))]

    def state(self, observation: Any) -> Array:
        parts = [np.asarray(spaces.flatten(each.space, each.pick(observation))) for each in self._numbers]
        return np.concatenate([np.zeros(0), *parts])

    def images(self, observation: Any) -> dict[str, Image]:
        return {name: as_rgb(entry.pick(observation)) for name, entry in self._images.items()}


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


def _by_camera(images: list[Entry]) -> dict[str, Entry]:
    """`pixels.top` is the camera `top`, unless two would then share a name."""
    short = {str(entry.keys[-1]) if entry.keys else "image": entry for entry in images}
    return short if len(short) == len(images) else {entry.name: entry for entry in images}


def _chosen(key: str, wanted: Sequence[str] | None, found: Mapping[str, Entry], more: list[str]) -> list[str]:
    if wanted is None:
        return list(found)
    if not isinstance(wanted, list | tuple):
        raise ConfigError(f"backend.{key} must be a list of names, such as [{wanted}].")
    for name in wanted:
        if name not in [*found, *more]:
            raise unknown_name(f"entry of backend.{key}", name, [*found, *more])
    return list(wanted)


def _size(entry: Entry) -> int:
    if not entry.space.is_np_flattenable or len(entry.space.shape or ()) > 2:
        raise ConfigError(
            f"The observation's '{entry.name}' is neither a vector nor one uint8 image, but {entry.space}. "
            "List the entries to use in backend.state."
        )
    return spaces.flatdim(entry.space)
