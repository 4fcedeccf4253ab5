"""What can be told about the robot behind a dataset that has only LeRobot's own metadata."""

import math

from msgspec.structs import replace

from robot.data.columns import ACTION, STATE
from robot.data.layout import CAMERA_PREFIX, Feature, Info
from robot.errors import ConfigError
from robot.spec import Camera, Channel, RobotSpec

UNKNOWN_UNIT = "unknown"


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
        state=_channels(info.features[STATE]) if STATE in info.features else (),
        action=_channels(info.features[ACTION]),
        cameras=tuple(_camera(name, info.features[key]) for name, key in camera_keys(info).items()),
    )


def _channels(feature: Feature) -> tuple[Channel, ...]:
    names = [name.removesuffix(".pos") for name in _flatten(feature.names)]
    width = math.prod(feature.shape)
    if not len(set(names)) == len(names) == width:
        names = [f"joint_{index}" for index in range(width)]
    return tuple(Channel(name, UNKNOWN_UNIT) for name in names)


def _camera(name: str, feature: Feature) -> Camera:
    if len(feature.shape) != 3:
        raise ConfigError(f"The shape of camera '{name}' must have 3 numbers, not {list(feature.shape)}.")
    is_channels_first = feature.shape[0] in (1, 3) and feature.shape[2] not in (1, 3)
    height, width = feature.shape[1:] if is_channels_first else feature.shape[:2]
    return Camera(name, height, width)


def _flatten(names: object) -> list[str]:
    if isinstance(names, dict):
        names = list(names.values())
    if isinstance(names, list):
        return [name for item in names for name in _flatten(item)]
    return [names] if isinstance(names, str) else []


def with_units(spec: RobotSpec, joints: str | None = None, gripper: str | None = None) -> RobotSpec:
    """`spec` with the units that the user declares, where the dataset has none."""

    def declared(channel: Channel) -> Channel:
        unit = gripper if "gripper" in channel.name.lower() else joints
        return replace(channel, unit=unit) if unit and channel.unit == UNKNOWN_UNIT else channel

    return replace(spec, state=tuple(map(declared, spec.state)), action=tuple(map(declared, spec.action)))
