"""A sweep's folder: `sweep.json` and `sweep.csv`, beside an ordinary run's folder for each cell."""

from pathlib import Path

import msgspec
from msgspec import Struct

from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.evaluation.results import Summary
from policyloop.robot.evaluation.spreadsheet import as_csv
from policyloop.robot.files import DRAFT_SUFFIX, read_versioned_json, write_atomically, write_json

FORMAT = 1
SWEEP = "sweep.json"
SWEEP_CSV = "sweep.csv"


class Cell(Struct, kw_only=True):
    values: dict[str, str]
    """The text that was typed for each swept key."""
    folder: str
    """The name of its run's folder, within the sweep's."""
    summary: Summary | None = None
    """Of the episodes stored so far, or None before the first."""


class Sweep(Struct, kw_only=True):
    format: int = FORMAT
    keys: list[str]
    cells: list[Cell]
    """Every combination of values. The last key varies fastest."""


def read_sweep(root: Path) -> Sweep:
    """The sweep in the folder `root`. No cell's folder lies outside it."""
    sweep = read_versioned_json(root / SWEEP, Sweep, FORMAT)
    for cell in sweep.cells:
        if cell.folder in ("", "..") or Path(cell.folder).name != cell.folder:
            raise ConfigError(f"{root / SWEEP} is damaged: '{cell.folder}' is not the name of a folder.")
        if cell.values.keys() != set(sweep.keys):
            raise ConfigError(f"{root / SWEEP} is damaged: '{cell.folder}' lacks a value for each key.")
    return sweep


def require_continuable(root: Path, sweep: Sweep, resume: bool) -> None:
    """Refuse a folder that holds something else, or a sweep with a cell that this one would leave out."""
    if not root.is_dir() or all(path.name == SWEEP + DRAFT_SUFFIX for path in root.iterdir()):
        return
    if not (root / SWEEP).is_file():
        raise ConfigError(f"{root} is not empty and holds no sweep. Choose a new or empty folder for out=.")
    if not resume:
        raise ConfigError(
            f"{root} already holds a sweep. Add resume=true to carry it on, or choose another out=."
        )
    earlier, folders = read_sweep(root), {cell.folder for cell in sweep.cells}
    if any(cell.folder not in folders for cell in earlier.cells):
        values = {key: dict.fromkeys(cell.values[key] for cell in earlier.cells) for key in earlier.keys}
        line = " ".join(f"{key}={','.join(texts)}" for key, texts in values.items()) or "no keys"
        raise ConfigError(
            f"The sweep in {root} was over {line}. A resume may add values, and must keep these keys "
            "in this order with these values."
        )


def write_sweep(root: Path, sweep: Sweep) -> None:
    try:
        write_json(root / SWEEP, sweep)
        write_atomically(root / SWEEP_CSV, _as_csv(sweep).encode(errors="replace"))
    except OSError as error:
        raise RecordingFault(f"Cannot write to {root}: {error.strerror}.") from error


def _as_csv(sweep: Sweep) -> str:
    return as_csv(
        [cell.values | {"folder": cell.folder} | _figures(cell, sweep.keys) for cell in sweep.cells]
    )


def _figures(cell: Cell, keys: list[str]) -> dict[str, str]:
    """The summary, flattened. A figure that shares its name with a swept key says where it is from."""
    flat: dict[str, object] = {}
    for name, value in (msgspec.to_builtins(cell.summary) or {}).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{part}": item for part, item in value.items()}
        elif isinstance(value, tuple) and len(value) == 2:
            flat[f"{name}_low"], flat[f"{name}_high"] = value
        else:
            flat[name] = value
    return {f"summary.{n}" if n in keys else n: "" if v is None else str(v) for n, v in flat.items()}
