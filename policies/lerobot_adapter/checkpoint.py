"""Finding a checkpoint's files, and what they say about its training."""

import glob
import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from policyloop.policies.lerobot_adapter.processors import declared_artifacts
from policyloop.policies.lerobot_adapter.trust import refusal
from policyloop.robot.data.features import spec_from_info
from policyloop.robot.data.layout import INFO, SIDECAR, Info, read_sidecar
from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.files import read_json
from policyloop.robot.spec import RobotSpec

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_ADAPTER = "adapter_config.json"
_SHARDS = "model.safetensors.index.json"
_TRAINING = "train_config.json"
_HUB = "hf://"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_WEIGHT_FILES = (WEIGHTS, "model-*.safetensors")
_MODEL_FILES = (CONFIG, *_WEIGHT_FILES, "adapter_*", "policy_preprocessor*", "policy_postprocessor*")
_UNITS_PER_METRE = {"m": 1.0, "mm": 1000.0}

_EVERY_TICK = "keeps a cache between calls that must see every executed action and the frames that followed"
NOT_SERVED = {
    "gaussian_actor": "predicts one action at a time, and no chunks",
    "lingbot_va": _EVERY_TICK,
    "praxis": _EVERY_TICK,
}
"""Why each of these types is refused. Every other type takes the same path."""


class _Dataset(Struct):
    repo_id: str
    root: str | None = None
    depth_output_unit: Literal["m", "mm"] = "mm"


class _Training(Struct):
    dataset: _Dataset


class _Adapter(Struct):
    base_model_name_or_path: str | None = None
    revision: str | None = None
    megatron_config: Any = None


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    base: Path
    """The folder with the whole network's weights: `folder`, or for an adapter its base model's."""

    @classmethod
    def open(cls, folder: Path, trusted: bool = False) -> "Checkpoint":
        config = read_json(folder / CONFIG, dict[str, Any])
        _require_servable(folder, config)
        is_adapter = (folder / _ADAPTER).is_file() and not _has_weights(folder)
        base = _base_of(folder, trusted) if is_adapter else folder
        if not _has_weights(base):
            raise ConfigError(f"{base} has no {WEIGHTS}. Pickled weights are never read.")
        return cls(folder, config, base)

    def fingerprint(self, artifacts: Sequence[Path]) -> str:
        """Covers statistics, settings and tokenizers too, which change the actions as much as weights do."""
        files = sorted(path for pattern in _MODEL_FILES for path in self.folder.glob(pattern))
        files += sorted(path for each in artifacts for path in (each, *each.rglob("*")))
        if self.base != self.folder:
            files += sorted(path for pattern in _WEIGHT_FILES for path in self.base.glob(pattern))
        total = hashlib.sha256()
        for path in filter(Path.is_file, files):
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()[:16]

    def depth_scale(self) -> float:
        """What turns metres into the unit in which training read depth."""
        if not (self.folder / _TRAINING).exists():
            log.warning(f"{self.folder} has no {_TRAINING}, so it gets depth in LeRobot's default unit, mm.")
            return _UNITS_PER_METRE["mm"]
        return _UNITS_PER_METRE[read_json(self.folder / _TRAINING, _Training).dataset.depth_output_unit]


def locate(path: str) -> Path:
    """The folder with the weights, from it or a training run's folder above it, or from a Hub id."""
    given = Path(path).expanduser()
    if path.startswith(_HUB):
        given = _download(path.removeprefix(_HUB), setting("policy.path", path))
    elif not given.exists():
        # A mistyped `runs/act` must not fetch a stranger's policy.
        if not _HUB_ID.fullmatch(path) or given.parent.exists():
            raise ConfigError(
                f"{setting('policy.path', path)} does not exist. "
                f"Give a folder, or a Hub id as {_HUB}OWNER/NAME."
            )
        given = _download(path, setting("policy.path", path))
    for steps in (given / "checkpoints", given):
        # Copying a run often loses the link named `last`.
        numbered = [step for step in steps.glob("*") if step.name.isdecimal()]
        newest_first = sorted(numbered, key=lambda step: -int(step.name))
        for step in (steps, steps / "last", *newest_first):
            for folder in (step, step / "pretrained_model"):
                if (folder / CONFIG).is_file():
                    return folder
    raise ConfigError(
        f"{setting('policy.path', path)} holds no LeRobot checkpoint. "
        f"Give lerobot-train's output folder, or a pretrained_model folder with {CONFIG} and {WEIGHTS}."
    )


