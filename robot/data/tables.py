"""A dataset's tables, to and from NumPy and plain Python: its frames, its episodes and its tasks.

All are Parquet, except that v2.1 lists episodes and tasks in lines of JSON. An open episode is one that the
dataset counts while it is still being recorded. Its table continues in parts, so that a save costs the same
however long the episode is, and is rewritten as one file when the episode is closed.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av import FFmpegError
from msgspec import DecodeError

from policyloop.robot.data import layout
from policyloop.robot.data.columns import DONE, TERMINATED, TRUNCATED
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_text, write_atomically
from policyloop.robot.spec import Array

# LeRobot takes a task's text from the pandas index. Without this it silently gets the task's number.
_TASKS_AS_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}

Record = dict[str, Any]


def write_tasks(path: Path, tasks: Sequence[str]) -> None:
    columns = {"task_index": pa.array(range(len(tasks)), pa.int64()), "task": pa.array(tasks, pa.string())}
    write_table(path, pa.table(columns, metadata={"pandas": json.dumps(_TASKS_AS_PANDAS)}))


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a table whose types follow from its values. A cell that a row lacks is null."""
    keys = dict.fromkeys(key for row in rows for key in row)
    write_table(path, pa.table({key: [row.get(key) for row in rows] for key in keys}))


def read_rows(path: Path, *, skip: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """All rows of a small table, without the columns that start with one of `skip`."""
    with reading(path), pq.ParquetFile(path) as file:
        keys = [key for key in file.schema_arrow.names if not key.startswith(skip)]
        return list(file.read(keys, use_threads=False).to_pylist())


def count_rows(path: Path) -> int:
    with reading(path), pq.ParquetFile(path) as file:
        return int(file.metadata.num_rows)


def read_columns(path: Path, episode: int, *, skip: Sequence[str] = ()) -> dict[str, Array]:
    with reading(path):
        return to_columns(read_table(path, episode, skip=skip))


def to_columns(table: pa.Table) -> dict[str, Array]:
    return {key: _to_numpy(table[key].combine_chunks()) for key in table.column_names}


def read_table(path: Path, episode: int, *, skip: Sequence[str] = ()) -> pa.Table:
    """One episode's rows, from a file that may hold many episodes."""
    with reading(path), pq.ParquetFile(path) as file:
        keys = [key for key in file.schema_arrow.names if key not in skip]
        table = file.read_row_groups(_row_groups(file, episode), keys, use_threads=False)
        is_wanted = _to_numpy(table["episode_index"].combine_chunks()).ravel() == episode
        return table if is_wanted.all() else table.filter(is_wanted)


def read_cells(path: Path, episode: int, key: str) -> Iterator[Any]:
    """One episode's values of a column too large to load at once."""
    with reading(path), pq.ParquetFile(path) as file:
        for batch in file.iter_batches(32, _row_groups(file, episode), ["episode_index", key]):
            yield from batch.filter(batch["episode_index"].to_numpy() == episode)[key].to_pylist()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever goes wrong while reading `path` as bad input."""
    try:
        yield
    except FileNotFoundError as error:
        raise ConfigError(f"The dataset is incomplete: {path} is missing.") from error
    except KeyError as error:
        raise ConfigError(f"{path} is damaged: it lacks {error}.") from error
    except (OSError, ValueError, TypeError, IndexError, DecodeError, pa.ArrowException, FFmpegError) as error:
        raise ConfigError(f"{path} is damaged or unreadable: {str(error).rstrip('.')}.") from error


def _row_groups(file: pq.ParquetFile, episode: int) -> list[int]:
    """The row groups that may hold frames of `episode`."""
    metadata = file.metadata
    leaves = {file.schema.column(i).path: i for i in range(metadata.num_columns)}
    groups = range(metadata.num_row_groups)
    ranges = [metadata.row_group(group).column(leaves["episode_index"]).statistics for group in groups]
    return [i for i, r in enumerate(ranges) if r is None or not r.has_min_max or r.min <= episode <= r.max]


def write_table(path: Path, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, use_dictionary=False, write_statistics=False)
    write_atomically(path, buffer.getvalue().to_pybytes())


def _to_numpy(column: pa.Array) -> Array:
    if isinstance(column, pa.ExtensionArray):
        return _to_numpy(column.storage)
    if not isinstance(column, pa.FixedSizeListArray | pa.ListArray | pa.LargeListArray):
        return np.array(column.to_numpy(zero_copy_only=False))
    if pa.types.is_struct(column.type.value_type):  # Such as LeRobot's language columns.
        return np.fromiter(column.to_pylist(), object, len(column))
    cells = _to_numpy(column.flatten())
    widths = set(column.value_lengths().to_pylist())
    if len(widths) == 1 and None not in widths:
        return cells.reshape(len(column), widths.pop(), *cells.shape[1:])
    return np.fromiter(column.to_pylist(), object, len(column))


def read_records(root: Path, info: layout.Info, *, pixels: bool = False) -> list[tuple[Path, Record]]:
    """Each counted episode's row and the file that it is from. `pixels` includes stored histograms."""
    skip = ("stats/",) if pixels else ("stats/", layout.HISTOGRAM_PREFIX)
    found = _v21_records(root, info) if info.is_v21 else _v30_records(root, skip)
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
        with reading(path := layout.inside(root, layout.TASKS)):
            return {int(row.pop("task_index")): str(_task_text(row)) for row in read_rows(path)}
    with reading(path := layout.inside(root, layout.V21_TASKS)):
        return {int(line["task_index"]): str(line["task"]) for line in read_lines(path)}


def _task_text(row: Record) -> object:
    """LeRobot takes it from pandas' index, whatever that is called. Older releases leave it unnamed."""
    return row["task"] if "task" in row or len(row) != 1 else next(iter(row.values()))


def read_first_tasks(path: Path, key: str) -> dict[int, int]:
    """The number of the task that each episode in a table begins with."""
    with reading(path), pq.ParquetFile(path) as file:
        columns = to_columns(file.read(["episode_index", key], use_threads=False))
        episodes, starts = np.unique(columns["episode_index"], return_index=True)
        return dict(zip(episodes.tolist(), columns[key].ravel()[starts].tolist(), strict=True))


def read_episode_stats(root: Path, info: layout.Info) -> dict[int, Record]:
    """The stored statistics of each episode that has some, by feature."""
    if info.is_v21:
        path = layout.inside(root, layout.V21_EPISODE_STATS)
        with reading(path):
            lines = read_lines(path) if path.exists() else []
            return {int(line["episode_index"]): dict(line["stats"]) for line in lines}
    found: dict[int, Record] = {}
    for path, row in islice(_v30_records(root, (layout.HISTOGRAM_PREFIX,)), info.total_episodes):
        with reading(path):
            stats = found[row["episode_index"]] = {}
        for column, value in row.items():
            if column.startswith("stats/") and value is not None:
                key, _, name = column.removeprefix("stats/").rpartition("/")
                stats.setdefault(key, {})[name] = value
    return found


def read_lines(path: Path) -> list[Record]:
    with reading(path):
        lines = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
        return msgspec.convert(lines, list[Record])


def write_lines(path: Path, lines: Iterable[Record]) -> None:
    # ASCII, since readers of v2.1 open these files in the locale's encoding.
    write_atomically(path, "".join(json.dumps(line, default=str) + "\n" for line in lines).encode())


def _v30_records(root: Path, skip: tuple[str, ...]) -> Iterator[tuple[Path, Record]]:
    # Sorting by length first keeps chunk-1000 after chunk-999.
    for path in sorted(root.glob("meta/episodes/*/*.parquet"), key=lambda p: (len(str(p.parent)), p)):
        for row in read_rows(layout.inside(root, path), skip=skip):
            yield path, row


def _v21_records(root: Path, info: layout.Info) -> Iterator[tuple[Path, Record]]:
    with reading(path := layout.inside(root, layout.V21_EPISODES)):
        lines = sorted(read_lines(path), key=lambda line: int(line["episode_index"]))
    videos = [f"videos/{key}" for key in info.keys_of("video")]
    for index, line in enumerate(lines):
        for prefix in ["data", *videos]:
            line |= {f"{prefix}/chunk_index": index // info.chunks_size, f"{prefix}/file_index": index}
        yield path, line | {f"{prefix}/from_timestamp": 0.0 for prefix in videos}


def part_of(table: Path, number: int) -> Path:
    """Part 0 is the episode's own file. The others sort after it, which is how LeRobot joins them."""
    return table.with_stem(f"{table.stem}_{number:07d}") if number else table


def remove_parts(table: Path) -> None:
    """Delete all but the episode's own file, drafts included. The last goes first, to leave no gap."""
    for path in sorted(table.parent.glob(f"{table.stem}_*"), reverse=True):
        path.unlink()


def read_parts(table: Path, episode: int, length: int) -> pa.Table:
    """The first `length` rows. A save that was cut short may have written more."""
    parts, rows, numbers = [], 0, count()
    while rows < length:
        parts.append(read_table(part_of(table, next(numbers)), episode))
        rows += len(parts[-1])
    with reading(table):
        return pa.concat_tables(parts).slice(0, length).combine_chunks()


def ended(table: pa.Table) -> pa.Table:
    """An open episode's rows, with the last one marked as its end."""
    is_last = np.arange(len(table)) == len(table) - 1
    if TRUNCATED in table.column_names:
        is_cut_off = table[TRUNCATED].to_numpy() | (is_last & ~table[TERMINATED].to_numpy())
        table = table.set_column(table.column_names.index(TRUNCATED), TRUNCATED, pa.array(is_cut_off))
    return table.set_column(table.column_names.index(DONE), DONE, pa.array(is_last))
