"""Copy chosen episodes into a new dataset. Filtering, merging and exporting are all this.

The copy is in either of LeRobot's two layouts, and appears whole or not at all.
"""

import json
import logging
import math
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from av import FFmpegError

from policyloop.robot.data import layout, tables
from policyloop.robot.data.layout import Info
from policyloop.robot.data.merging import Alignment, common_spec, declare_later_columns, fill_later_columns
from policyloop.robot.data.modality import modality_of
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.stats import Stats, image_stats, numeric
from policyloop.robot.data.summary import Pixels, Summary
from policyloop.robot.data.tables import Record
from policyloop.robot.data.video import cut
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.files import DRAFT_SUFFIX, make_folder, read_json, write_atomically

_PLACE_KEYS = ("data/", "videos/", "meta/", "dataset_from_index", "dataset_to_index", layout.HISTOGRAM_PREFIX)
"""What an episode's row says of the files that it lay in, and a copy must say anew."""
_WRITTEN_ANEW = re.compile(
    r"meta/(info\.json|stats\.json|policyloop\.json|tasks\.(parquet|jsonl)|episodes(_stats)?\.jsonl"
    r"|episodes/[^/]+/[^/]+\.parquet)"
)
_SUBTASKS = "meta/subtasks.parquet"

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    """What is known of a copied episode, whichever the layout."""

    record: Record
    stats: dict[str, Stats]
    pixels: dict[str, Pixels]


class _Source:
    """A dataset, with what is read once for all of its episodes."""

    def __init__(self, dataset: Dataset, first: Dataset) -> None:
        self.dataset, self.alignment = dataset, Alignment(first, dataset)
        root, info = dataset.root, dataset.info
        self.tasks = tables.read_tasks(root, info)
        self.records = [record for _, record in tables.read_records(root, info, pixels=True)]
        self.episode_stats = tables.read_episode_stats(root, info)
        path = layout.inside(root, layout.STATS)
        self.stats = read_json(path, Record) if path.exists() else {}
        # GR00T's annotations are numbers of tasks, just as task_index is.
        annotations = [key for key in info.keys_of("int64", "int32") if key.startswith("annotation.")]
        is_groot = (root / layout.MODALITY).exists()
        self.annotations = [key for key in annotations if is_groot or key.startswith("annotation.human.")]


def copy_episodes(
    chosen: Mapping[Dataset, Sequence[int]],
    out: Path,
    version: str = layout.LEROBOT_VERSION,
    on_episode: Callable[[], None] = lambda: None,
) -> None:
    """Write the `chosen` episodes of each dataset to the new folder `out`, in order and numbered from 0."""
    chosen = {declare_later_columns(dataset, chosen): indices for dataset, indices in chosen.items()}
    first = next(iter(chosen))
    sources = [_Source(dataset, first) for dataset in chosen]
    if not any(chosen.values()):
        raise ConfigError("There is no episode to write, and LeRobot cannot open an empty dataset.")
    with _drafting(out, [dataset.root for dataset in chosen]) as root:
        is_whole = len(chosen) == 1 and list(chosen[first]) == list(range(len(first)))
        _copy_other_files(list(chosen), root, is_whole)
        copy = _Copy(root, version, sources, is_whole)
        for source in sources:
            for index in chosen[source.dataset]:
                copy.add(source, index)
                on_episode()
        if first.is_ours:
            layout.write_sidecar(root, common_spec(list(chosen)))
        copy.finish(_splits(chosen), is_whole)
        if version == layout.V21 and first.vectors.action and not (root / layout.MODALITY).exists():
            layout.write_json(root / layout.MODALITY, modality_of(first))


