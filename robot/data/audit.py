"""Find damage in a dataset, by reading every row, decoding every frame and checking the statistics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.robot.data import layout, tables, video
from policyloop.robot.data.columns import DONE, REWARD
from policyloop.robot.data.features import frame_size
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.stats import QUANTILES, Stats, numeric
from policyloop.robot.data.summary import MOMENTS, Summary
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json
from policyloop.robot.spec import Array

TOLERANCE_S = 1e-4
"""How far from its timestamp LeRobot looks for a frame."""

RANK_TOLERANCE = 0.06
"""A recording that was never closed has quantiles from a sample. This is five of its standard errors."""
_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
"""Nothing normalises these, and LeRobot's editing tools leave their statistics out of date."""


@dataclass
class Findings:
    damage: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Worth knowing, but normal for the program that wrote the dataset."""


def audit(dataset: Dataset, on_episode: Callable[[], None] = lambda: None) -> Findings:
    return _Audit(dataset).run(on_episode)


class _Audit:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._found = dataset, Findings()
        self._is_groot = not dataset.is_ours and (dataset.root / layout.MODALITY).exists()
        self._tasks: dict[int, str] | None = None
        self._episode_stats: dict[int, tables.Record] = {}
        self._stored: tables.Record | None = None
        self._needs_episode_stats = False
        self._inputs = {*dataset.vectors.state, *dataset.vectors.action}
        """What a model is given, and so must be finite and have statistics."""
        self._inputs |= {key for key in dataset.info.features if key.startswith(("observation", "action"))}
        self._read_metadata()
        self._shapes = self._episode_stats.get(0, {}) | (self._stored or {})
        self._stats = Summary(dataset.info, self._shapes)
        self._rows, self._frames = Counter[Path](), Counter[Path]()
        """How much the episodes claim of each table and each video."""

    def _read_metadata(self) -> None:
        root, info = self._dataset.root, self._dataset.info
        with self._noting():
            self._tasks = tables.read_tasks(root, info)
        with self._noting():
            self._episode_stats = tables.read_episode_stats(root, info)
            # Readers of v2.1 add these up, and ignore stats.json. GR00T's does the opposite.
            self._needs_episode_stats = info.codebase_version.lower() == layout.V21 and not self._is_groot
            if self._needs_episode_stats and not (root / layout.V21_EPISODE_STATS).exists():
                self._needs_episode_stats = False
                raise ConfigError(f"The dataset is incomplete: {root / layout.V21_EPISODE_STATS} is missing.")
        with self._noting():
            path = layout.inside(root, layout.STATS)
            if path.exists() or not info.is_v21:
                self._stored = read_json(path, tables.Record)

    def run(self, on_episode: Callable[[], None]) -> Findings:
        dataset, start = self._dataset, 0
        for episode in dataset.episodes:
            with self._noting(f"Episode {episode.index}: "):
                self._check_episode(episode.index, start)
            start += episode.length
            on_episode()
        is_open = dataset.open_episode == len(dataset) - 1
        if is_open:
            self._found.notes.append(
                f"Episode {dataset.open_episode} is still being recorded, or its recording died. Before "
                "LeRobot's tools edit this dataset, resume the run or make a copy with `dataset filter`."
            )
        # The total is the last thing that a save writes, so it may lack the latest one.
        least = start - dataset.episodes[-1].length + 1 if is_open else start
        if not least <= dataset.info.total_frames <= start:
            self._found.damage.append(
                f"{layout.INFO} counts {dataset.info.total_frames} frames, and the episodes have {start}."
            )
        if self._stats.frames == start > 0:  # Otherwise totals would only repeat what is known to be wrong.
            self._check_totals()
        return self._found

    def _check_episode(self, index: int, start: int) -> None:
        dataset, where = self._dataset, f"Episode {index}"
        columns, length = dataset.stored_columns(index), dataset.episodes[index].length
        with tables.reading(dataset.data_file(index)):
            faults = [*self._column_faults(columns), *self._numbering_faults(index, start, columns)]
        self._found.damage += [f"{where}: {fault}." for fault in faults]
        with tables.reading(dataset.root / layout.INFO):
            pixels = {
                key: self._stats.measure(key, _sized(dataset.pixels(index, key), key, feature), length)
                for key, feature in dataset.info.features.items()
                if feature.is_camera and length
            }
        if index != dataset.open_episode:  # Its files may be a save ahead of it.
            self._rows[dataset.data_file(index)] += length
            self._frames.update(
                {dataset.clip(index, key).path: length for key in dataset.info.keys_of("video")}
            )
        if not length:
            return
        self._stats.add(columns, pixels)
        stored = self._episode_stats.get(index, {})
        # LeRobot's editing tools rebuild the totals from these.
        if (stored or self._needs_episode_stats) and index != dataset.open_episode:
            (alone := Summary(dataset.info, self._shapes | stored)).add(columns, pixels)
            where += f" in {layout.V21_EPISODE_STATS if dataset.info.is_v21 else 'meta/episodes'}"
            self._compare(where, stored, alone, self._inputs if self._needs_episode_stats else set())

    def _column_faults(self, columns: Mapping[str, Array]) -> Iterator[str]:
        info = self._dataset.info
        declared = {key for key, feature in info.features.items() if not feature.is_camera}
        for key in sorted(declared ^ set(columns)):
            fault = (
                f"the column {key} is {'missing' if key in declared else f'not declared in {layout.INFO}'}"
            )
            # GR00T's loader passes over such a column. LeRobot's, which reads v3.0, fails on it.
            yield from self._unless(self._is_groot and info.is_v21 and key not in self._inputs, fault)
        for key, values in numeric(columns).items():
            rows = values.reshape(len(values), -1)
            if key in declared and rows.shape[1] != (width := np.prod(info.features[key].shape)):
                raise ValueError(f"{key} has {rows.shape[1]} numbers a row, not {width}")
            bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
            if len(bad) and key in self._inputs:
                yield f"{key} is not finite in {len(bad)} of {len(rows)} frames, first in frame {bad[0]}"
            elif len(bad) and not key.startswith("trace.monitor_"):  # There, NaN says that no monitor ran.
                is_normal = not self._dataset.is_ours or key == REWARD
                yield from self._unless(is_normal, f"{key} is not finite in some frames")

    def _unless(self, is_normal: bool, fault: str) -> Iterator[str]:
        """The fault, or else one note for all the episodes that have it."""
        if not is_normal:
            yield fault
        elif (note := f"In at least one episode, {fault}.") not in self._found.notes:
            self._found.notes.append(note)

    def _numbering_faults(self, index: int, start: int, columns: Mapping[str, Array]) -> Iterator[str]:
        record, frames = self._dataset.records[index], np.arange(self._dataset.episodes[index].length)
        if not len(frames):
            yield "it has no frames"
        for key, first in [("frame_index", 0), ("index", start)]:
            if key in columns and len(wrong := np.flatnonzero(columns[key].ravel() != first + frames)):
                yield f"{key} is {columns[key][wrong[0]]} where {first + wrong[0]} should be"
        span = record.get("dataset_from_index"), record.get("dataset_to_index")
        if not self._dataset.info.is_v21 and span != (start, start + len(frames)):
            yield f"meta/episodes has it at rows {span[0]} to {span[1]}, not {start} to {start + len(frames)}"
        for key in self._dataset.info.keys_of("video"):
            end_s = record.get(f"videos/{key}/to_timestamp")
            if end_s is not None and (spanned := self._dataset.clip(index, key).row_at(end_s)) != len(frames):
                yield f"meta/episodes gives it {spanned} frames of {key}, not {len(frames)}"
        times_s = frames / self._dataset.info.fps
        if not np.allclose(columns["timestamp"].ravel(), times_s, rtol=2e-7, atol=TOLERANCE_S):
            # LeRobot uses timestamps only to find video frames, and GR00T takes the nearest frame.
            is_unused = not self._dataset.is_ours and not self._dataset.info.keys_of("video")
            yield from self._unless(is_unused or self._is_groot, "timestamp is not frame_index / fps")
        used = set(np.ravel(columns.get("task_index", [])).tolist())
        if self._tasks is not None and (unlisted := used - set(self._tasks)):
            yield f"task_index {min(unlisted)} is not among the dataset's tasks"

    def _check_totals(self) -> None:
        for claims, count in [(self._rows, tables.count_rows), (self._frames, video.count_frames)]:
            for path, claimed in claims.items():
                with self._noting(), tables.reading(path):
                    if (held := count(path)) != claimed:
                        raise ConfigError(f"{path} holds {held} frames, and its episodes have {claimed}.")
        if (stored := self._stored) is None:
            return
        if self._is_between_writes(stored):
            self._found.notes.append(
                f"The recording stopped while it was storing an episode, so {layout.STATS} covers "
                "other frames and was not checked. Resuming the run brings it up to date."
            )
            return
        if self._dataset.open_episode is not None:
            stored.pop(DONE, None)  # Closing an episode changes this before its statistics.
        needed = self._inputs
        if self._is_groot or self._dataset.info.is_v21:  # GR00T normalises only these.
            needed = {*self._dataset.vectors.state, *self._dataset.vectors.action}
        self._compare(layout.STATS, stored, self._stats, needed)

    def _compare(self, where: str, stored: tables.Record, measured: Summary, needed: set[str]) -> None:
        """Compare stored statistics with those of the frames. Those of `needed` must be there."""
        averaged, found = [], self._found
        for key, actual in measured.stats().items():
            if key in _NUMBERING or not (key in stored or key in needed):
                continue
            try:
                wrong = _wrong_names(stored[key], actual, measured, key)
                is_averaged = all(_may_be_average(name, stored[key], actual) for name in wrong)
                shown = [(_shown(stored[key][name]), _shown(actual[name])) for name in wrong[:1]]
            except (KeyError, TypeError, ValueError, AttributeError):
                found.damage.append(f"{where} has no usable statistics of {key}.")
                continue
            if wrong and is_averaged and not self._dataset.is_ours:
                averaged.append(key)
            elif wrong:
                found.damage.append(
                    f"{where} has a wrong {', '.join(wrong)} of {key}: "
                    f"{wrong[0]} is {shown[0][0]}, not {shown[0][1]}."
                )
        if averaged and measured is self._stats:
            found.notes.append(
                f"{where} has inexact quantiles of {', '.join(averaged)}, as when LeRobot combines those of "
                "the episodes. A copy made with `dataset filter` has true ones."
            )

    def _is_between_writes(self, stored: tables.Record) -> bool:
        """Whether the statistics count other frames than exist, and a write under way explains it."""
        dataset = self._dataset
        next_record = dataset.root / layout.episode_file(layout.EPISODES_PATH, len(dataset))
        is_writing = dataset.is_ours and (dataset.open_episode is not None or next_record.exists())
        match stored:
            case {"index": {"count": [frames]}} if frames == self._stats.frames:
                return False
        return is_writing

    @contextmanager
    def _noting(self, where: str = "") -> Iterator[None]:
        """What would stop a reader is noted, and the audit goes on."""
        try:
            yield
        except ConfigError as error:
            self._found.damage.append(where + str(error))


def _sized(images: Iterator[Array], key: str, feature: layout.Feature) -> Iterator[Array]:
    height, width = frame_size(key, feature)
    for image in images:
        if image.shape[:2] != (height, width):
            sizes = f"{image.shape[1]} x {image.shape[0]}, not {width} x {height}"
            raise ConfigError(f"The frames of camera '{key.removeprefix(layout.CAMERA_PREFIX)}' are {sizes}.")
        yield image


def _wrong_names(stored: Stats, actual: Stats, measured: Summary, key: str) -> list[str]:
    def within(name: str, low: Array, high: Array) -> bool:
        values = np.atleast_1d(np.array(stored[name], np.float64))
        is_shaped = values.shape == np.shape(actual["mean"]) or values.size == len(low) == 1
        return is_shaped and bool(((low <= values.ravel()) & (values.ravel() <= high)).all())

    if key in measured.info.keys_of("video", "image"):
        return measured.wrong_pixels(key, stored, actual)
    true = {name: np.ravel(values) for name, values in actual.items()}
    # LeRobot sums squares in float32, whose error grows with the size of the values.
    slack = 0.01 * true["std"] + 2e-3 * np.maximum(abs(true["min"]), abs(true["max"])) + 1e-6
    bounds = {name: (true[name], true[name]) for name in MOMENTS}
    rows = measured.finite_rows(key)
    for name in (name for name in QUANTILES if name in stored):
        low, high = np.quantile(
            rows, np.clip(QUANTILES[name] + np.array([-1, 1]) * RANK_TOLERANCE, 0, 1), axis=0
        )
        bounds[name] = low, high
    return [name for name, (low, high) in bounds.items() if not within(name, low - slack, high + slack)]


def _may_be_average(name: str, stored: Stats, actual: Stats) -> bool:
    """An average of the episodes' quantiles at least lies among the values."""
    values, low, high = np.ravel(stored[name]), np.ravel(actual["min"]), np.ravel(actual["max"])
    return name in QUANTILES and np.allclose(values, values.clip(low, high), rtol=1e-3)


def _shown(values: Any) -> str:
    array = np.array(values, np.float64)
    shape = f" in the shape {array.shape}" if array.ndim > 1 else ""
    return f"[{', '.join(f'{value:.4g}' for value in array.ravel())}]{shape}"
