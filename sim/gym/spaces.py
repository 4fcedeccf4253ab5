"""An environment's observation and action spaces as named channels and cameras.

Gymnasium does not say what its numbers mean. The safety stage must know, so the user declares it.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec
import numpy as np
from gymnasium import spaces

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import OPENING, ActionKind, Array, Channel, Image

log = logging.getLogger(__name__)

RENDER = "render"
"""The camera that `env.render()` draws."""
_COLOURS = (1, 3, 4)

PLAIN = "1"
"""The unit of a number whose meaning nobody has declared."""
_UNITS = ("rad", "m", OPENING, PLAIN)
Pair = tuple[float, float]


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


class ObservationReader:
    """Reads a nested observation. `state` and `cameras` choose among its entries, and None takes all."""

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
    key = setting(f"backend.{key}")
    if not isinstance(wanted, list | tuple):
        raise ConfigError(f"{key} must be a list of names, such as [{wanted}].")
    for name in wanted:
        if name not in [*found, *more]:
            raise unknown_name(f"entry of {key}", name, [*found, *more])
    return list(wanted)


def _size(entry: Entry) -> int:
    if not entry.space.is_np_flattenable or len(entry.space.shape or ()) > 2:
        raise ConfigError(
            f"The observation's '{entry.name}' is neither a vector nor one uint8 image, but {entry.space}. "
            f"List the entries to use in {setting('backend.state')}."
        )
    return spaces.flatdim(entry.space)


class ChannelSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One number of an action. `range` and `measured_range` are in the environment's own numbers."""

    unit: str = PLAIN
    range: Pair | None = None
    """Replaces the action space's bounds. For an opening: closed, then open."""
    scale: float = 1.0
    """How many of `unit` the environment's action of 1 stands for."""
    measured: str | None = None
    """The state's number that gives its position."""
    measured_range: Pair | None = None
    """For an opening: what is measured when closed and when open, if not `range`."""
    max_speed: float | None = None
    max_acceleration: float | None = None


class Channels:
    """The state and the action in our units. A target that nothing measures reads as the last one sent."""

    def __init__(
        self, space: spaces.Space[Any], state: Sequence[str], declared: Mapping[str, Any], kind: str | None
    ) -> None:
        self._space = space
        bounds = _bounds(space)
        meanings = _meanings(declared, len(bounds), state)
        ranges = [each.range or bound for each, bound in zip(meanings.values(), bounds, strict=True)]
        self.action = tuple(map(_channel, meanings, meanings.values(), ranges))
        self.kind = _kind(kind, self.action)
        self._to_env = np.array(list(map(_action_line, meanings.values(), ranges))).T
        self._from_env = np.array([np.zeros(len(state)), np.ones(len(state))])
        channels, self._echoed = [Channel(name, PLAIN) for name in state], []
        for index, (channel, meaning) in enumerate(zip(self.action, meanings.values(), strict=True)):
            is_target = channel.is_gripper or not self.kind.is_incremental
            if meaning.measured is not None:
                at = state.index(meaning.measured)
                channels[at] = channel if is_target else Channel(channel.name, channel.unit)
                if is_target:
                    self._from_env[:, at] = _action_line(meaning, meaning.measured_range or ranges[index])
            elif is_target:
                channels.append(channel)
                self._echoed.append(index)
        self.state = tuple(channels)
        self.middle = np.array([((each.low or 0.0) + (each.high or 0.0)) / 2 for each in self.action])

    def to_state(self, numbers: Array, last_action: Array) -> Array:
        zero, size = self._from_env
        return np.concatenate([(numbers - zero) / size, last_action[self._echoed]])

    def to_env(self, action: Array) -> Any:
        zero, size = self._to_env
        return spaces.unflatten(self._space, zero + size * action)


def _bounds(space: spaces.Space[Any]) -> list[Pair]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [bound for part in parts for bound in _bounds(part)]
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise ConfigError(f"The environment's actions must be continuous, and they hold {space}.")
    return list(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))


def _meanings(declared: Mapping[str, Any], count: int, state: Sequence[str]) -> dict[str, ChannelSettings]:
    if not declared:
        return {f"action_{index}": ChannelSettings() for index in range(count)}
    if not isinstance(declared, Mapping) or len(declared) != count:
        raise ConfigError(
            f"{setting('backend.channels')} must name each of the {count} numbers of an action, in order."
        )
    meanings = {str(name): _meaning(name, keys, state) for name, keys in declared.items()}
    measured = [each.measured for each in meanings.values() if each.measured is not None]
    if len(set(measured)) < len(measured):
        raise ConfigError(f"Two of {setting('backend.channels')} are measured by the same number.")
    return meanings


def _meaning(name: str, keys: Any, state: Sequence[str]) -> ChannelSettings:
    key = setting(f"backend.channels.{name}")
    try:
        meaning = msgspec.convert(keys or {}, ChannelSettings, strict=False)
    except msgspec.ValidationError as error:
        valid = ", ".join(ChannelSettings.__struct_fields__)
        raise ConfigError(f"In {key}: {error}. Its keys are {valid}.") from error
    if meaning.unit not in _UNITS:
        raise unknown_name(setting(f"backend.channels.{name}.unit"), meaning.unit, _UNITS)
    if meaning.measured not in (None, *state):
        raise unknown_name(setting(f"backend.channels.{name}.measured"), meaning.measured, state)
    sizes = [meaning.scale, *(pair[1] - pair[0] for pair in (meaning.range, meaning.measured_range) if pair)]
    if not all(0 < abs(size) < math.inf for size in sizes):
        raise ConfigError(f"In {key}, the scale and each range must be finite and not zero.")
    return meaning


def _action_line(meaning: ChannelSettings, ends: Pair) -> Pair:
    """The environment's number for our 0, and its change for our 1."""
    return (ends[0], ends[1] - ends[0]) if meaning.unit == OPENING else (0.0, 1 / meaning.scale)


def _channel(name: str, meaning: ChannelSettings, ends: Pair) -> Channel:
    if meaning.unit == OPENING and not all(map(math.isfinite, ends)):
        key = setting(f"backend.channels.{name}")
        raise ConfigError(f"{key} is an opening, so it needs range=[closed,open].")
    bounds = (0.0, 1.0) if meaning.unit == OPENING else sorted(end * meaning.scale for end in ends)
    low, high = (bound if math.isfinite(bound) else None for bound in bounds)
    return Channel(name, meaning.unit, low, high, meaning.max_speed, meaning.max_acceleration)


def _kind(given: str | None, action: Sequence[Channel]) -> ActionKind:
    key = setting("backend.action_kind")
    no_zero = [each.name for each in action if not (each.low or 0.0) <= 0 <= (each.high or 0.0)]
    if given is None:
        kind = ActionKind.JOINT_POSITION if no_zero else ActionKind.JOINT_DELTA
        stall = "repeats the last action" if no_zero else "sends zeros, which is wrong for positions"
        log.warning(f"{key} is not set. It is taken to be {kind}, so a stall {stall}.")
        return kind
    if given.lower() not in list(ActionKind):
        raise unknown_name(key, given, ActionKind)
    kind = ActionKind(given.lower())
    if kind.is_incremental and no_zero:
        raise ConfigError(f"With {kind} a stall sends zeros, which are out of range for {no_zero}.")
    return kind