class _Copy:
    def __init__(self, root: Path, version: str, sources: Sequence[_Source], is_whole: bool) -> None:
        self._root, self._version, self._sources = root, version, sources
        first = sources[0]
        self._info = first.dataset.info
        self._summary = Summary(self._info, first.episode_stats.get(0, {}) | first.stats)
        self._tasks: dict[str, int] = {}
        if is_whole or first.annotations:  # Keeping their numbers leaves those columns as they are.
            for _, task in sorted(first.tasks.items()):
                self._tasks.setdefault(task, len(self._tasks))
        self._entries: list[_Entry] = []
        self._schema: pa.Schema | None = None
        self._undeclared: dict[str, Record] = {}

    def add(self, source: _Source, index: int) -> None:
        dataset, number = source.dataset, len(self._entries)
        if not (length := len(dataset.columns(index)["episode_index"])):
            raise ConfigError(f"Episode {index} of {dataset.root} is empty. Filter it out: skip=[{index}].")
        tasks = dataset.tasks(index)
        with tables.reading(path := dataset.data_file(index)):
            if index == dataset.open_episode:
                table = tables.ended(tables.read_parts(path, index, length))
            else:
                table = tables.read_table(path, index)
            table = fill_later_columns(table, dataset, index)
            table = source.alignment.apply(_with_images(self._renumbered(table, source, tasks), dataset))
            table = self._conformed(self._declared(table))
            columns = numeric(tables.to_columns(table.drop_columns(self._info.keys_of("image"))))
        tables.write_table(self._root / _episode_file(self._version, number), table)
        for key in self._info.keys_of("video"):
            path = layout.inside(self._root, _episode_file(self._version, number, key))
            cut(dataset.clip(index, source.alignment.sources[key]), path)

        pixels = {key: self._pixels(source, index, key) for key in self._info.keys_of("video", "image")}
        self._summary.add(columns, pixels)
        stored = _aligned(source.episode_stats.get(index, {}), source.alignment)
        found = {
            key: self._summary.episode_stats(key, values)
            for key, values in columns.items()
            if key in stored or not key.startswith("trace.")
        }
        found = _with_unknown(found | {key: each.stats for key, each in pixels.items()}, stored)
        kept = {key: value for key, value in source.records[index].items() if not key.startswith(_PLACE_KEYS)}
        listed = kept.get("tasks")
        if not isinstance(listed, list) or not all(isinstance(task, str) for task in listed) or not listed:
            kept["tasks"] = list(dict.fromkeys(tasks))
        self._entries.append(_Entry(kept | {"episode_index": number}, found, pixels))

    def finish(self, splits: dict[str, str], is_whole: bool) -> None:
        layout.write_json(self._root / layout.STATS, self._totals(is_whole))
        info = _info_as_written(self._sources[0].dataset)
        for source in self._sources[1:]:
            info = _info_as_written(source.dataset) | info
        assert self._schema is not None
        # LeRobot opens only tables that have the very columns that are declared.
        held = {*self._schema.names, *self._info.keys_of("video")}
        info["features"] = {
            key: each for key, each in info["features"].items() if key in held
        } | self._undeclared
        info |= {
            "fps": int(self._info.fps) if self._info.fps == int(self._info.fps) else self._info.fps,
            "total_episodes": len(self._entries),
            "total_frames": self._summary.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": layout.FILES_PER_CHUNK,
            "splits": splits,
        }
        write = write_v21 if self._version == layout.V21 else write_v30
        write(self._root, info, list(self._tasks), self._entries)

    def _totals(self, is_whole: bool) -> dict[str, Any]:
        found = measured = self._summary.stats()
        for source in self._sources:
            stored = _aligned(source.stats, source.alignment)
            if is_whole:
                for key in self._info.keys_of("video", "image"):
                    found[key] = self._summary.keep_if_right(key, stored.get(key), Pixels(found[key])).stats
            found = _with_unknown(found, stored)
        if not is_whole and (copied := [key for key in found if found[key] != measured.get(key)]):
            log.warning(
                f"Some statistics of {', '.join(copied)} cannot be computed here. They are copied as they "
                "are, and still describe their source."
            )
        return found

    def _pixels(self, source: _Source, index: int, key: str) -> Pixels:
        own_key, length = source.alignment.sources[key], source.dataset.episodes[index].length
        histogram = source.records[index].get(layout.HISTOGRAM_PREFIX + own_key)
        if histogram and not self._info.features[key].is_depth:  # It spares decoding the video.
            return Pixels(image_stats(np.array(histogram), length), np.array(histogram))
        measured = self._summary.measure(key, source.dataset.pixels(index, own_key), length)
        return self._summary.keep_if_right(key, source.episode_stats.get(index, {}).get(own_key), measured)

    def _renumbered(self, table: pa.Table, source: _Source, tasks: Sequence[str]) -> pa.Table:
        def number(task: str) -> int:
            return self._tasks.setdefault(task, len(self._tasks))

        numbers: dict[str, Any] = {
            "episode_index": np.full(len(table), len(self._entries)),
            "index": self._summary.frames + np.arange(len(table)),
            "task_index": list(map(number, tasks)),
        }
        if "frame_index" not in table.column_names:  # GR00T does without it, and LeRobot does not.
            numbers["frame_index"] = np.arange(len(table))
        for key in source.annotations:
            old = tables.to_columns(table.select([key]))[key].ravel().tolist()
            numbers[key] = [number(source.tasks[each]) if each in source.tasks else each for each in old]
        for key, values in numbers.items():
            declared = self._info.features.get(key)
            column = pa.array(values, declared.dtype if declared else "int64")
            if key in table.column_names:
                table = table.set_column(table.column_names.index(key), key, column)
            else:
                table = table.append_column(key, column)
        return table

    def _declared(self, table: pa.Table) -> pa.Table:
        """Work out a feature for each column that the source does not declare."""
        keys = [key for key in table.column_names if key not in self._info.features]
        for key, values in tables.to_columns(table.select(keys)).items():
            is_text = table[key].type in (pa.string(), pa.large_string())
            if not is_text and values.dtype.kind not in "biuf":
                raise ValueError(
                    f"{layout.INFO} does not declare {key}, which is not text or numbers of one shape"
                )
            dtype, shape = "string" if is_text else values.dtype.name, list(values.shape[1:]) or [1]
            feature = {"dtype": dtype, "shape": shape, "names": None}
            if self._undeclared.setdefault(key, feature)["shape"] != shape:
                raise ValueError(f"{key} has another shape than in the first episode")
            if values.shape[1:] == (1,):  # LeRobot stores a vector of one number as a scalar.
                table = table.set_column(table.column_names.index(key), key, pa.array(values.ravel()))
        return table

    def _conformed(self, table: pa.Table) -> pa.Table:
        """Every table gets the order and the types of the first, since LeRobot reads them as one."""
        if self._schema is None:
            # The source's schema metadata stays behind: v2.1's readers fail on what v3.0's writer puts there.
            marks = {key: {"_type": "Image"} for key in self._info.keys_of("image")}
            metadata = {"huggingface": json.dumps({"info": {"features": marks}})} if marks else {}
            self._schema = table.schema.with_metadata(metadata)
        if odd := set(table.column_names) ^ set(self._schema.names):
            raise ValueError(
                f"its columns differ from those of the first episode in {', '.join(sorted(odd))}"
            )
        columns = [table[field.name].cast(field.type) for field in self._schema]
        return pa.Table.from_arrays(columns, schema=self._schema)


