"""A dataset's lists of episodes and tasks, which v3.0 keeps in Parquet and v2.1 in lines of JSON."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from policyloop.robot.data import layout, tables
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_text, write_atomically

Record = dict[str, Any]


def read_records(root: Path, info: layout.Info, *, pixels: bool = False) -> list[tuple[Path, Record]]:
    """Each counted episode's row and the file that it is from. `pixels` includes stored histograms."""
    found = _v21_records(root, info) if info.is_v21 else _v30_records(root, pixels)
    records = list(islice(found, info.total_episodes))
    if len(records) < info.total_episodes:
        raise ConfigError(
            f"The dataset in {root} is incomplete: {layout.INFO} counts {info.total_episodes} episodes, "
            f"and {layout.V21_EPISODES if info.is_v21 else 'meta/episodes'} holds {len(records)}."
        )
    return records


def read_tasks(root: Path, info: layout.Info) -> dict[int, str]:
    """Each task's text, by `task_index`."""
    if not info.is_v21:
        return tables.read_tasks(layout.inside(root, layout.TASKS))
    with tables.reading(path := layout.inside(root, layout.V21_TASKS)):
        return {int(line["task_index"]): str(line["task"]) for line in read_lines(path)}


def read_lines(path: Path) -> list[Record]:
    with tables.reading(path):
        lines = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
        return msgspec.convert(lines, list[Record])


def write_lines(path: Path, lines: Iterable[Record]) -> None:
    # ASCII, since readers of v2.1 open these files in the locale's encoding.
    write_atomically(path, "".join(json.dumps(line, default=str) + "\n" for line in lines).encode())


def _v30_records(root: Path, pixels: bool) -> Iterator[tuple[Path, Record]]:
    skip = ("stats/",) if pixels else ("stats/", layout.HISTOGRAM_PREFIX)
    # Sorting by length first keeps chunk-1000 after chunk-999.
    for path in sorted(root.glob("meta/episodes/*/*.parquet"), key=lambda p: (len(str(p.parent)), p)):
        for row in tables.read_rows(layout.inside(root, path), skip=skip):
            yield path, row


def _v21_records(root: Path, info: layout.Info) -> Iterator[tuple[Path, Record]]:
    with tables.reading(path := layout.inside(root, layout.V21_EPISODES)):
        lines = sorted(read_lines(path), key=lambda line: int(line["episode_index"]))
    videos = [f"videos/{key}" for key in info.keys_of("video")]
    for index, line in enumerate(lines):
        for prefix in ["data", *videos]:
            line |= {f"{prefix}/chunk_index": index // info.chunks_size, f"{prefix}/file_index": index}
        yield path, line | {f"{prefix}/from_timestamp": 0.0 for prefix in videos}
