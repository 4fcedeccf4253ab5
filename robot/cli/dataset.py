"""Describe, check, filter, merge or export LeRobot datasets, v3.0 or v2.1. A run's folder will do for one.

  info PATH                 What it holds, with each episode's outcome and quality flags
  check PATH                Read every row and frame, and exit with 1 if something is damaged
  filter PATH out=NEW       Copy the episodes that the keys below choose
  merge PATH... out=NEW     Copy several datasets into one
  export PATH out=NEW       Copy as LeRobot v2.1, for openpi and GR00T

The keys that choose episodes work with all but check. Sources are never changed.

Examples:
  policyloop dataset info runs/first
  policyloop dataset filter runs/first outcome=success without=any out=data/good
  policyloop dataset merge runs/demos data/good out=data/all
  policyloop dataset export data/all out=data/all_v21
"""

from pathlib import Path

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.cli.dataset_info import describe, ranges
from policyloop.robot.cli.display import console, progress_bar
from policyloop.robot.config.compose import settings
from policyloop.robot.data import layout
from policyloop.robot.data.audit import audit
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.reader import Dataset, find_root
from policyloop.robot.data.selection import Criteria, select
from policyloop.robot.errors import ConfigError, PolicyLoopError, unknown_name

_USAGES = {
    "info": "PATH",
    "check": "PATH",
    "filter": "PATH out=NEW",
    "merge": "PATH PATH... out=NEW",
    "export": "PATH out=NEW",
}


class _Keys(Struct):
    words: list[str]
    out: Path | None


def main(config: DictConfig) -> None:
    keys, criteria = settings(config, _Keys), settings(config, Criteria)
    job, paths = _read_words(keys)
    if job == "check":
        _check(paths[0], criteria)
    elif keys.out is None:
        dataset = Dataset(paths[0])
        describe(dataset, _choose(dataset, criteria))
    else:
        _copy(paths, criteria, keys.out, layout.V21 if job == "export" else layout.LEROBOT_VERSION)


def _read_words(keys: _Keys) -> tuple[str, list[Path]]:
    if not keys.words:
        raise ConfigError(f"Name a job, as in `policyloop dataset info PATH`: {', '.join(_USAGES)}.")
    job, *paths = keys.words
    if job not in _USAGES:
        raise unknown_name("job", job, _USAGES)
    has_its_paths = len(paths) > 1 if job == "merge" else len(paths) == 1
    if not has_its_paths or ("out=" in _USAGES[job]) != (keys.out is not None):
        raise ConfigError(f"Write it as: policyloop dataset {job} {_USAGES[job]}")
    return job, [Path(path) for path in paths]


def _check(path: Path, criteria: Criteria) -> None:
    if criteria != Criteria():
        raise ConfigError("`dataset check` reads the whole dataset, and takes no keys that choose episodes.")
    root = find_root(path)
    try:
        dataset = Dataset(root)
    except layout.UnknownVersion:
        raise
    except ConfigError as error:
        raise PolicyLoopError(str(error)) from error
    with progress_bar(console.is_terminal) as progress:
        task = progress.add_task("checking", total=len(dataset))
        found = audit(dataset, lambda: progress.advance(task))
    for line in [*(f"Note: {note}" for note in found.notes), *found.damage]:
        console.print(line)
    if found.damage:
        raise PolicyLoopError(f"The dataset in {root} is damaged. Problems found: {len(found.damage)}.")
    console.print(f"No damage in {root}: {len(dataset)} episodes, {dataset.info.total_frames} frames.")


def _choose(dataset: Dataset, criteria: Criteria) -> list[int]:
    kept, unjudged = select(dataset, criteria)
    if unjudged:
        console.print(f"These flags cannot be judged in {dataset.root}: {', '.join(unjudged)}.")
    return kept


def _copy(paths: list[Path], criteria: Criteria, out: Path, version: str) -> None:
    datasets = [Dataset(path) for path in paths]
    if len({dataset.root for dataset in datasets}) < len(datasets):
        raise ConfigError("One dataset is named twice, which would repeat its episodes.")
    chosen = {dataset: _choose(dataset, criteria) for dataset in datasets}
    total = sum(map(len, chosen.values()))
    if not total and criteria != Criteria():
        raise ConfigError(f"No episode meets these keys. `policyloop dataset info {paths[0]}` lists them.")
    with progress_bar(console.is_terminal) as progress:
        task = progress.add_task("copying", total=total)
        copy_episodes(chosen, out, version, lambda: progress.advance(task))
    for path, (dataset, kept) in zip(paths, chosen.items(), strict=True):
        console.print(f"{path}: kept {len(kept)} of {len(dataset)} episodes [{ranges(kept)}]")
    console.print(f"Wrote {out} as LeRobot {version}.")
