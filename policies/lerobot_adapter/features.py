"""What a checkpoint reads and returns: its processors, its features, and how they match a robot."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from msgspec import Struct

from policyloop.policies.lerobot_adapter.checkpoint import own_policy
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.layout import CAMERA_PREFIX, UNKNOWN_UNIT
from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.files import read_json, write_json
from policyloop.robot.spec import Array, Camera, Channel, PolicySpec, RobotSpec, names

log = logging.getLogger(__name__)

_BEFORE, _AFTER = "policy_preprocessor.json", "policy_postprocessor.json"
_NORMALISER, _UNNORMALISER = "normalizer_processor", "unnormalizer_processor"
_RENAMER, _MOVER = "rename_observations_processor", "device_processor"
_STEPS = (
    *(_NORMALISER, _UNNORMALISER, _RENAMER, _MOVER, "to_batch_processor", "tokenizer_processor"),
    *("relative_actions_processor", "absolute_actions_processor"),
    *("smolvla_new_line_processor", "pi0_new_line_processor", "pi05_prepare_state_tokenizer_processor_step"),
)
"""The supported policies' steps. LeRobot would import any class, and some of its other steps fetch code."""
_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


class _Step(Struct, omit_defaults=True):
    registry_name: str = ""
    config: dict[str, Any] = {}
    state_file: str | None = None


class _Pipeline(Struct):
    steps: list[_Step]


class Processors:
    """A checkpoint's pre- and post-processor, checked before LeRobot sees them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pipelines = {name: _read(folder / name) for name in (_BEFORE, _AFTER)}
        renames = self._step(_BEFORE, _RENAMER).config.get("rename_map") or {}
        self.dataset_keys: dict[str, str] = {new: old for old, new in renames.items()}
        """The training dataset's name for each of the model's inputs that was renamed."""
        self.statistics = self._statistics(self._step(_BEFORE, _NORMALISER))
        """By `FEATURE.STATISTIC`, for every feature of the training dataset."""

    def require_statistics(self, kinds: Mapping[str, str], modes: Mapping[str, str]) -> None:
        """`kinds` is each feature's type, and `modes` each type's normalisation in the model's config.

        Without its statistics LeRobot passes a feature through unchanged, and the arm would get raw outputs.
        """
        undo = self._step(_AFTER, _UNNORMALISER)
        sides = (
            (self._step(_BEFORE, _NORMALISER), self.statistics, kinds),
            (undo, self._statistics(undo), {"action": "ACTION"}),
        )
        for step, stored, features in sides:
            for key, kind in features.items():
                for name in _STATISTICS.get(step.config.get("norm_map", modes).get(kind), ()):
                    if not np.isfinite(stored.get(f"{key}.{name}", np.nan)).all():
                        raise ConfigError(
                            f"{self._folder} lacks normalisation statistics: there is no usable '{name}' "
                            f"for '{key}'. A base model gets them when you fine-tune it with lerobot-train."
                        )

    def save(self, folder: Path, device: str) -> None:
        """Write only what was checked, for LeRobot to load. Inputs are to come under the model's names."""
        self._step(_BEFORE, _RENAMER).config["rename_map"] = {}
        self._step(_BEFORE, _MOVER).config["device"] = device
        self._step(_AFTER, _MOVER).config["device"] = "cpu"
        for name, pipeline in self._pipelines.items():
            write_json(folder / name, pipeline)

    def _step(self, file: str, name: str) -> _Step:
        return next((step for step in self._pipelines[file].steps if step.registry_name == name), _Step())

    def _statistics(self, step: _Step) -> dict[str, Array]:
        try:
            return safetensors.numpy.load_file(step.state_file) if step.state_file else {}
        except (OSError, safetensors.SafetensorError) as error:
            raise ConfigError(
                f"The normalisation statistics in {step.state_file} are missing or damaged: {error}"
            ) from error


