"""The runs in the folders that a report was asked for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from policyloop.robot.control.latency import Latency
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation import trial
from policyloop.robot.evaluation.comparison import Comparison
from policyloop.robot.evaluation.folder import RESULTS, StoredRun
from policyloop.robot.evaluation.sweep import SWEEP, read_sweep
from policyloop.robot.files import read_versioned_json

_DEPTH = 2
"""How far below a named folder runs are looked for: far enough for runs/demo/monitor."""


class SweepCells(Struct):
    name: str
    keys: list[str]
    cells: list[tuple[int, dict[str, str]]]
    """The number of each cell's run, and its values."""


class _TrialCard(Struct):
    comparison: Comparison | None = None


@dataclass
class Sources:
    runs: list[StoredRun] = field(default_factory=list)
    sweeps: list[SweepCells] = field(default_factory=list)
    verdicts: dict[tuple[int, int], Comparison] = field(default_factory=dict)
    """Of finished trials, by the numbers of their two runs."""
    left_out: list[str] = field(default_factory=list)
    found: int = 0
    """How often a run was found. One that is named twice is listed once."""

    @property
    def names(self) -> list[str]:
        """Each run's path, less what they all have in common. A sweep's cell goes by its values."""
        common = Path(os.path.commonpath([run.root.parent for run in self.runs]))
        paths = [run.root.relative_to(common) for run in self.runs]
        names = [readable(path.as_posix()) for path in paths]
        for number, values in (cell for sweep in self.sweeps for cell in sweep.cells):
            within = "".join(f"{readable(part)}/" for part in paths[number].parent.parts)
            names[number] = within + " ".join(f"{key}={value}" for key, value in values.items())
        return [name or readable(path) for name, path in zip(names, paths, strict=True)]

    def add(self, folder: Path, depth: int = 0) -> None:
        adders = {RESULTS: self._number, SWEEP: self._add_sweep, trial.TRIAL: self._add_trial}
        if add := next((add for name, add in adders.items() if (folder / name).is_file()), None):
            with self._leaving_out_if_unreadable():
                add(folder)
        elif depth < _DEPTH and folder.is_dir():
            for child in sorted(folder.glob("*/")):
                self.add(child, depth + 1)

    @contextmanager
    def _leaving_out_if_unreadable(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.found += 1
            self.left_out.append(f"A run is left out, since it cannot be read. {readable(str(error))}")

    def _number(self, folder: Path) -> int:
        roots, root = [run.root for run in self.runs], folder.resolve()
        self.found += 1
        if root in roots:
            return roots.index(root)
        Latency.parse((run := StoredRun(root)).config.get("latency_ms", 0))  # The findings need both.
        self.runs.append(run)
        return len(roots)

    def _add_sweep(self, folder: Path) -> None:
        sweep, name = read_sweep(folder), readable(folder.name)
        begun = [cell for cell in sweep.cells if (folder / cell.folder / RESULTS).is_file()]
        cells = []
        for cell in begun:
            with self._leaving_out_if_unreadable():
                cells.append((self._number(folder / cell.folder), cell.values))
        self.sweeps.append(SweepCells(name, sweep.keys, cells))
        if missing := len(sweep.cells) - len(begun):
            self.left_out.append(f"{missing} of the {len(sweep.cells)} cells of {name} have not begun.")

    def _add_trial(self, folder: Path) -> None:
        verdict = read_versioned_json(folder / trial.TRIAL, _TrialCard, trial.FORMAT).comparison
        if verdict is None:
            self.left_out.append(
                f"The blinded trial {readable(folder.name)} is not over, and a report would unblind it. "
                "To look anyway, name its folders a and b."
            )
        else:
            self.verdicts[self._number(folder / "a"), self._number(folder / "b")] = verdict


def find_sources(folders: Sequence[Path]) -> Sources:
    """Each of `folders` is a run, a sweep, a trial, or a folder that holds some of those."""
    sources = Sources()
    for folder in folders:
        found, notes = sources.found, len(sources.left_out)
        sources.add(folder)
        if sources.found == found:
            cause = f"Nothing in it has a {RESULTS}." if folder.is_dir() else "It is not a folder."
            cause = " ".join(sources.left_out[notes:]) or cause
            raise ConfigError(f"There is no run to report at {folder}. {cause}")
    if not sources.runs:
        raise ConfigError(f"There is no run to report. {' '.join(sources.left_out)}")
    return sources


def readable(path: Path | str) -> str:
    """A file's name need not be valid text."""
    return os.fsencode(path).decode(errors="replace")
