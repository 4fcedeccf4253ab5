"""A sweep: the same seeds under every combination of some keys' values.

Its folder has `sweep.json` and `sweep.csv`, beside an ordinary run's folder for each cell.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from policyloop.robot.config.compose import settings
from policyloop.robot.config.grid import Variant, blaming
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.evaluation.folder import earlier_results, lock
from policyloop.robot.evaluation.results import Results, Summary
from policyloop.robot.evaluation.resuming import announce, pin_cell
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.evaluation.runs import ConfiguredRun, Frontend, Run, RunKeys, Watcher, choose_out
from policyloop.robot.evaluation.spreadsheet import as_csv
from policyloop.robot.evaluation.trial import wants_trial
from policyloop.robot.evaluation.workers.executors import Parallel, Serial, open_executor
from policyloop.robot.files import DRAFT_SUFFIX, read_versioned_json, write_atomically, write_json

log = logging.getLogger(__name__)
FORMAT = 1
SWEEP = "sweep.json"
SWEEP_CSV = "sweep.csv"
_SAVE_EVERY_S = 2.0
"""Within a cell the files may lag by this much. A resume reads the cells' own folders."""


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


class SweepRunner:
    """A sweep whose cells are all checked, in a folder that is locked. A cell's key is its folder."""

    def __init__(
        self, root: Path, sweep: Sweep, previews: dict[Run, Preview], executor: Serial | Parallel
    ) -> None:
        self.root, self.sweep, self._executor, self._saved_s = root, sweep, executor, time.monotonic()
        self.cells = {cell.folder: cell for cell in sweep.cells}
        self.previews = {run.out.name: shown for run, shown in previews.items()}
        self.wanted = {run.out.name: run.keys.episodes or 0 for run in previews}
        self.done = dict.fromkeys(self.wanted, 0)
        self.results: dict[str, Results] = {}
        for folder, shown in self.previews.items():
            if (earlier := earlier_results(root / folder, shown.setup)) is not None:
                self._note(folder, earlier)

    def roll_out(self, watch: Watcher) -> None:
        def update(run: Run, results: Results) -> None:
            self._note(folder := run.out.name, results)
            watch(run, results)
            if self.done[folder] == self.wanted[folder] or time.monotonic() - self._saved_s > _SAVE_EVERY_S:
                write_sweep(self.root, self.sweep)
                self._saved_s = time.monotonic()

        write_sweep(self.root, self.sweep)
        try:
            self._executor.roll_out(update)
        finally:
            write_sweep(self.root, self.sweep)
        warnings = (self.previews[folder].latency_warning(each) for folder, each in self.results.items())
        if self.sweep.keys and (warning := next(filter(None, warnings), None)):
            log.info(warning)

    def _note(self, folder: str, results: Results) -> None:
        self.done[folder] = min(len(results.episodes), self.wanted[folder])
        self.cells[folder].summary = results.summary if results.episodes else None
        if results.episodes:
            self.results[folder] = results


@contextmanager
def open_sweep(variants: Sequence[Variant], frontend: Frontend) -> Iterator[SweepRunner]:
    """Nothing is written until every cell has passed its check."""
    root = choose_out(variants[0].config, "sweep")
    cells = [Cell(values=dict(variant.values), folder=variant.folder) for variant in variants]
    sweep, resume = (
        Sweep(keys=list(variants[0].values), cells=cells),
        settings(variants[0].config, RunKeys).resume,
    )
    require_continuable(root, sweep, resume)
    if resume:
        announce(root, [name for variant in variants for name in _keep_checkpoints(variant, variants, root)])
    # Cells that share a policy follow each other, so that only one model is loaded at a time.
    by_policy: dict[str, list[Run]] = {}
    for variant in variants:
        run = _cell_run(variant, root / variant.folder)
        by_policy.setdefault(run.policy_key, []).append(run)
    runs = [run for group in by_policy.values() for run in group]
    with open_executor(runs, frontend) as executor:
        previews = dict(zip(runs, executor.check(), strict=True))
        with lock(root):
            require_continuable(root, sweep, resume)
            yield SweepRunner(root, sweep, previews, executor)


def _keep_checkpoints(variant: Variant, variants: Sequence[Variant], root: Path) -> list[str]:
    """Cells that were told to take different checkpoints are no example for each other."""
    paths = {key: text for key, text in variant.values.items() if key.endswith(".path")}
    alike = (root / other.folder for other in variants if paths.items() <= other.values.items())
    with blaming(variant.values):
        return list(pin_cell(variant.config, root / variant.folder, alike).values())


def _cell_run(variant: Variant, folder: Path) -> Run:
    with blaming(variant.values):
        run = ConfiguredRun(variant.config, folder, values=variant.values)
        if wants_trial(variant.config):
            raise ConfigError("A trial cannot be swept. Leave -m out.")
        if run.keys.episodes is None:
            raise ConfigError("A sweep needs a number of episodes, such as episodes=50.")
        run.require_usable()
    return run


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
        elif name != "ticks_to_alarm":  # It has a number for each disturbance, which no column can hold.
            flat[name] = value
    return {f"summary.{n}" if n in keys else n: "" if v is None else str(v) for n, v in flat.items()}
