"""Copy chosen episodes into a new dataset. Filtering, merging and exporting are all this."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from policyloop.robot.data import contents, formats, growing, layout, stats, tables
from policyloop.robot.data.census import Census, histogram_of, numeric
from policyloop.robot.data.contents import Record
from policyloop.robot.data.cutting import cut
from policyloop.robot.data.draft import drafting
from policyloop.robot.data.fit import common_spec
from policyloop.robot.data.foreign import camera_keys
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, RobotSpec

_PLACE_KEYS = ("data/", "videos/", "meta/", "dataset_from_index", "dataset_to_index", layout.HISTOGRAM_PREFIX)
"""What an episode's row says of the files that it lay in, and a copy must say anew."""


def copy_episodes(
    chosen: Mapping[Dataset, Sequence[int]],
    out: Path,
    version: str = layout.LEROBOT_VERSION,
    on_episode: Callable[[], None] = lambda: None,
) -> None:
    """Write the `chosen` episodes of each dataset to the new folder `out`, in order and numbered from 0."""
    spec = common_spec(list(chosen))
    if not any(chosen.values()):
        raise ConfigError("There is no episode to write, and LeRobot cannot open an empty dataset.")
    with drafting(out, [dataset.root for dataset in chosen]) as root:
        copy = _Copy(root, version)
        for dataset, indices in chosen.items():
            tasks = contents.read_tasks(dataset.root, dataset.info)
            records = contents.read_records(dataset.root, dataset.info, pixels=True)
            for index in indices:
                copy.add(dataset, index, records[index][1], tasks)
                on_episode()
        if any(dataset.is_ours for dataset in chosen):
            layout.write_sidecar(root, spec)
        copy.finish(next(iter(chosen)).info, spec)


class _Copy:
    def __init__(self, root: Path, version: str) -> None:
        self._root, self._version = root, version
        self._census = Census()
        self._tasks: dict[str, int] = {}
        self._entries: list[formats.Entry] = []

    def add(self, source: Dataset, index: int, record: Record, tasks: Mapping[int, str]) -> None:
        number, length = len(self._entries), len(source.columns(index)["episode_index"])
        if not length:
            raise ConfigError(f"Episode {index} of {source.root} is empty. Filter it out: skip=[{index}].")
        with tables.reading(path := source.data_file(index)):
            if index == source.open_episode:
                table = growing.ended(growing.read_parts(path, index, length))
            else:
                table = tables.read_table(path, index)
            table = _with_images(self._renumbered(table, tasks), source)
            columns = numeric(tables.to_columns(table.drop_columns(source.info.keys_of("image"))))
        tables.write_table(self._root / formats.episode_file(self._version, number), table)
        for key in source.info.keys_of("video"):
            path = layout.inside(self._root, formats.episode_file(self._version, number, key))
            cut(source.clip(index, key), path)

        histograms = _histograms(source, index, record)
        self._census.add(columns, histograms)
        found = {key: stats.episode_stats(columns[key]) for key in columns if not key.startswith("trace.")}
        found |= {key: stats.image_stats(pixels, length) for key, pixels in histograms.items()}
        kept = {key: value for key, value in record.items() if not key.startswith(_PLACE_KEYS)}
        self._entries.append(formats.Entry(kept | {"episode_index": number}, found, histograms))

    def finish(self, like: layout.Info, spec: RobotSpec) -> None:
        info = layout.Info(
            robot_type=like.robot_type,
            fps=int(like.fps) if like.fps == int(like.fps) else like.fps,
            total_episodes=len(self._entries),
            total_frames=self._census.frames,
            total_tasks=len(self._tasks),
            splits={"train": f"0:{len(self._entries)}"},
            features=like.features,
        )
        layout.write_json(self._root / layout.STATS, self._census.stats())
        if self._version == layout.V21:
            formats.write_v21(self._root, info, list(self._tasks), self._entries, spec)
        else:
            formats.write_v30(self._root, info, list(self._tasks), self._entries)

    def _renumbered(self, table: pa.Table, tasks: Mapping[int, str]) -> pa.Table:
        old = table["task_index"].to_pylist()
        if unlisted := set(old) - set(tasks):
            raise ValueError(f"it names task {unlisted.pop()}, which the dataset does not list")
        numbers = {
            "episode_index": np.full(len(table), len(self._entries)),
            "index": self._census.frames + np.arange(len(table)),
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
