"""Describe, check, filter, merge, export or push LeRobot datasets. A run's folder or a Hub id will do.

  info PATH                 What it holds, with each episode's outcome and quality flags
  check PATH                Read every row and frame, and exit with 1 if something is damaged
  filter PATH out=NEW       Copy the episodes that the keys below choose
  merge PATH... out=NEW     Copy several datasets into one
  export PATH out=NEW       Copy as LeRobot v2.1, for openpi and GR00T
  push PATH OWNER/NAME      Upload to the Hugging Face Hub, as a private dataset

The keys that choose episodes work with all but check and push. Sources are never changed.

Examples:
  policyloop dataset info runs/first
  policyloop dataset filter runs/first outcome=success without=any out=data/good
  policyloop dataset merge runs/demos data/good out=data/all
  policyloop dataset export data/all out=data/all_v21
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.cli.display import console, progress_bar
from policyloop.robot.config.compose import settings
from policyloop.robot.data import features, hub, layout
from policyloop.robot.data.audit import audit
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.quality import FLAGS
from policyloop.robot.data.reader import Dataset, find_root, open_datasets
from policyloop.robot.data.selection import Criteria, Traits, select, traits_of
from policyloop.robot.errors import ConfigError, PolicyLoopError, unknown_name
from policyloop.robot.spec import Channel

_MOST_ROWS = 30
_MOST_TASKS = 5
_USAGES = {
    "info": "PATH",
    "check": "PATH",
    "filter": "PATH out=NEW",
    "merge": "PATH PATH... out=NEW",
    "export": "PATH out=NEW",
    "push": "PATH OWNER/NAME",
}


class _Keys(Struct):
    words: list[str]
    out: Path | None
    columns: dict[str, str | list[str] | None]
    private: bool
    overwrite: bool


def main(config: DictConfig) -> None:
    keys, criteria = settings(config, _Keys), settings(config, Criteria)
    job, paths = _read_words(keys)
    if job in ("check", "push") and criteria != Criteria():
        raise ConfigError(f"`dataset {job}` reads the whole dataset, and takes no keys that choose episodes.")
    if job != "push" and (keys.overwrite or not keys.private):
        raise ConfigError("private= and overwrite= are only for `dataset push`.")
    if job == "check":
        _check(paths[0], keys.columns)
    elif job == "push":
        _push(Dataset(paths[0]), keys)
    elif keys.out is None:
        dataset = Dataset(paths[0], keys.columns)
        describe(dataset, _choose(dataset, criteria))
    else:
        _copy(paths, keys, criteria, keys.out, layout.V21 if job == "export" else layout.LEROBOT_VERSION)


def _read_words(keys: _Keys) -> tuple[str, list[Path]]:
    if not keys.words:
        raise ConfigError(f"Name a job, as in `policyloop dataset info PATH`: {', '.join(_USAGES)}.")
    job, *paths = keys.words
    if job not in _USAGES:
        raise unknown_name("job", job, _USAGES)
    has_its_paths = len(paths) > 1 if job == "merge" else len(paths) == (2 if job == "push" else 1)
    if not has_its_paths or ("out=" in _USAGES[job]) != (keys.out is not None):
        raise ConfigError(f"Write it as: policyloop dataset {job} {_USAGES[job]}")
    return job, [Path(path) for path in paths]


def _push(dataset: Dataset, keys: _Keys) -> None:
    if not len(dataset):
        raise ConfigError(f"The dataset in {dataset.root} has no episodes.")
    if dataset.open_episode is not None:
        raise ConfigError(
            f"Episode {dataset.open_episode} of {dataset.root} is still being recorded, or its recording "
            "died. Push a copy made with `dataset filter`."
        )
    url = hub.push(dataset.root, keys.words[-1], private=keys.private, overwrite=keys.overwrite)
    visibility = "private" if keys.private else "public"
    console.print(f"Pushed {len(dataset)} episodes to {url}, which is {visibility}.")


def _check(path: Path, columns: features.ColumnChoice) -> None:
    root = find_root(path)
    try:
        dataset = Dataset(root)
    except layout.UnknownVersion:
        raise
    except ConfigError as error:
        raise PolicyLoopError(str(error)) from error
    if any(columns.values()):  # Apart from the above, since a mistyped column is no damage.
        dataset = Dataset(root, columns)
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


def _copy(paths: list[Path], keys: _Keys, criteria: Criteria, out: Path, version: str) -> None:
    datasets = open_datasets(paths, keys.columns)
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


def describe(dataset: Dataset, indices: Sequence[int]) -> None:
    traits = {index: traits_of(dataset, index) for index in indices}
    summary = Table.grid(padding=(0, 2))
    summary.add_column(no_wrap=True)
    summary.add_column(overflow="fold")
    for label, text in (_contents(dataset, indices) | _verdicts(traits)).items():
        if text:
            summary.add_row(label, text)
    console.print(summary)
    if indices:
        console.print(_episode_table(dataset, traits))


def ranges(numbers: Sequence[int]) -> str:
    """Increasing numbers as `episodes=` takes them: 0,3,5-9."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _contents(dataset: Dataset, indices: Sequence[int]) -> dict[str, str]:
    info, episodes = dataset.info, [dataset.episodes[index] for index in indices]
    frames = sum(episode.length for episode in episodes)
    chosen = f"{len(episodes)} of " if len(episodes) < len(dataset) else ""
    named = [task for index in indices for task in dict.fromkeys(dataset.tasks(index))]
    tasks = [f"{task} ({n})" for task, n in Counter(named).most_common()]
    more = [f"and {len(tasks) - _MOST_TASKS} more"] if len(tasks) > _MOST_TASKS else []
    return {
        "dataset": f"{dataset.root}, LeRobot {info.codebase_version}",
        "robot": f"{info.robot_type or 'unknown'} at {info.fps:g} Hz",
        "episodes": f"{chosen}{len(dataset)}, with {frames} frames ({frames / info.fps:.1f} s)",
        **_interface(dataset),
        "tasks": "\n".join(tasks[:_MOST_TASKS] + more),
    }


