"""Copy chosen episodes into a new dataset. Filtering, merging and exporting are all this.

The copy is in either of LeRobot's two layouts, and appears whole or not at all.
"""

import json
import math
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from av import FFmpegError
from msgspec.structs import replace

from policyloop.robot.data import layout, stats, tables
from policyloop.robot.data.columns import ACTION, COMMAND, STATE
from policyloop.robot.data.layout import Info, camera_keys
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.stats import DatasetStats, Stats, histogram_of, numeric
from policyloop.robot.data.tables import Record
from policyloop.robot.data.video import cut
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.files import DRAFT_SUFFIX, make_folder
from policyloop.robot.spec import Array, Channel, RobotSpec, names

_PLACE_KEYS = ("data/", "videos/", "meta/", "dataset_from_index", "dataset_to_index", layout.HISTOGRAM_PREFIX)
"""What an episode's row says of the files that it lay in, and a copy must say anew."""

_CHANNEL_KINDS = ("state", "action", "command")
_MOST_NAMED = 6


class _Entry(NamedTuple):
    """What is known of a copied episode, whichever the layout."""

    record: Record
    stats: dict[str, Stats]
    histograms: dict[str, Array]


def copy_episodes(
    chosen: Mapping[Dataset, Sequence[int]],
    out: Path,
    version: str = layout.LEROBOT_VERSION,
    on_episode: Callable[[], None] = lambda: None,
) -> None:
    """Write the `chosen` episodes of each dataset to the new folder `out`, in order and numbered from 0."""
    spec = _common_spec(list(chosen))
    if not any(chosen.values()):
        raise ConfigError("There is no episode to write, and LeRobot cannot open an empty dataset.")
    with _drafting(out, [dataset.root for dataset in chosen]) as root:
        copy = _Copy(root, version)
        for dataset, indices in chosen.items():
            tasks = tables.read_tasks(dataset.root, dataset.info)
            records = tables.read_records(dataset.root, dataset.info, pixels=True)
            for index in indices:
                copy.add(dataset, index, records[index][1], tasks)
                on_episode()
        if any(dataset.is_ours for dataset in chosen):
            layout.write_sidecar(root, spec)
        copy.finish(next(iter(chosen)).info, spec)


class _Copy:
    def __init__(self, root: Path, version: str) -> None:
        self._root, self._version = root, version
        self._stats = DatasetStats()
        self._tasks: dict[str, int] = {}
        self._entries: list[_Entry] = []

    def add(self, source: Dataset, index: int, record: Record, tasks: Mapping[int, str]) -> None:
        number, length = len(self._entries), len(source.columns(index)["episode_index"])
        if not length:
            raise ConfigError(f"Episode {index} of {source.root} is empty. Filter it out: skip=[{index}].")
        with tables.reading(path := source.data_file(index)):
            if index == source.open_episode:
                table = tables.ended(tables.read_parts(path, index, length))
            else:
                table = tables.read_table(path, index)
            table = _with_images(self._renumbered(table, tasks), source)
            columns = numeric(tables.to_columns(table.drop_columns(source.info.keys_of("image"))))
        tables.write_table(self._root / _episode_file(self._version, number), table)
        for key in source.info.keys_of("video"):
            path = layout.inside(self._root, _episode_file(self._version, number, key))
            cut(source.clip(index, key), path)

        histograms = _histograms(source, index, record)
        self._stats.add(columns, histograms)
        found = {key: stats.episode_stats(columns[key]) for key in columns if not key.startswith("trace.")}
        found |= {key: stats.image_stats(pixels, length) for key, pixels in histograms.items()}
        kept = {key: value for key, value in record.items() if not key.startswith(_PLACE_KEYS)}
        self._entries.append(_Entry(kept | {"episode_index": number}, found, histograms))

    def finish(self, like: layout.Info, spec: RobotSpec) -> None:
        info = layout.Info(
            robot_type=like.robot_type,
            fps=int(like.fps) if like.fps == int(like.fps) else like.fps,
            total_episodes=len(self._entries),
            total_frames=self._stats.frames,
            total_tasks=len(self._tasks),
            splits={"train": f"0:{len(self._entries)}"},
            features=like.features,
        )
        layout.write_json(self._root / layout.STATS, self._stats.stats())
        if self._version == layout.V21:
            write_v21(self._root, info, list(self._tasks), self._entries, spec)
        else:
            write_v30(self._root, info, list(self._tasks), self._entries)

    def _renumbered(self, table: pa.Table, tasks: Mapping[int, str]) -> pa.Table:
        old = table["task_index"].to_pylist()
        if unlisted := set(old) - set(tasks):
            raise ValueError(f"it names task {unlisted.pop()}, which the dataset does not list")
        numbers = {
            "episode_index": np.full(len(table), len(self._entries)),
            "index": self._stats.frames + np.arange(len(table)),
            "task_index": [self._tasks.setdefault(tasks[task], len(self._tasks)) for task in old],
        }
        columns = {key: table[key] for key in table.column_names}
        # The source's schema metadata stays behind: v2.1's readers fail on what v3.0's writer puts there.
        return pa.table(columns | {key: pa.array(values, pa.int64()) for key, values in numbers.items()})