def _read(path: Path) -> _Pipeline:
    if not path.exists():
        raise ConfigError(
            f"{path} is missing, and the normalisation statistics with it. Convert an older checkpoint with: "
            "python -m lerobot.processor.migrate_policy_normalization --pretrained-path FOLDER"
        )
    pipeline = read_json(path, _Pipeline)
    for number, step in enumerate(pipeline.steps, 1):
        if step.registry_name not in _STEPS:
            what = f"is '{step.registry_name}'" if step.registry_name else "has no registry_name"
            raise ConfigError(
                f"Step {number} of {path} {what}, and could run code of the checkpoint's choosing. "
                f"Valid choices: {', '.join(_STEPS)}. If you trust it, load it yourself {own_policy()}."
            )
        if step.state_file is not None:
            step.state_file = str(path.absolute().with_name(Path(step.state_file).name))
    return pipeline


@dataclass(frozen=True)
class ImageInput:
    """One of the model's image inputs."""

    key: str
    size: tuple[int, int] | None
    """Height and width, or None if the model fits any image to its own size."""


@dataclass(frozen=True)
class Features:
    """The inputs and outputs of a checkpoint's model."""

    name: str
    state_width: int | None
    action_width: int
    views: Mapping[str, ImageInput]
    """By the camera's name in the training dataset."""
    is_vla: bool
    """Whether it reads an instruction. Such a model can also do without some of its cameras."""

    @classmethod
    def of(cls, config: Any, processors: Processors, cameras: Sequence[str] | None) -> "Features":
        """`config` is LeRobot's. `cameras` chooses among those of a model that can do without some."""
        if others := set(config.input_features) - {STATE, *config.image_features}:
            raise ConfigError(
                f"This checkpoint reads {', '.join(sorted(others))}. A robot gives only {STATE} and cameras."
            )
        is_vla = config.type in ("smolvla", "pi0", "pi05")
        views = _views(config, processors, is_vla, cameras)
        kinds = {ACTION: "ACTION"} | {view.key: "VISUAL" for view in views.values()}
        state_width = None
        if STATE in config.input_features:
            kinds[STATE] = "STATE"
            # A fine-tuned model keeps its base model's input shapes, so the statistics know better.
            stored = (processors.statistics.get(f"{STATE}.{name}") for name in ("mean", "min", "q01", "q10"))
            declared = config.input_features[STATE].shape[0]
            state_width = next((values.size for values in stored if values is not None), declared)
        modes = {kind: mode.value for kind, mode in config.normalization_mapping.items()}
        processors.require_statistics(kinds, modes)
        return cls(f"lerobot {config.type}", state_width, config.action_feature.shape[0], views, is_vla)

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
        offered = {camera.name: camera for camera in robot.cameras}
        if missing := [name for name in self.views if name not in offered]:
            fewer = f" To do without some, list the rest in {setting('policy.cameras')}."
            raise ConfigError(
                f"'{self.name}' reads the cameras [{', '.join(self.views)}], but the robot has "
                f"[{', '.join(offered)}]. Name each of them, as in mapping.cameras.{missing[0]}=YOURS."
                + (fewer if self.is_vla else "")
            )
        return tuple(
            Camera(name, *view.size) if view.size else offered[name] for name, view in self.views.items()
        )


def _views(
    config: Any, processors: Processors, is_vla: bool, chosen: Sequence[str] | None
) -> dict[str, ImageInput]:
    resizes = is_vla and getattr(config, "resize_imgs_with_padding", True) is not None
    described = {name.rpartition(".")[0] for name in processors.statistics}
    views, trained = {}, []
    for key, feature in config.image_features.items():
        source = processors.dataset_keys.get(key, key)
        name = source.removeprefix(CAMERA_PREFIX).removeprefix("observation.")
        if not (is_vla and name.startswith("empty_camera_")):
            views[name] = ImageInput(key, None if resizes else (feature.shape[1], feature.shape[2]))
            trained += [name] if described & {key, source} else []
    if not is_vla:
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
