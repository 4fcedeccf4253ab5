"""Find damage in a dataset, by reading every row, decoding every frame and checking the statistics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from policyloop.robot.data import layout, tables, video
from policyloop.robot.data.columns import DONE
from policyloop.robot.data.layout import camera_keys
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.stats import QUANTILES, DatasetStats, Stats, histogram_of, numeric
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json
from policyloop.robot.spec import Array, Camera, Image

TOLERANCE_S = 1e-4
"""How far from its timestamp LeRobot looks for a frame."""

RANK_TOLERANCE = 0.06
"""A recording that was never closed has quantiles from a sample. This is five of its standard errors."""
PIXEL_TOLERANCE = 0.05
"""Stored image statistics come from before compression, and LeRobot's from some of the frames."""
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
        self._dataset, self._found, self._stats = dataset, Findings(), DatasetStats()
        self._tasks: dict[int, str] | None = None
        self._episode_stats: list[tables.Record] | None = None
        self._rows, self._frames = Counter[Path](), Counter[Path]()
        """How much the episodes claim of each table and each video."""

    def run(self, on_episode: Callable[[], None]) -> Findings:
        dataset, start = self._dataset, 0
        with self._noting():
            self._tasks = tables.read_tasks(dataset.root, dataset.info)
        if dataset.info.is_v21:
            with self._noting():
                self._episode_stats = tables.read_lines(layout.inside(dataset.root, layout.V21_EPISODE_STATS))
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
        columns, cameras = dataset.columns(index), camera_keys(dataset.info)
        with tables.reading(dataset.data_file(index)):
            faults = [*_column_faults(dataset.info, columns), *self._numbering_faults(index, start, columns)]
        self._found.damage += [f"{where}: {fault}." for fault in faults]
        histograms = {
            cameras[camera.name]: histogram_of(_sized(dataset.frames(index, camera.name), camera))
            for camera in dataset.spec.cameras
            if camera.name in cameras
        }
        length = dataset.episodes[index].length
        if index != dataset.open_episode:  # Its files may be a save ahead of it.
            self._rows[dataset.data_file(index)] += length
            self._frames.update(
                {dataset.clip(index, key).path: length for key in dataset.info.keys_of("video")}
            )
        self._stats.add(columns, histograms)
        if self._episode_stats is not None:  # Readers of v2.1 add these up, and ignore stats.json.
            (alone := DatasetStats()).add(columns, histograms)
            stored = next((line for line in self._episode_stats if line.get("episode_index") == index), {})
            where += f" in {layout.V21_EPISODE_STATS}"
            _compare_stats(where, stored.get("stats", {}), alone, dataset.is_ours, self._found)

    def _numbering_faults(self, index: int, start: int, columns: Mapping[str, Array]) -> Iterator[str]:
        record, frames = self._dataset.records[index], np.arange(self._dataset.episodes[index].length)
        if not len(frames):
            yield "it has no frames"
        for key, first in [("frame_index", 0), ("index", start)]:
            if len(wrong := np.flatnonzero(columns[key].ravel() != first + frames)):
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
            yield "timestamp is not frame_index / fps"
        if self._tasks is not None and (unlisted := set(columns["task_index"].tolist()) - set(self._tasks)):
            yield f"task_index {min(unlisted)} is not among the dataset's tasks"

    def _check_totals(self) -> None:
        for claims, count in [(self._rows, tables.count_rows), (self._frames, video.count_frames)]:
            for path, claimed in claims.items():
                with self._noting(), tables.reading(path):
                    if (held := count(path)) != claimed:
                        raise ConfigError(f"{path} holds {held} frames, and its episodes have {claimed}.")
        with self._noting():
            path = layout.inside(self._dataset.root, layout.STATS)
            if path.exists() or not self._dataset.info.is_v21:
                stored = read_json(path, tables.Record)
                if self._is_between_writes(stored):
                    self._found.notes.append(
                        f"The recording stopped while it was storing an episode, so {layout.STATS} covers "
                        "other frames and was not checked. Resuming the run brings it up to date."
                    )
                else:
                    if self._dataset.open_episode is not None:
                        stored.pop(DONE, None)  # Closing an episode changes this before its statistics.
                    _compare_stats(layout.STATS, stored, self._stats, self._dataset.is_ours, self._found)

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