def _with_images(table: pa.Table, source: Dataset) -> pa.Table:
    """Images that the table only names are taken into it, and marked as images for v2.1's readers."""
    keys = source.info.keys_of("image")
    for key in keys:
        cells = [{"bytes": source.image_bytes(cell), "path": None} for cell in table[key].to_pylist()]
        column = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
        table = table.set_column(table.column_names.index(key), key, column)
    marks = {"info": {"features": {key: {"_type": "Image"} for key in keys}}}
    return table.replace_schema_metadata({"huggingface": json.dumps(marks)}) if keys else table


def _histograms(source: Dataset, index: int, record: Record) -> dict[str, Array]:
    """Stored ones spare decoding the video."""
    stored = {key: record.get(layout.HISTOGRAM_PREFIX + key) for key in source.info.features}
    return {
        key: np.array(stored[key]) if stored[key] else histogram_of(source.frames(index, camera))
        for camera, key in camera_keys(source.info).items()
    }


@contextmanager
def _drafting(out: Path, sources: Iterable[Path]) -> Iterator[Path]:
    """A folder beside `out`, which is renamed to it if the block ends well, and removed if not."""
    try:
        target = out.expanduser().resolve()
        _require_free(target, sources)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{DRAFT_SUFFIX}")
        make_folder(draft)
    except (OSError, RuntimeError) as error:
        raise ConfigError(f"Cannot write to {out}: {error}. Choose another out=.") from error
    try:
        yield draft
        draft.rename(target)  # Refused if something has appeared there meanwhile.
    except (OSError, FFmpegError) as error:
        raise RecordingFault(f"Cannot write {out}: {error.strerror}. Nothing of it was kept.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_free(target: Path, sources: Iterable[Path]) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir()) or target == Path.cwd()):
        raise ConfigError(f"{target} already exists, and is never overwritten. Choose another out=.")
    for source in sources:
        if target.is_relative_to(source):
            raise ConfigError(
                f"{target} lies in the dataset {source}, which is never changed. Choose another out=."
            )


def _common_spec(datasets: Sequence[Dataset]) -> RobotSpec:
    """The robot of merged datasets. Limits may differ, and the widest are kept. All else must agree."""
    first, *others = datasets
    for other in others:
        _require_fit(first, other)
    channels: dict[str, Any] = {
        kind: tuple(map(_widest, zip(*(getattr(each.spec, kind) for each in datasets), strict=True)))
        for kind in _CHANNEL_KINDS
    }
    return replace(first.spec, **channels)


def _require_fit(first: Dataset, other: Dataset) -> None:
    ours, theirs = _traits(first), _traits(other)
    found = [
        f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
    for label, one, two in [("first", first, other), ("second", other, first)]:
        if extra := [key for key in one.info.features if key not in two.info.features]:
            found.append(f"only the {label} has {', '.join(extra)}")
    if found:
        rest = [f"and {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else []
        lines = "\n  ".join(found[:_MOST_NAMED] + rest)
        raise ConfigError(f"Cannot merge {first.root} and {other.root}, which differ:\n  {lines}")


def _traits(dataset: Dataset) -> dict[str, object]:
    spec = dataset.spec
    traits: dict[str, object] = {"robot": spec.name, "rate": f"{spec.rate_hz:g} Hz"}
    traits["action kind"] = spec.action_kind
    for kind in _CHANNEL_KINDS:
        if channels := getattr(spec, kind):
            traits[f"{kind} channels"] = names(channels)
            traits[f"{kind} units"] = [channel.unit for channel in channels]
    for key, feature in dataset.info.features.items():
        traits[key] = f"{feature.dtype} {list(feature.shape)}"
        if key not in (STATE, ACTION, COMMAND) and not feature.is_camera:
            traits[f"names in {key}"] = feature.names
        # LeRobot joins episodes' videos without decoding them, so that one dataset needs one format.
        for name in ("video.codec", "video.pix_fmt"):
            if feature.info and name in feature.info:
                traits[f"{name} of {key}"] = feature.info[name]
    return traits


def _widest(same: Sequence[Channel]) -> Channel:
    def bound(name: str, pick: Callable[[Iterable[float]], float]) -> float | None:
        values = [getattr(channel, name) for channel in same]
        return None if None in values else pick(values)

    return replace(
        same[0],
        low=bound("low", min),
        high=bound("high", max),
        max_speed=bound("max_speed", max),
        max_acceleration=bound("max_acceleration", max),
        sweep=same[0].sweep if len({channel.sweep for channel in same}) == 1 else None,
    )


def _episode_file(version: str, episode: int, video_key: str = "") -> str:
    """The episode's table, or its video of that key."""
    if version == layout.V21:
        template = layout.V21_VIDEO_PATH if video_key else layout.V21_DATA_PATH
        return layout.fill(template, episode // layout.FILES_PER_CHUNK, episode, video_key)
    return layout.episode_file(layout.VIDEO_PATH if video_key else layout.DATA_PATH, episode, video_key)


def write_v30(root: Path, info: layout.Info, tasks: Sequence[str], entries: Sequence[_Entry]) -> None:
    rows, start = [], 0
    for record, found, histograms in entries:
        row = record | {"dataset_from_index": start, "dataset_to_index": (start := start + record["length"])}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        videos = [f"videos/{key}" for key in info.keys_of("video")]
        place = divmod(record["episode_index"], layout.FILES_PER_CHUNK)
        for prefix in ["data", *videos]:
            row[f"{prefix}/chunk_index"], row[f"{prefix}/file_index"] = place
        for prefix in videos:
            row |= {f"{prefix}/from_timestamp": 0.0, f"{prefix}/to_timestamp": record["length"] / info.fps}
        row |= {layout.HISTOGRAM_PREFIX + key: pixels.tolist() for key, pixels in histograms.items()}
        rows.append(row | {f"stats/{key}/{name}": found[key][name] for key in found for name in found[key]})
    tables.write_rows(root / layout.episode_file(layout.EPISODES_PATH, 0), rows)
    tables.write_tasks(root / layout.TASKS, tasks)
    video_path = layout.VIDEO_PATH if info.keys_of("video") else None
    layout.write_json(root / layout.INFO, msgspec.structs.replace(info, video_path=video_path))


def write_v21(
    root: Path, info: layout.Info, tasks: Sequence[str], entries: Sequence[_Entry], spec: RobotSpec
) -> None:
    lines = ({"episode_index": index, "stats": entry.stats} for index, entry in enumerate(entries))
    tables.write_lines(root / layout.V21_EPISODES, (entry.record for entry in entries))
    tables.write_lines(root / layout.V21_EPISODE_STATS, lines)
    tables.write_lines(
        root / layout.V21_TASKS, ({"task_index": index, "task": task} for index, task in enumerate(tasks))
    )
    layout.write_json(root / "meta/modality.json", modality(spec, info))
    videos = len(info.keys_of("video"))
    content: dict[str, Any] = msgspec.to_builtins(info) | {
        "codebase_version": layout.V21,
        "total_videos": videos * len(entries),
        "total_chunks": math.ceil(len(entries) / info.chunks_size),
        "data_path": layout.V21_DATA_PATH,
        "video_path": layout.V21_VIDEO_PATH if videos else None,
    }
    del content["data_files_size_in_mb"], content["video_files_size_in_mb"]
    layout.write_json(root / layout.INFO, content)


def modality(spec: RobotSpec, info: Info) -> dict[str, Any]:
    """`meta/modality.json`, which tells GR00T what the parts of the state and the action are."""
    return {
        "state": _slices(spec.state),
        "action": _slices(spec.action),
        "video": {name: {"original_key": key} for name, key in camera_keys(info).items()},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def _slices(channels: Sequence[Channel]) -> dict[str, dict[str, int]]:
    """A slice for each declared group, each gripper, and each run of joints between them."""
    runs = [(label, list(run)) for label, run in groupby(channels, _label)]
    is_single_arm = sum(not label for label, _ in runs) == 1
    slices: dict[str, dict[str, int]] = {}
    start = 0
    for label, run in runs:
        arm = "single_arm" if is_single_arm else _arm_name(run)
        name = (label or arm).replace(".", "_")  # GR00T splits its keys at the dot.
        name = f"{name}_{start}" if name in slices else name
        slices[name] = {"start": start, "end": (start := start + len(run))}
    return slices


def _arm_name(joints: Sequence[Channel]) -> str:
    """`left_arm` for joints that are all named like `left_elbow`."""
    sides = {re.split("[._]", joint.name)[0] for joint in joints}
    return f"{sides.pop()}_arm" if len(sides) == 1 else "arm"


def _label(channel: Channel) -> str:
    """A foreign dataset has no units, so there a gripper is known by its name."""
    return channel.group or (channel.name if channel.is_gripper or "gripper" in channel.name.lower() else "")