def _require_servable(folder: Path, config: dict[str, Any]) -> None:
    kind = config.get("type")
    if not isinstance(kind, str):
        raise ConfigError(f"{folder / CONFIG} names no policy type, so it is not a LeRobot policy's.")
    reason = NOT_SERVED.get(kind)
    if config.get("use_proprioceptive_memory") and config.get("use_relative_actions"):
        reason = (
            "has use_proprioceptive_memory with use_relative_actions. LeRobot trains those actions "
            "relative to the oldest remembered state, and runs them relative to the newest"
        )
    if kind == "flux3" and (
        config.get("condition_on_past_actions") or config.get("action_representation", "delta") == "delta"
    ):
        reason = (
            "needs the commands of past ticks, for action_representation=delta or condition_on_past_actions"
        )
    if kind == "flux3" and (encoder := config.get("video_vae_id")) and Path(str(encoder)).is_dir():
        reason = "has a folder as its video_vae_id, which LeRobot would unpickle. Name a safetensors file"
    if kind == "g05" and config.get("n_obs_steps", 1) != 1:
        reason = (
            "has n_obs_steps above 1. LeRobot trains its chunk to start at the current tick, "
            "and then drops the first actions as if they were past"
        )
    if reason:
        raise ConfigError(f"The {kind} policy in {folder} cannot be served, since it {reason}.")


def _has_weights(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file() or (folder / _SHARDS).is_file()


def _base_of(folder: Path, trusted: bool) -> Path:
    adapter = read_json(folder / _ADAPTER, _Adapter)
    if not (folder / ADAPTER_WEIGHTS).is_file():
        raise ConfigError(f"{folder} has no {ADAPTER_WEIGHTS}. Pickled weights are never read.")
    if adapter.megatron_config and not trusted:
        raise refusal(f"{folder / _ADAPTER} names a module for PEFT to import, and could run code.")
    name = adapter.base_model_name_or_path or ""
    if name and Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if _HUB_ID.fullmatch(name):
        return _download(name, f"The adapter's base model '{name}'", adapter.revision)
    raise ConfigError(
        f"The adapter's base model '{name}' is not on this computer. "
        f"Put its folder or Hub id under base_model_name_or_path in {folder / _ADAPTER}."
    )


def trained_on(folder: Path, datasets_home: Path) -> RobotSpec | None:
    """The robot of the training dataset, if that is on this computer."""
    if not (folder / _TRAINING).exists():
        return None
    try:
        dataset = read_json(folder / _TRAINING, _Training).dataset
        root = Path(dataset.root).expanduser() if dataset.root else datasets_home / dataset.repo_id
        cached = datasets_home / "hub" / f"datasets--{dataset.repo_id.replace('/', '--')}"
        for place in (root, *sorted(cached.glob("snapshots/*"))):
            if (place / SIDECAR).exists() and not (place / SIDECAR).is_symlink():  # The Hub's are links.
                return read_sidecar(place)
            if (place / INFO).exists():
                return spec_from_info(read_json(place / INFO, Info))
    except (ConfigError, OSError) as error:  # It may lie in the home folder of whoever trained the policy.
        log.warning("The training dataset cannot be read: %s", error)
    return None


def _download(repository: str, what: str, revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        others = ["checkpoints/*", "training_state/*"]
        try:
            return Path(
                snapshot_download(
                    repository, revision=revision, allow_patterns=patterns, ignore_patterns=others
                )
            )
        except Exception as error:  # The Hub's library passes on its HTTP client's exceptions too.
            raise ConfigError(
                f"{what} is no folder, and the Hugging Face Hub did not give it: "
                f"{' '.join(str(error).split())}"
            ) from error

    folder = fetch(["*.json", "*.safetensors"])
    artifacts = [glob.escape(path) + ending for path in declared_artifacts(folder) for ending in ("", "/*")]
    return fetch(artifacts) if artifacts else folder
