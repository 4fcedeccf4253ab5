"""A checkpoint's pre- and post-processor, checked before LeRobot sees them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from msgspec import Struct

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json, write_json
from policyloop.robot.spec import Array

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
                f"Valid choices: {', '.join(_STEPS)}. If you trust it, load it yourself with policy=python."
            )
        if step.state_file is not None:
            step.state_file = str(path.absolute().with_name(Path(step.state_file).name))
    return pipeline
