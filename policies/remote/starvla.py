"""A policy behind a StarVLA server.

The server turns the model's output into real actions, but hands the state to the model as it arrives. So the
client must normalise the state as training did. Both vectors are in the order of the server's own keys.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from policyloop.policies.instruction import warn_without_instruction
from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.files import read_json
from policyloop.robot.policy import AdaptivePolicy, Request
from policyloop.robot.spec import ActionKind, Array, Channel, PolicySpec, RobotSpec, names
from policyloop.robot.transport.foreign.openpi import WebSocketPeer
from policyloop.robot.transport.foreign.packing import as_chunk, entry
from policyloop.robot.transport.foreign.peer import Timeouts

log = logging.getLogger(__name__)

_STATISTICS = {
    "none": (),
    "binary": (),
    "min_max": ("min", "max"),
    "q99": ("q01", "q99"),
    "mean_std": ("mean", "std"),
}
"""StarVLA's normalisation modes, and the entries of `dataset_statistics.json` that each reads."""
_PART = re.compile(r"(?:(left|right)_)?(joints|arm|single_arm|gripper)")
"""Keys that can only mean positions of an arm or its gripper, unlike `delta_joints` or `gripper_close`."""


class _Metadata(msgspec.Struct):
    available_unnorm_keys: list[str] = []
    default_unnorm_key: str | None = None
    training_obs_image_size: tuple[int, int] | None = None
    state_keys: list[str] | None = None
    action_keys: list[str] | None = None


class _Statistics(msgspec.Struct):
    state: dict[str, list[float | bool]] = {}


class StarVlaPolicy(AdaptivePolicy):
    """The options are those of `configs/policy/starvla.yaml`.

    Images have no names here, so they go in the order of `mapping.cameras`.
    """

    name = "starvla"

    def __init__(
        self,
        address: str,
        unnorm_key: str | None = None,
        send_state: bool = True,
        options: Mapping[str, Any] | None = None,
        timeouts: Timeouts | None = None,
        *,
        normalization: str | Mapping[str, str] | None = None,
        statistics: Path | None = None,
        follow_keys: bool = True,
    ) -> None:
        self.server = WebSocketPeer("StarVLA", address, timeouts)
        try:
            self._metadata = self._read_metadata(unnorm_key)
            self._state_keys, self._action_keys = self._keys(unnorm_key) if follow_keys else (None, None)
            self._send_state = send_state and self._state_keys != []
            self._modes = self._choose_modes(normalization, statistics) if self._send_state else "none"
            self._statistics = self._read_statistics(statistics, unnorm_key)
        except ConfigError:
            self.server.close()
            raise
        self._options = {**(options or {}), **({"unnorm_key": unnorm_key} if unnorm_key else {})}

    def declare(self, robot: RobotSpec) -> PolicySpec:
        spec = replace(super().declare(robot), sensors=())
        if self._action_keys:
            spec = replace(spec, action=self._ordered("action", self._action_keys, robot))
        if self._send_state:
            if self._state_keys:
                spec = replace(spec, state=self._ordered("state", self._state_keys, robot))
            self._check_normalization(spec.state)
        if (size := self._metadata.training_obs_image_size) is None:
            return spec
        return replace(spec, cameras=tuple(replace(c, height=size[0], width=size[1]) for c in spec.cameras))

    def plan(self, request: Request) -> Array:
        warn_without_instruction(request, self.server.title)
        images = [request.images[camera.name] for camera in self.spec.cameras]
        state = {"state": self._normalised(request.state)[None]} if self._send_state else {}
        payload = {**self._options, "examples": [{"image": images, "lang": request.instruction, **state}]}
        with self.server.inferring() as timeout_s:
            # With no envelope around it, since older servers do not open one.
            reply = self.server.call(payload, timeout_s)
            if entry(reply, "ok") is not True:
                error = entry(reply, "error")
                raise self.server.refusal(error.get("message", error) if isinstance(error, dict) else error)
            # Older servers send `normalized_actions` alone, which must never be executed.
            return as_chunk(entry(entry(reply, "data"), "actions"), "actions", len(self.spec.action))

    def _read_metadata(self, unnorm_key: str | None) -> _Metadata:
        try:
            metadata = msgspec.convert(self.server.metadata, _Metadata)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self.server.title} has metadata that cannot be used: {error}.") from error
        known = metadata.available_unnorm_keys
        if unnorm_key is not None and known and unnorm_key not in known:
            raise unknown_name(setting("policy.unnorm_key"), unnorm_key, known)
        if unnorm_key is None and metadata.default_unnorm_key is None and len(known) > 1:
            raise ConfigError(
                f"{self.server.title} knows several robots. "
                f"Set {setting('policy.unnorm_key')} to one of {known}."
            )
        return metadata

    def _keys(self, unnorm_key: str | None) -> tuple[list[str] | None, list[str] | None]:
        """The state's and the action's keys. The server names them only for its default robot."""
        metadata = self._metadata
        default = metadata.default_unnorm_key
        if metadata.action_keys is not None and (unnorm_key is None or default in (None, unnorm_key)):
            return _short("state", metadata.state_keys), _short("action", metadata.action_keys)
        if metadata.available_unnorm_keys:
            log.warning(
                f"{self.server.title} does not name the order of this robot's joints, so the mapping's is "
                "used. Compare it with the model's DataConfig, and then add "
                f"{setting('policy.follow_keys', False)}."
            )
        return None, None

    def _ordered(self, kind: str, keys: list[str], robot: RobotSpec) -> tuple[Channel, ...]:
        """The robot's channels in the order of `keys`, each with its key as its group."""
        channels = robot.state if kind == "state" else robot.action
        positions = robot.action_kind is ActionKind.JOINT_POSITION
        found = {key: _members(key, channels, positions) for key in keys}
        ordered = tuple(replace(channel, group=key) for key in keys for channel in found[key])
        used = names(ordered)
        complete = kind == "state" or len(used) == len(channels)
        if not all(found.values()) or len(set(used)) < len(used) or not complete:
            example = ",".join(f"{key}:[JOINTS]" for key in keys)
            raise ConfigError(
                f"{self.server.title} has its {kind} in the order {keys}. Say which of {names(channels)} "
                f"belongs to each: 'mapping.{kind}={{{example}}}'. If the mapping's order is already the "
                f"model's, add {setting('policy.follow_keys', False)}."
            )
        return ordered

    def _choose_modes(
        self, normalization: str | Mapping[str, str] | None, statistics: Path | None
    ) -> str | Mapping[str, str]:
        if normalization is not None:
            return normalization
        if statistics is not None or self._metadata.available_unnorm_keys or self._metadata.state_keys:
            raise ConfigError(
                f"{self.server.title} does not normalise the state, and does not say how training did. "
                f"For a model that was trained without the state, add {setting('policy.send_state', False)}. "
                f"Otherwise set {setting('policy.normalization')} to the mode in its DataConfig "
                f"({', '.join(_STATISTICS)}), and {setting('policy.statistics')} to the checkpoint's "
                "dataset_statistics.json."
            )
        return "none"  # This server has no statistics, so there are none to apply.

    def _read_statistics(self, path: Path | None, unnorm_key: str | None) -> dict[str, Array]:
        """Those of the state that the chosen modes read."""
        modes = self._modes.values() if isinstance(self._modes, Mapping) else [self._modes]
        for mode in modes:
            if not isinstance(mode, str) or mode not in _STATISTICS:
                raise unknown_name(f"mode in {setting('policy.normalization')}", str(mode), _STATISTICS)
        if not (needed := sorted({name for mode in modes for name in _STATISTICS[mode]})):
            return {}
        if path is None:
            raise ConfigError(
                f"{setting('policy.normalization')} needs {setting('policy.statistics')}, a copy of the "
                "file dataset_statistics.json that lies beside the model's checkpoints folder."
            )
        stored = read_json(Path(path).expanduser(), dict[str, _Statistics])
        candidates = self._metadata.available_unnorm_keys or list(stored)
        key = (
            unnorm_key or self._metadata.default_unnorm_key or (candidates[0] if len(candidates) == 1 else "")
        )
        if key not in stored:
            raise ConfigError(
                f"{path} has statistics for {list(stored)}, and not for the robot '{key}'. "
                f"Check {setting('policy.statistics')} and {setting('policy.unnorm_key')}."
            )
        statistics = {name: np.array(stored[key].state.get(name, ()), float) for name in needed}
        if lacking := [
            name for name, values in statistics.items() if not (values.size and np.isfinite(values).all())
        ]:
            raise ConfigError(f"{path} has no finite {' or '.join(lacking)} for the state of '{key}'.")
        return statistics

    def _check_normalization(self, state: Sequence[Channel]) -> None:
        keys = list(dict.fromkeys(channel.group or channel.name for channel in state))
        if isinstance(self._modes, Mapping) and set(self._modes) != set(keys):
            raise ConfigError(
                f"{setting('policy.normalization')} must give a mode for each of {keys}, "
                f"not for {list(self._modes)}."
            )
        for values in self._statistics.values():
            if len(values) != len(state):
                raise ConfigError(
                    f"{setting('policy.statistics')} describes a state of {len(values)} numbers, but this "
                    f"one has {len(state)}: {names(state)}. Choose its joints with mapping.state."
                )

    def _normalised(self, state: Array) -> Array:
        normalised = np.empty(len(state), np.float32)
        for index, channel in enumerate(self.spec.state):
            key = channel.group or channel.name
            mode = self._modes[key] if isinstance(self._modes, Mapping) else self._modes
            statistics = [self._statistics[name][index] for name in _STATISTICS[mode]]
            normalised[index] = _normalise(mode, float(state[index]), statistics)
        return normalised


