"""What a dataset's features are to a robot: its state, its action, its cameras and its sensors."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from policyloop.robot.data.columns import ACTION, STATE, FeatureKeys
from policyloop.robot.data.layout import INFO, UNKNOWN_UNIT, Feature, Info
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import ActionKind, Camera, Channel, RobotSpec, Sensor

ColumnChoice = Mapping[str, str | Sequence[str] | None]
"""The feature that holds the "state" and the "action", or several that are joined in order."""

_USUAL_KEYS = {
    "state": (STATE, "state", "observation.qpos", "observations.state.qpos", "qpos"),
    "action": (ACTION, "actions", "action.qpos"),
}
"""LeRobot's, then openpi's and EVA-Client's."""
_WHOLE_VECTOR = re.compile("action|state|joint|motor|qpos", re.IGNORECASE)
"""One such name for several numbers, like openpi's ["actions"], labels the vector and names no joint."""
_SENSOR_KINDS = ("force", "torque", "tactile")
_WIDER = {"int8": "int16", "uint32": "int64", "uint64": "int64", "float": "float32", "double": "float64"}
"""For the types that a `Sensor` cannot have."""
_NUMBERS = ("bool", "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64", *_WIDER)

log = logging.getLogger(__name__)


class Vectors(NamedTuple):
    """The features that make up each vector. There are none where it was not found."""

    state: tuple[str, ...]
    action: tuple[str, ...]


def find_vectors(info: Info, chosen: ColumnChoice | None = None) -> Vectors:
    numeric = [key for key, feature in info.features.items() if feature.dtype in _NUMBERS]
    found = {
        role: tuple(key for key in usual if key in info.features)[:1] for role, usual in _USUAL_KEYS.items()
    }
    for role, keys in (chosen or {}).items():
        if role not in found:
            raise unknown_name("key of columns", role, found)
        if keys is not None:
            found[role] = (keys,) if isinstance(keys, str) else tuple(keys)
            if unknown := [key for key in found[role] if key not in numeric]:
                raise unknown_name(f"column for the {role}", str(unknown[0]), numeric)
    return Vectors(**found)


def reading_keys(info: Info, vectors: Vectors) -> FeatureKeys:
    """The feature of each camera and each sensor, in a dataset that does not state its robot."""
    keys = FeatureKeys({}, {})
    for key, feature in info.features.items():
        is_reading = key.startswith("observation.") and feature.dtype in _NUMBERS and all(feature.shape)
        if feature.is_camera or (is_reading and key not in (*vectors.state, *vectors.action)):
            found = keys.cameras if feature.is_camera and not feature.is_depth else keys.sensors
            name = key.removeprefix("observation.images.").removeprefix("observation.")
            found[key if name in found or (name != key and name in info.features) else name] = key
    return keys


def spec_from_info(info: Info, chosen: ColumnChoice | None = None) -> RobotSpec:
    """LeRobot stores no units or limits. Actions are joint positions, unless they are named like `x.vel`."""
    vectors = find_vectors(info, chosen)
    if not vectors.action:
        raise ConfigError(
            f"There is no '{ACTION}' feature, only {', '.join(info.features) or 'none'}. "
            "Name its column with the key columns.action."
        )
    keys = reading_keys(info, vectors)
    return RobotSpec(
        name=info.robot_type or "unknown",
        rate_hz=float(info.fps),
        state=channels(info, vectors.state),
        action=tuple(map(_with_kind, channels(info, vectors.action))),
        cameras=tuple(
            Camera(name, *frame_size(key, info.features[key])) for name, key in keys.cameras.items()
        ),
        sensors=tuple(_sensor(name, key, info.features[key]) for name, key in keys.sensors.items()),
    )


def frame_size(key: str, feature: Feature) -> tuple[int, int]:
    """The height and the width of a video or an image."""
    shape = feature.shape
    if len(shape) not in (2, 3):
        raise ConfigError(f"The shape of camera '{key}' must have 3 numbers, not {list(shape)}.")
    is_channels_first = len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3)
    height, width = shape[1:] if is_channels_first else shape[:2]
    return height, width


def _sensor(name: str, key: str, feature: Feature) -> Sensor:
    if feature.is_depth:
        return Sensor(name, "depth", frame_size(key, feature), unit="m")
    kind = next((kind for kind in _SENSOR_KINDS if kind in name.lower()), "other")
    return Sensor(name, kind, feature.shape or (1,), _WIDER.get(feature.dtype, feature.dtype), UNKNOWN_UNIT)


def _with_kind(channel: Channel) -> Channel:
    is_velocity = channel.name.endswith(".vel")
    return replace(channel, action_kind=ActionKind.JOINT_VELOCITY) if is_velocity else channel


def channels(info: Info, keys: Sequence[str]) -> tuple[Channel, ...]:
    """Only a feature that names no joints gets `joint_0` and so on, which replay matches by order."""
    found: list[str] = []
    for key in keys:
        feature = info.features[key]
        places = range(len(found), len(found) + math.prod(feature.shape))
        try:
            labels = column_names(feature) or [f"joint_{index}" for index in places]
        except ValueError as error:
            # No robot has these joints, so nothing is driven by a guess, and the dataset can still be read.
            labels = [f"unreadable_name_{index}" for index in places]
            log.warning(
                f"The names of '{key}' in {INFO} cannot be matched to its {len(places)} columns: {error}. "
                "No robot's joints will match them. Correct the file, with one name for each column."
            )
        found += [f"{key}.{label}" if label in found else label for label in labels]
    return tuple(Channel(name, UNKNOWN_UNIT) for name in found)


def column_names(feature: Feature) -> list[str]:
    """A name for each column, or none at all. Raises ValueError if the feature says something else."""
    declared, width = feature.names, math.prod(feature.shape)
    entries = [] if declared is None else _entries(declared)
    if not entries or (len(entries) == 1 < width and _WHOLE_VECTOR.search(entries[0][0])):
        return []
    if len(entries) != width:
        raise ValueError(f"there are {len(entries)} names")
    if (indices := {index for _, index in entries}) != {None}:
        if indices != set(range(width)):
            raise ValueError(f"their indices are not 0 to {width - 1}, each once")
        entries.sort(key=lambda entry: entry[1] or 0)
    names = [name.removesuffix(".pos") for name, _ in entries]
    # LIBERO calls two columns "gripper". Neither may pass for the gripper, and the rest keep their names.
    names = [f"{name}_{index}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    if len(set(names)) < width:
        raise ValueError("some of them are repeated")
    return names


def _entries(node: object) -> list[tuple[str, int | None]]:
    """Each name within lists, groups, {name: index} and {index: name}, with its index if it has one."""
    if isinstance(node, str) and node:
        return [(node, None)]
    if isinstance(node, list):
        return [entry for item in node for entry in _entries(item)]
    if not isinstance(node, dict):
        raise ValueError(f"{node!r} is not a name")
    entries: list[tuple[str, int | None]] = []
    for key, value in node.items():
        if key and (index := _index(value)) is not None:
            entries.append((key, index))
        elif isinstance(value, str) and value and (index := _index(key)) is not None:
            entries.append((value, index))
        elif isinstance(value, list | dict):
            entries += _entries(value)
        elif value is not None or len(node) > 1:  # {"motors": null} names nothing.
            raise ValueError(f"'{key}' has {value!r} for an index")
    return entries


def _index(value: object) -> int | None:
    match = re.fullmatch(r"([0-9]+)(\.0)?", str(value))
    return int(match[1]) if match else None
