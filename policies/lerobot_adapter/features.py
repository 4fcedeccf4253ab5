"""What a checkpoint reads and returns, and how that matches a robot."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from policyloop.policies.lerobot_adapter.checkpoint import Checkpoint
from policyloop.policies.lerobot_adapter.processors import Processors
from policyloop.robot.data.columns import ACTION, STATE, feature_keys
from policyloop.robot.data.layout import CAMERA_PREFIX, UNKNOWN_UNIT
from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import Camera, Channel, PolicySpec, RobotSpec, Sensor, names

log = logging.getLogger(__name__)

_Input = TypeVar("_Input", Camera, Sensor)
_WITHOUT_LANGUAGE = ("act", "diffusion", "tdmpc", "vqbet")
_FITS_IMAGES = ("dm05", "fastwam", "g05", "longwam")
"""These crop, pad or stretch any image as in training. Their configs need not hold the cameras' shapes."""


@dataclass(frozen=True)
class ImageInput:
    """One of the model's image inputs."""

    key: str
    size: tuple[int, int] | None
    """Height and width, or None if the model fits any image to its own size."""


@dataclass(frozen=True)
class SensorInput:
    """One of the model's inputs that is neither the joints nor a colour image."""

    key: str
    shape: tuple[int, ...]
    """For depth it is (1, height, width)."""
    is_depth: bool = False
    scale: float = 1.0
    """From the sensor's unit to the model's."""


@dataclass(frozen=True)
class Features:
    """The inputs and outputs of a checkpoint's model."""

    name: str
    state_width: int | None
    action_width: int
    views: Mapping[str, ImageInput]
    """By the camera's name in the training dataset."""
    sensors: Mapping[str, SensorInput]
    """By the sensor's name in the training dataset."""
    reads_instruction: bool
    masks_cameras: bool
    """Whether it can do without some of its cameras."""

    @property
    def keys(self) -> list[str]:
        """LeRobot's name of each input that the model is given."""
        return [STATE, *(view.key for view in self.views.values()), *(s.key for s in self.sensors.values())]

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, config: Any, processors: Processors, cameras: Sequence[str] | None
    ) -> "Features":
        """`config` is LeRobot's. `cameras` chooses among those of a model that can do without some."""
        masks_cameras = hasattr(config, "empty_cameras") and config.type != "dm05"
        views = _views(config, processors, masks_cameras, cameras)
        sensors = _sensors(checkpoint, config, processors)
        kinds = {ACTION: "ACTION"} | {view.key: "VISUAL" for view in views.values()}
        kinds |= {each.key: config.input_features[each.key].type.value for each in sensors.values()}
        state_width = None
        if STATE in config.input_features:
            if getattr(config, "flow_use_state", True):  # LaWAM keeps no statistics of a state it ignores.
                kinds[STATE] = "STATE"
            # A fine-tuned model keeps its base model's input shapes, so the statistics know better.
            stored = (processors.statistics.get(f"{STATE}.{name}") for name in ("mean", "min", "q01", "q10"))
            declared = config.input_features[STATE].shape[0]
            sizes = [values.size for values in stored if values is not None and not processors.pads_state]
            state_width = sizes[0] if sizes else declared
        modes = {kind: mode.value for kind, mode in config.normalization_mapping.items()}
        processors.require_statistics(kinds, modes)
        name = f"lerobot {config.type}"
        action_width = config.action_feature.shape[0]
        # Wall-OSS-0.5 may cut its actions short after it has unnormalised them.
        action_width = min(action_width, getattr(config, "postprocess_action_dim", None) or action_width)
        reads_instruction = config.type not in _WITHOUT_LANGUAGE
        return cls(name, state_width, action_width, views, sensors, reads_instruction, masks_cameras)

    def spec(
        self, robot: RobotSpec, trained_on: RobotSpec | None, rate_hz: float | None, **model: Any
    ) -> PolicySpec:
        # Only policyloop's datasets state units and the kind of action. Then the client can check them.
        exact = trained_on if trained_on and trained_on.action[0].unit != UNKNOWN_UNIT else robot
        self._require_widths(exact)
        if rate_hz is None and trained_on is None:
            log.warning(
                f"The training dataset of '{self.name}' was not found, so its rate is taken to be the "
                f"robot's {robot.rate_hz:g} Hz. State it with {setting('policy.rate_hz')}."
            )
        known = trained_on or robot
        return PolicySpec.for_robot(
            robot,
            name=self.name,
            rate_hz=rate_hz or known.rate_hz,
            state=_ordered(exact.state, known.state),
            action=_ordered(exact.action, known.action),
            action_kind=exact.action_kind,
            cameras=self._cameras(robot),
            sensors=tuple(self._sensor(robot, name) for name in self.sensors),
            **model,
        )

    def _require_widths(self, robot: RobotSpec) -> None:
        for what, width, channels, advice in (
            ("an action", self.action_width, robot.action, "Check backend and action_space."),
            ("a state", self.state_width, robot.state, "Choose the joints that it reads with mapping.state."),
        ):
            if width is not None and width != len(channels):
                raise ConfigError(
                    f"'{self.name}' has {what} of {width} numbers, but the robot '{robot.name}' has "
                    f"{len(channels)}: {', '.join(names(channels))}. {advice}"
                )

    def _cameras(self, robot: RobotSpec) -> tuple[Camera, ...]:
        offered = _by_stored_name(robot, robot.cameras, self.views)
        if missing := [name for name in self.views if name not in offered]:
            fewer = f" To do without some, list the rest in {setting('policy.cameras')}."
            raise ConfigError(
                f"'{self.name}' reads the cameras [{', '.join(self.views)}], but the robot has "
                f"[{', '.join(names(robot.cameras))}]. Name each of them, "
                f"as in mapping.cameras.{missing[0]}=YOURS." + (fewer if self.masks_cameras else "")
            )
        return tuple(
            Camera(offered[name].name, *view.size) if view.size else offered[name]
            for name, view in self.views.items()
        )

    def _sensor(self, robot: RobotSpec, name: str) -> Sensor:
        wanted = self.sensors[name]
        offered = _by_stored_name(robot, robot.sensors, [name]).get(name)
        if offered is None:
            raise ConfigError(
                f"'{self.name}' reads the sensor '{name}' ({wanted.key}), but the robot has "
                f"[{', '.join(names(robot.sensors))}]. Name it, as in mapping.sensors.{name}=YOURS."
            )
        if wanted.is_depth and offered.kind == "depth":
            return Sensor(offered.name, "depth", wanted.shape[1:], unit="m")  # The client resizes it.
        if wanted.is_depth or wanted.shape not in (offered.shape, (math.prod(offered.shape),)):
            raise ConfigError(
                f"'{self.name}' reads the sensor '{name}' as {'depth of ' * wanted.is_depth}shape "
                f"{wanted.shape}, but the robot's is {offered.kind} of shape {offered.shape}."
            )
        return offered


