"""Finding a checkpoint's files, and what they say about its training."""

import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from policyloop.robot.data.layout import INFO, SIDECAR, Info, read_sidecar, spec_from_info
from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.robot.files import read_json
from policyloop.robot.spec import RobotSpec

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
TYPES = ("act", "diffusion", "smolvla", "pi0", "pi05")
"""Several of LeRobot's other types download and run code from a repository that the checkpoint names."""
_TRAINING = "train_config.json"
_HUB = "hf://"
_MODEL_FILES = (CONFIG, WEIGHTS, "policy_preprocessor*", "policy_postprocessor*")


class _Dataset(Struct):
    repo_id: str
    root: str | None = None


class _Training(Struct):
    dataset: _Dataset


def locate(path: str) -> Path:
    """The folder with the weights, from it or a training run's folder above it, or from a Hub id."""
    given = Path(path).expanduser()
    if path.startswith(_HUB):
        given = _download(path.removeprefix(_HUB))
    elif not given.exists():
        # A mistyped `runs/act` must not fetch a stranger's policy.
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path, re.ASCII) or given.parent.exists():
            raise ConfigError(
                f"{setting('policy.path', path)} does not exist. "
                f"Give a folder, or a Hub id as {_HUB}OWNER/NAME."
            )
        given = _download(path)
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


def own_policy() -> str:
    """How a user loads what this adapter refuses, for a message."""
    return for_caller("in a Policy of your own", "with policy=python")


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / CONFIG, dict[str, Any])
    if config.get("type") not in TYPES:
        raise ConfigError(
            f"{folder / CONFIG} has the policy type {config.get('type')!r}. Valid choices: "
            f"{', '.join(TYPES)}. Load another type yourself, {own_policy()}."
        )
    if not (folder / WEIGHTS).is_file():
        raise ConfigError(
            f"{folder} has no {WEIGHTS}. Pickled weights are never read, "
            "and a LoRA adapter must first be merged into its base model."
        )
    return config


def fingerprint(folder: Path) -> str:
    """Covers the statistics and the settings too, since they change the actions as much as weights do."""
    total = hashlib.sha256()
    for path in sorted(path for pattern in _MODEL_FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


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


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=[*_MODEL_FILES, _TRAINING]))
    except Exception as error:  # The Hub's library passes on its HTTP client's exceptions too.
        raise ConfigError(
            f"{setting('policy.path', repository)} is no folder, and the Hugging Face Hub did not give it: "
            f"{' '.join(str(error).split())}"
        ) from error
