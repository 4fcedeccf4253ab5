"""What can be told about the robot behind a dataset that has only LeRobot's own metadata."""

import logging
import math
import re

from msgspec.structs import replace

from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.layout import CAMERA_PREFIX, INFO, Feature, Info
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Camera, Channel, RobotSpec

log = logging.getLogger(__name__)

UNKNOWN_UNIT = "unknown"
_WHOLE_VECTOR = re.compile("action|state|joint|motor|qpos", re.IGNORECASE)
"""One such name for several numbers, like openpi's ["actions"], labels the vector and names no joint."""


def camera_keys(info: Info) -> dict[str, str]:
    """The feature key of each camera, by the camera's name."""
    keys = [key for key, feature in info.features.items() if feature.is_camera]
    return {key.removeprefix(CAMERA_PREFIX).removeprefix("observation."): key for key in keys}


def spec_from_info(info: Info) -> RobotSpec:
    """LeRobot stores no units, limits or action kind. Actions are taken to be joint positions."""
    if ACTION not in info.features:
        raise ConfigError(f"There is no '{ACTION}' feature, only {', '.join(info.features) or 'none'}.")
    return RobotSpec(
        name=info.robot_type or "unknown",
        rate_hz=float(info.fps),
        state=_channels(STATE, info.features[STATE]) if STATE in info.features else (),
        action=_channels(ACTION, info.features[ACTION]),
        cameras=tuple(_camera(name, info.features[key]) for name, key in camera_keys(info).items()),
    )


def _channels(key: str, feature: Feature) -> tuple[Channel, ...]:
    """Only a feature that names no joints gets `joint_0` and so on, which replay matches by order."""
    width = math.prod(feature.shape)
    try:
        names = _column_names(feature.names, width) or [f"joint_{index}" for index in range(width)]
    except ValueError as error:
        # No robot has these joints, so nothing is driven by a guess, and the dataset can still be read.
        names = [f"unreadable_name_{index}" for index in range(width)]
        log.warning(
            f"The names of '{key}' in {INFO} cannot be matched to its {width} columns: {error}. "
            "No robot's joints will match them. Correct the file, with one name for each column."
        )
    return tuple(Channel(name, UNKNOWN_UNIT) for name in names)


def _column_names(declared: object, width: int) -> list[str]:
    """A name for each column, or none at all. Raises ValueError if `declared` says something else."""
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


def _camera(name: str, feature: Feature) -> Camera:
    if len(feature.shape) != 3:
        raise ConfigError(f"The shape of camera '{name}' must have 3 numbers, not {list(feature.shape)}.")
    is_channels_first = feature.shape[0] in (1, 3) and feature.shape[2] not in (1, 3)
    height, width = feature.shape[1:] if is_channels_first else feature.shape[:2]
    return Camera(name, height, width)


def with_units(spec: RobotSpec, joints: str | None = None, gripper: str | None = None) -> RobotSpec:
    """`spec` with the units that the user declares, where the dataset has none."""

    def declared(channel: Channel) -> Channel:
        unit = gripper if "gripper" in channel.name.lower() else joints
        return replace(channel, unit=unit) if unit and channel.unit == UNKNOWN_UNIT else channel

    return replace(spec, state=tuple(map(declared, spec.state)), action=tuple(map(declared, spec.action)))