def _by_stored_name(robot: RobotSpec, offered: Sequence[_Input], wanted: Iterable[str]) -> dict[str, _Input]:
    """By their own names, and by those that a recording gives them, as `top_depth` for the depth of `top`."""
    found = {each.name: each for each in offered}
    if offered and not set(wanted) <= set(found):
        keys = feature_keys(robot)
        stored = keys.cameras if isinstance(offered[0], Camera) else keys.sensors
        found = {_short_name(stored[each.name]): each for each in offered} | found
    return found


def _is_depth(feature: Any) -> bool:
    return feature.type.value == "VISUAL" and 1 in (feature.shape[0], feature.shape[-1])


def _sensors(checkpoint: Checkpoint, config: Any, processors: Processors) -> dict[str, SensorInput]:
    sensors = {}
    for key, feature in config.input_features.items():
        name = _short_name(processors.dataset_keys.get(key, key))
        if _is_depth(feature):
            size = feature.shape[1:] if feature.shape[0] == 1 else feature.shape[:2]
            sensors[name] = SensorInput(key, (1, *size), is_depth=True, scale=checkpoint.depth_scale())
        elif feature.type.value in ("STATE", "ENV") and key != STATE:
            sensors[name] = SensorInput(key, tuple(feature.shape))
    return sensors


def _short_name(key: str) -> str:
    return key.removeprefix(CAMERA_PREFIX).removeprefix("observation.")


def _is_placeholder(config: Any, key: str, name: str) -> bool:
    """Whether this image input only holds the place of a camera that the robot never had."""
    if key in getattr(config, "optional_camera_keys", ()):
        return name.startswith("empty_")
    return hasattr(config, "empty_cameras") and name.startswith("empty_camera_")


def _views(
    config: Any, processors: Processors, masks_cameras: bool, chosen: Sequence[str] | None
) -> dict[str, ImageInput]:
    sizes = (getattr(config, key, None) for key in ("resize_imgs_with_padding", "image_resolution"))
    resizes = (masks_cameras and any(sizes)) or config.type in _FITS_IMAGES
    described = {name.rpartition(".")[0] for name in processors.statistics}
    views, trained = {}, []
    for key, feature in config.image_features.items():
        source = processors.dataset_keys.get(key, key)
        name = _short_name(source)
        if not (_is_depth(feature) or _is_placeholder(config, key, name)):
            views[name] = ImageInput(key, None if resizes else (feature.shape[1], feature.shape[2]))
            trained += [name] if described & {key, source} else []
    if not masks_cameras:
        if chosen is not None:
            raise ConfigError(
                f"A {config.type} policy needs all its cameras. Leave {setting('policy.cameras')} out."
            )
        return views
    if chosen is not None and (isinstance(chosen, str) or not chosen):
        raise ConfigError(
            f"{setting('policy.cameras')} must list one or more of [{','.join(views)}], in brackets."
        )
    for name in chosen or ():
        if name not in views:
            raise unknown_name(f"camera in {setting('policy.cameras')}", name, views)
    # A fine-tuned model also lists the cameras of its base model that its own dataset never had.
    return {name: view for name, view in views.items() if name in (chosen or trained or views)}


def _ordered(offered: tuple[Channel, ...], trained: tuple[Channel, ...]) -> tuple[Channel, ...]:
    """In the training dataset's order, if the names there are the same."""
    if set(names(offered)) != set(names(trained)):
        return offered
    return tuple(sorted(offered, key=lambda channel: names(trained).index(channel.name)))