def _short(kind: str, keys: list[str] | None) -> list[str] | None:
    """`state.gripper.pos` becomes `gripper`."""
    return None if keys is None else [key.removeprefix(f"{kind}.").removesuffix(".pos") for key in keys]


def _members(key: str, channels: Sequence[Channel], positions: bool) -> list[Channel]:
    """The channels that `key` stands for: a group of the mapping, one joint, an arm or its gripper."""
    if grouped := [channel for channel in channels if channel.group == key]:
        return grouped
    if named := [channel for channel in channels if channel.name == key]:
        return named
    if not positions or (part := _PART.fullmatch(key)) is None:
        return []
    side, wants_gripper = part[1], part[2] == "gripper"
    arm = [channel for channel in channels if side is None or side in re.split(r"[_./]", channel.name)]
    grippers = [channel for channel in arm if channel.is_gripper or "gripper" in channel.name]
    if len(grippers) > 1:  # There are several arms, and the key does not say which.
        return []
    return grippers if wants_gripper else [channel for channel in arm if channel not in grippers]


def _normalise(mode: str, value: float, statistics: Sequence[float]) -> float:
    """A channel that never varied in training is 0 under `min_max`, and is not scaled under the others."""
    match mode, statistics:
        case "binary", _:
            return float(value > 0.5)
        case "min_max", (low, high):
            return 2 * (value - low) / (high - low) - 1 if high != low else 0.0
        case "q99", (low, high):
            return float(np.clip(2 * (value - low) / (high - low) - 1 if high != low else value, -1, 1))
        case "mean_std", (mean, deviation) if deviation:
            return (value - mean) / deviation
    return value
