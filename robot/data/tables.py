"""A dataset's Parquet files, to and from NumPy and plain Python."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av import FFmpegError
from msgspec import DecodeError

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_atomically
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


def write_frames(path: Path, rows: Array) -> None:
    """Write a NumPy record array, a column for each field."""
    write_table(path, pa.table({key: _to_arrow(rows[key]) for key in rows.dtype.names or ()}))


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


def read_tasks(path: Path) -> dict[int, str]:
    """Each task's text by its number. Older releases of LeRobot leave the column of texts unnamed."""
    with reading(path):
        return {
            int(row["task_index"]): str(row["task"] if "task" in row else row["__index_level_0__"])
            for row in read_rows(path)
        }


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
        is_wanted = table["episode_index"].to_numpy() == episode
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


def _to_arrow(values: Array) -> pa.Array:
    """LeRobot stores a vector of one number as a plain scalar."""
    flat = pa.array(values.flatten())
    return flat if len(flat) == len(values) else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _to_numpy(column: pa.Array) -> Array:
    if isinstance(column, pa.ExtensionArray):
        return _to_numpy(column.storage)
    if not isinstance(column, pa.FixedSizeListArray | pa.ListArray | pa.LargeListArray):
        return np.array(column.to_numpy(zero_copy_only=False))
    cells = _to_numpy(column.flatten())
    widths = set(column.value_lengths().to_pylist())
    if len(widths) == 1 and None not in widths:
        return cells.reshape(len(column), widths.pop(), *cells.shape[1:])
    return np.fromiter(column.to_pylist(), object, len(column))