def _interface(dataset: Dataset) -> dict[str, str]:
    if not dataset.vectors.action:
        return {
            "action": "none found. Name its column with columns.action=",
            "features": ", ".join(dataset.info.features),
        }

    def origin(keys: Sequence[str], usual: str) -> str:
        return f", from {' and '.join(keys)}" if set(keys) - {usual} else ""

    spec = dataset.spec
    kinds = dict.fromkeys(channel.action_kind or spec.action_kind for channel in spec.action)
    kind = f", as {' and '.join(kinds)}" if dataset.is_ours else ""
    return {
        "state": _channels(spec.state) + origin(dataset.vectors.state, STATE),
        "action": _channels(spec.action) + origin(dataset.vectors.action, ACTION) + kind,
        "cameras": ", ".join(f"{each.name} {each.width} x {each.height}" for each in spec.cameras),
        "sensors": ", ".join(f"{each.name} ({each.kind} {list(each.shape)})" for each in spec.sensors),
    }


def _channels(channels: Sequence[Channel]) -> str:
    runs = groupby(channels, lambda channel: channel.unit)
    return ", ".join(f"{', '.join(channel.name for channel in run)} ({unit})" for unit, run in runs)


def _verdicts(traits: dict[int, Traits]) -> dict[str, str]:
    def listed(numbers: Sequence[int]) -> str:
        return f"{len(numbers)} [{ranges(numbers)}]" if numbers else "none"

    lines = {
        "outcomes": ", ".join(f"{n} {word}" for word, n in Counter(map(_outcome, traits.values())).items())
    }
    for key in ("intervention", "alarm"):
        is_known = all(getattr(each, key) is not None for each in traits.values())
        numbers = [index for index, each in traits.items() if getattr(each, key)]
        lines[f"with an {key}"] = listed(numbers) if is_known else "not recorded"
    flagged = {flag: [i for i, each in traits.items() if flag in each.quality.flags] for flag in FLAGS}
    lines["flagged"] = "\n".join(f"{flag}: {listed(ids)}" for flag, ids in flagged.items() if ids) or "none"
    unjudged = {flag for each in traits.values() for flag in each.quality.unjudged}
    return lines | {"cannot be judged": ", ".join(flag for flag in FLAGS if flag in unjudged)}


def _outcome(traits: Traits) -> str:
    return traits.stop_reason or {True: "success", False: "failure", None: "unknown"}[traits.success]


def _episode_table(dataset: Dataset, traits: dict[int, Traits]) -> Table:
    table = Table("episode", "seed", "frames", "outcome", "flags", caption_justify="left")
    for index, each in list(traits.items())[:_MOST_ROWS]:
        episode = dataset.episodes[index]
        flags = "\n".join(f"{flag}: {evidence}" for flag, evidence in each.quality.flags.items())
        seed = (episode.result or {}).get("seed", "-")
        table.add_row(str(index), str(seed), str(episode.length), _outcome(each), flags)
    if len(traits) > _MOST_ROWS:
        table.caption = f"The first {_MOST_ROWS}. Choose others with episodes= or flagged=any."
    return table
