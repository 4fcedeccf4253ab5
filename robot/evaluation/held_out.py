"""Whether a monitor is being judged on episodes that it was fitted on."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.robot.data.columns import ACTION
from policyloop.robot.data.reader import Dataset, open_datasets
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import CONFIG, read_config

log = logging.getLogger(__name__)


def warn_if_fitted_on(monitor: Mapping[str, Any], dataset: Dataset, episodes: range) -> None:
    """`monitor` is its configuration. Episodes are matched by their actions, so that a copy is known too."""
    for folder in _folders(monitor):
        try:
            fitted = {_actions(each, index) for each in _datasets(folder) for index in range(len(each))}
        except ConfigError as error:
            log.info(f"It is not known whether {folder} was fitted on these episodes. {error}")
            continue
        if seen := sum(_actions(dataset, index) in fitted for index in episodes):
            log.warning(
                f"{folder} was fitted on {seen} of these {len(episodes)} episodes, so it will look better "
                "than it is. Choose others with seed= and episodes=."
            )


def _folders(node: Mapping[str, Any]) -> Iterator[Path]:
    """Those written by `train` that the monitor, or a part of it, is loaded from."""
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from _folders(value)
        elif key == "path" and isinstance(value, str) and (Path(value) / CONFIG).is_file():
            yield Path(value)


def _datasets(folder: Path) -> list[Dataset]:
    stored = read_config(folder)
    named = stored.get("dataset") or []
    paths = [Path(str(name)).expanduser() for name in (named if isinstance(named, list) else [named])]
    if missing := [str(path) for path in paths if not path.is_dir()]:  # A Hub id would start a download.
        raise ConfigError(f"Its dataset is not here: {', '.join(missing)}.")
    return open_datasets(paths, {"action": stored.get("columns.action")}) if paths else []


def _actions(dataset: Dataset, index: int) -> bytes:
    return dataset.columns(index).get(ACTION, np.zeros(0)).tobytes()