def _aligned(stats: Record, alignment: Alignment) -> Record:
    """Stored statistics under the copy's keys. Those of a vector that is reordered no longer apply."""
    renamed = {alignment.key(key): found for key, found in stats.items()}
    return {key: found for key, found in renamed.items() if not alignment.is_reordered(key)}


def _with_unknown(computed: Record, stored: Record) -> Record:
    """Add whatever is stored that was not computed anew."""
    found = computed | {key: value for key, value in stored.items() if key not in computed}
    for key in computed.keys() & stored.keys():
        if isinstance(computed[key], dict) and isinstance(stored[key], dict):
            found[key] = stored[key] | computed[key]
    return found


def _info_as_written(dataset: Dataset) -> Record:
    """`meta/info.json` with our reading of the keys that we know, and all the others as they are."""
    written = {
        key.lower() if key.lower() in Info.__struct_fields__ else key: value
        for key, value in read_json(layout.inside(dataset.root, layout.INFO), Record).items()
    }
    known: Record = msgspec.to_builtins(dataset.info)
    for key, feature in written["features"].items():
        others = {
            name: value for name, value in feature.items() if name.lower() not in known["features"][key]
        }
        if "names" not in map(str.lower, feature):
            del known["features"][key]["names"]  # LeRobot merges only features that are written alike.
        known["features"][key] |= others
    return written | known


def _splits(chosen: Mapping[Dataset, Sequence[int]]) -> dict[str, str]:
    """A split is a range of episodes, so those of one source survive if its order does."""
    (dataset, indices), *others = chosen.items()
    everything = {"train": f"0:{sum(map(len, chosen.values()))}"}
    ranges = {name: re.fullmatch(r"(\d+):(\d+)", text) for name, text in dataset.info.splits.items()}
    if others or list(indices) != sorted(indices) or not all(ranges.values()):
        if any(len(each.info.splits) > 1 for each in chosen):
            log.warning("The splits cannot be kept as ranges of episodes, so all of the copy is 'train'.")
        return everything
    if list(ranges) == ["train"]:
        return everything
    ends = {
        name: np.searchsorted(indices, list(map(int, match.groups())))
        for name, match in ranges.items()
        if match
    }
    return {name: f"{start}:{end}" for name, (start, end) in ends.items() if start < end} or everything