def _column_faults(info: layout.Info, columns: Mapping[str, Array]) -> Iterator[str]:
    declared = {key for key, feature in info.features.items() if not feature.is_camera}
    for key in sorted(declared ^ set(columns)):
        yield f"the column {key} is {'missing' if key in declared else f'not declared in {layout.INFO}'}"
    for key, values in numeric(columns).items():
        rows = values.reshape(len(values), -1)
        if key in declared and rows.shape[1] != (width := np.prod(info.features[key].shape)):
            raise ValueError(f"{key} has {rows.shape[1]} numbers a row, not {width}")
        bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
        if len(bad) and not key.startswith("trace.monitor_"):  # There, NaN says that no monitor ran.
            yield f"{key} is not finite in {len(bad)} of {len(rows)} frames, first in frame {bad[0]}"


def _sized(images: Iterator[Image], camera: Camera) -> Iterator[Image]:
    for image in images:
        if image.shape[:2] != (camera.height, camera.width):
            sizes = f"{image.shape[1]} x {image.shape[0]}, not {camera.width} x {camera.height}"
            raise ConfigError(f"The frames of camera '{camera.name}' are {sizes}.")
        yield image


def _compare_stats(where: str, stored: Any, measured: DatasetStats, is_ours: bool, found: Findings) -> None:
    """Compare stored statistics with those of the frames."""
    averaged = []
    for key, actual in measured.stats().items():
        if key in _NUMBERING or not (key in stored or key.startswith(("observation", "action"))):
            continue
        try:
            wrong = _wrong_names(stored[key], actual, measured, key)
            is_averaged = not is_ours and all(_may_be_average(name, stored[key], actual) for name in wrong)
        except (KeyError, TypeError, ValueError, AttributeError):
            found.damage.append(f"{where} has no usable statistics of {key}.")
            continue
        if wrong and is_averaged:
            averaged.append(key)
        elif wrong:
            pair = _shown(stored[key][wrong[0]]), _shown(actual[wrong[0]])
            found.damage.append(
                f"{where} has a wrong {', '.join(wrong)} of {key}: {wrong[0]} is {pair[0]}, not {pair[1]}."
            )
    if averaged:
        found.notes.append(
            f"{where} has inexact quantiles of {', '.join(averaged)}, as when LeRobot averages those of "
            "the episodes. A copy made with `dataset filter` has true ones."
        )


def _wrong_names(stored: Stats, actual: Stats, measured: DatasetStats, key: str) -> list[str]:
    def within(name: str, low: Array, high: Array) -> bool:
        values = np.array(stored[name], np.float64).reshape(low.shape)
        return bool(((low <= values) & (values <= high)).all())

    true = {name: np.ravel(values) for name, values in actual.items()}
    if np.ndim(actual["mean"]) == 3:
        return (
            [] if within("mean", true["mean"] - PIXEL_TOLERANCE, true["mean"] + PIXEL_TOLERANCE) else ["mean"]
        )
    # LeRobot sums squares in float32, whose error grows with the size of the values.
    slack = 0.01 * true["std"] + 2e-3 * np.maximum(abs(true["min"]), abs(true["max"])) + 1e-6
    bounds = {name: (true[name], true[name]) for name in ("mean", "std", "min", "max")}
    rows = measured.finite_rows(key)
    for name in (name for name in QUANTILES if name in stored):
        low, high = np.quantile(
            rows, np.clip(QUANTILES[name] + np.array([-1, 1]) * RANK_TOLERANCE, 0, 1), axis=0
        )
        bounds[name] = low, high
    return [name for name, (low, high) in bounds.items() if not within(name, low - slack, high + slack)]


def _may_be_average(name: str, stored: Stats, actual: Stats) -> bool:
    """An average of the episodes' quantiles at least lies among the values."""
    values = np.ravel(stored[name])
    return name in QUANTILES and np.allclose(values, values.clip(actual["min"], actual["max"]), rtol=1e-3)


def _shown(values: Any) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in np.array(values, np.float64).ravel())}]"
