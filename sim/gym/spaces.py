"""An environment's action space and state as named channels.

Gymnasium does not say what its numbers mean. The safety stage must know, so the user declares it.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import OPENING, ActionKind, Array, Channel

log = logging.getLogger(__name__)

PLAIN = "1"
"""The unit of a number whose meaning nobody has declared."""
_UNITS = ("rad", "m", OPENING, PLAIN)
Pair = tuple[float, float]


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
    action_kind: ActionKind | None = None
    """Where it is not the kind of the other channels."""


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
            is_target = channel.is_gripper or not (channel.action_kind or self.kind).is_incremental
            if meaning.measured is not None:
                at = state.index(meaning.measured)
                channels[at] = channel if is_target else Channel(channel.name, channel.unit)
                if is_target:
                    self._from_env[:, at] = _action_line(meaning, meaning.measured_range or ranges[index])
            elif is_target:
                channels.append(channel)
                self._echoed.append(index)
        self.state = tuple(channels)
        self.unmeasured = tuple(self.action[index].name for index in self._echoed)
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
    limits = meaning.max_speed, meaning.max_acceleration
    return Channel(name, meaning.unit, low, high, *limits, action_kind=meaning.action_kind)


def _kind(given: str | None, action: Sequence[Channel]) -> ActionKind:
    key = setting("backend.action_kind")
    off_zero = [each for each in action if not (each.low or 0.0) <= 0 <= (each.high or 0.0)]
    no_zero = [each.name for each in off_zero if each.action_kind is None]
    if stuck := [each.name for each in off_zero if each.action_kind and each.action_kind.is_incremental]:
        raise ConfigError(f"A stall sends zeros to increments, which are out of range for {stuck}.")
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