def _other_files(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    for path in [*sorted((dataset.root / "meta").rglob("*")), *layout.documents(dataset.root)]:
        name = path.relative_to(dataset.root).as_posix()
        if not _WRITTEN_ANEW.fullmatch(name) and not name.endswith(DRAFT_SUFFIX):
            with tables.reading(path):
                if layout.inside(dataset.root, name).is_file():
                    yield name, path.read_bytes()


def _copy_other_files(datasets: Sequence[Dataset], root: Path, is_whole: bool) -> None:
    """Whatever else lies under meta/, with the card and the licence. Where sources differ, all are kept."""
    unread = []
    for number, dataset in enumerate(datasets, 1):
        for name, content in _other_files(dataset):
            if (root / name).exists():
                if (root / name).read_bytes() == content:
                    continue
                if name == _SUBTASKS:
                    raise ConfigError(
                        f"Cannot merge {dataset.root}: its {name} numbers the subtasks otherwise."
                    )
                name = f"meta/source_{number}/{name.removeprefix('meta/')}"
                while (root / name).exists():  # From an earlier merge.
                    name = name.replace("meta/", f"meta/source_{number}/", 1)
                log.warning(
                    f"A file of {dataset.root} differs from an earlier source's. It is kept as {name}."
                )
            elif name.startswith("meta/") and b"episode_index" in content:
                unread.append(name)
            write_atomically(root / name, content)
    if unread and not is_whole:
        log.warning(f"Copied unchanged, with the episode numbers of the source: {', '.join(unread)}.")


def _with_images(table: pa.Table, source: Dataset) -> pa.Table:
    """Images that the table only names are taken into it."""
    for key in source.info.keys_of("image"):
        cells = [{"bytes": source.image_bytes(cell), "path": None} for cell in table[key].to_pylist()]
        column = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
        table = table.set_column(table.column_names.index(key), key, column)
    return table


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


def _episode_file(version: str, episode: int, video_key: str = "") -> str:
    """The episode's table, or its video of that key."""
    if version == layout.V21:
        template = layout.V21_VIDEO_PATH if video_key else layout.V21_DATA_PATH
        return layout.fill(template, episode // layout.FILES_PER_CHUNK, episode, video_key)
    return layout.episode_file(layout.VIDEO_PATH if video_key else layout.DATA_PATH, episode, video_key)


def _video_keys(info: Record) -> list[str]:
    return [key for key, feature in info["features"].items() if feature["dtype"] == "video"]


def write_v30(root: Path, info: Record, tasks: Sequence[str], entries: Sequence[_Entry]) -> None:
    rows, start = [], 0
    videos = [f"videos/{key}" for key in _video_keys(info)]
    for record, found, pixels in entries:
        row = record | {"dataset_from_index": start, "dataset_to_index": (start := start + record["length"])}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        place = divmod(record["episode_index"], layout.FILES_PER_CHUNK)
        for prefix in ["data", *videos]:
            row[f"{prefix}/chunk_index"], row[f"{prefix}/file_index"] = place
        for prefix in videos:
            row |= {f"{prefix}/from_timestamp": 0.0, f"{prefix}/to_timestamp": record["length"] / info["fps"]}
        for key, each in pixels.items():
            if each.histogram is not None:
                row[layout.HISTOGRAM_PREFIX + key] = each.histogram.tolist()
        rows.append(row | {f"stats/{key}/{name}": found[key][name] for key in found for name in found[key]})
    tables.write_rows(root / layout.episode_file(layout.EPISODES_PATH, 0), rows)
    tables.write_tasks(root / layout.TASKS, tasks)
    content = {key: value for key, value in info.items() if key not in ("total_videos", "total_chunks")} | {
        "codebase_version": layout.LEROBOT_VERSION,
        "data_path": layout.DATA_PATH,
        "video_path": layout.VIDEO_PATH if videos else None,
    }
    layout.write_json(root / layout.INFO, content)


def write_v21(root: Path, info: Record, tasks: Sequence[str], entries: Sequence[_Entry]) -> None:
    lines = ({"episode_index": index, "stats": entry.stats} for index, entry in enumerate(entries))
    tables.write_lines(root / layout.V21_EPISODES, (entry.record for entry in entries))
    tables.write_lines(root / layout.V21_EPISODE_STATS, lines)
    tables.write_lines(
        root / layout.V21_TASKS, ({"task_index": index, "task": task} for index, task in enumerate(tasks))
    )
    videos = len(_video_keys(info))
    content = info | {
        "codebase_version": layout.V21,
        "total_videos": videos * len(entries),
        "total_chunks": math.ceil(len(entries) / layout.FILES_PER_CHUNK),
        "data_path": layout.V21_DATA_PATH,
        "video_path": layout.V21_VIDEO_PATH if videos else None,
    }
    del content["data_files_size_in_mb"], content["video_files_size_in_mb"]
    layout.write_json(root / layout.INFO, content)
