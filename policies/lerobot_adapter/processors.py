"""A checkpoint's pre- and post-processor, checked before LeRobot sees them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from msgspec import Struct, field

from policyloop.policies.lerobot_adapter.trust import refusal
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json, write_json
from policyloop.robot.spec import Array

BEFORE, AFTER = "policy_preprocessor.json", "policy_postprocessor.json"
_NORMALISER, _UNNORMALISER = "normalizer_processor", "unnormalizer_processor"
_RENAMER, _MOVER = "rename_observations_processor", "device_processor"
_PAD_STATE = ("pad_state", "g05_embodiment_projection")
_LEROBOTS_OWN = ("lerobot.processor.", "lerobot.policies.")
_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


class _Step(Struct, omit_defaults=True):
    registry_name: str = ""
    class_path: str = field(default="", name="class")
    config: dict[str, Any] | None = None
    state_file: str | None = None
    artifacts: dict[str, str] = {}
    """The files that come with the step, such as a tokenizer, by the setting that names each."""

    @property
    def settings(self) -> dict[str, Any]:
        if self.config is None:
            self.config = {}
        return self.config


class _Pipeline(Struct, omit_defaults=True):
    steps: list[_Step]
    name: str = ""


class Processors:
    def __init__(self, folder: Path, trusted: bool = False) -> None:
        self._folder = folder
        self._pipelines = {name: _read(folder / name, trusted) for name in (BEFORE, AFTER)}
        steps = [step for pipeline in self._pipelines.values() for step in pipeline.steps]
        self.classes = [step.class_path for step in steps if step.class_path]
        """The steps that LeRobot is to import by their path."""
        self.artifacts = [folder / path for step in steps for path in step.artifacts.values()]
        self.pads_state = any(name in step.registry_name for step in steps for name in _PAD_STATE)
        """Whether the state is padded before it is normalised, so that its statistics are wider than it."""
        renames = self._step(BEFORE, _RENAMER).settings.get("rename_map") or {}
        self.dataset_keys: dict[str, str] = {new: old for old, new in renames.items()}
        """The training dataset's name for each of the model's inputs that was renamed."""
        self.statistics = self._statistics(self._step(BEFORE, _NORMALISER))
        """By `FEATURE.STATISTIC`, for every feature of the training dataset."""

    def require_statistics(self, kinds: Mapping[str, str], modes: Mapping[str, str]) -> None:
        """`kinds` is each feature's type, and `modes` each type's normalisation in the model's config.

        Without its statistics LeRobot passes a feature through unchanged, and the arm would get raw outputs.
        """
        sides = ((BEFORE, _NORMALISER, kinds), (AFTER, _UNNORMALISER, {"action": "ACTION"}))
        for file, registry_name, features in sides:
            step = self._step(file, registry_name)
            if not step.registry_name and any(map(_holds_statistics, self._pipelines[file].steps)):
                continue  # This type normalises in a step of its own, whose format only it knows.
            stored = self._statistics(step)
            for key, kind in features.items():
                for name in _STATISTICS.get(step.settings.get("norm_map", modes).get(kind), ()):
                    if not np.isfinite(stored.get(f"{key}.{name}", np.nan)).all():
                        raise ConfigError(
                            f"{self._folder} lacks normalisation statistics: there is no usable '{name}' "
                            f"for '{key}'. A base model gets them when you fine-tune it with lerobot-train."
                        )

    def save(self, folder: Path, device: str) -> None:
        """Write only what was checked, for LeRobot to load. Inputs are to come under the model's names."""
        self._step(BEFORE, _RENAMER).settings["rename_map"] = {}
        for name, pipeline in self._pipelines.items():
            for step in pipeline.steps:
                if step.registry_name == _MOVER:
                    step.settings["device"] = device if name == BEFORE else "cpu"
            write_json(folder / name, pipeline)

    def _step(self, file: str, name: str) -> _Step:
        """LeRobot's step of this name, or a type's subclass of it, which has the same settings."""
        steps = self._pipelines[file].steps
        found = [step for step in steps if step.registry_name == name]
        if name != _RENAMER:
            found += [step for step in steps if "norm_map" in step.settings]
        return found[0] if found else _Step()

    def _statistics(self, step: _Step) -> dict[str, Array]:
        if step.state_file is None:
            return {}
        path = self._folder / step.state_file
        try:
            return safetensors.numpy.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise ConfigError(
                f"The normalisation statistics in {path} are missing or damaged: {error}"
            ) from error


def declared_artifacts(folder: Path) -> list[str]:
    """The paths of the files that the steps bring along, whether or not they are there yet."""
    pipelines = [read_json(folder / name, _Pipeline) for name in (BEFORE, AFTER) if (folder / name).exists()]
    return [path for each in pipelines for step in each.steps for path in step.artifacts.values()]


def _holds_statistics(step: _Step) -> bool:
    names = (step.registry_name, step.class_path, *step.settings)
    return step.state_file is not None or any("norm" in name.lower() or "stats" in name for name in names)


def _read(path: Path, trusted: bool) -> _Pipeline:
    if not path.exists():
        raise ConfigError(
            f"{path} is missing, and the normalisation statistics with it. Convert an older checkpoint with: "
            "python -m lerobot.processor.migrate_policy_normalization --pretrained-path FOLDER"
        )
    pipeline = read_json(path, _Pipeline)
    for number, step in enumerate(pipeline.steps, 1):
        where = f"Step {number} of {path}"
        if step.registry_name:
            step.class_path = ""
        elif not step.class_path:
            raise ConfigError(f"{where} has neither a registry_name nor a class.")
        elif not (trusted or step.class_path.startswith(_LEROBOTS_OWN)):
            raise refusal(f"{where} is '{step.class_path}', and could run code of the checkpoint's choosing.")
        if "trust_remote_code" in step.settings:
            step.settings["trust_remote_code"] = trusted
        if step.state_file is not None:
            step.state_file = Path(step.state_file).name
        _find_artifacts(step, path.parent.absolute(), where)
    return pipeline


def _find_artifacts(step: _Step, folder: Path, where: str) -> None:
    for key, relative in step.artifacts.items():
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            raise ConfigError(f"{where} has its {key} outside the checkpoint, at {relative}.")
        if not (folder / relative).exists():
            raise ConfigError(f"{where} needs {folder / relative}. Copy the checkpoint whole.")
        step.settings[key] = str(folder / relative)
