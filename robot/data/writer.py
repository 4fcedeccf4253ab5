"""Append episodes to a LeRobot v3.0 dataset, which is valid at every instant.

An episode's files appear one by one, each whole. Readers ignore them until `meta/info.json` counts the
episode, so replacing that file is the commit.

A durable episode is counted from its first `save` on, and stays open until it is committed. Its video and
table are then always at least as long as its row in `meta/episodes` says, so replacing that row is the save.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from policyloop.robot.data import depth, layout, stats, tables
from policyloop.robot.data.columns import DONE, REPEATED, SUCCESS, TERMINATED, TRUNCATED, Texts, feature_keys
from policyloop.robot.data.schema import Features, Summary, episode_stats, require_same_robot
from policyloop.robot.data.video import (
    Clip,
    Encoded,
    EncodedDraft,
    GrowingVideo,
    VideoDraft,
    count_codes,
    cut,
    empty_histogram,
    encode_together,
)
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import DRAFT_SUFFIX, draft_of, make_folder
from policyloop.robot.lock import lock_folder
from policyloop.robot.spec import Array, Camera, RobotSpec, Sensor

SAMPLE_ROWS = 2048
"""Between opening and closing, quantiles come from this many rows, so that every commit costs the same."""

LOCK_WAIT_S = 10.0
"""The writer of a run that was just killed may still be finishing its last commit."""

_NO_TEXTS = Texts()

log = logging.getLogger(__name__)


@dataclass
class _OpenEpisode:
    """What has been saved of the episode under way."""

    with_dataset: dict[str, Summary]
    alone: dict[str, Summary]
    length: int = 0
    parts: int = 0


class Writer:
    """Starts or continues the dataset in `root`, a folder that the caller has claimed.

    `warn` is told of anything that the dataset cannot hold.
    """

    def __init__(
        self,
        root: Path,
        spec: RobotSpec,
        video_crf: int | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self.results: list[str] = []
        """Each committed episode's result, as JSON."""
        self._root, self._crf, self._fps, self._warn = root, video_crf, round(spec.rate_hz), warn
        stored = layout.read_info(root) if (root / layout.INFO).exists() else None
        self._features = features = Features(
            spec, stored.features if stored and stored.total_episodes else None
        )
        keys = feature_keys(spec).sensors
        kept = tuple(sensor for sensor in spec.sensors if keys[sensor.name] in features.declared)
        self._spec, self._format = replace(spec, sensors=kept), features.format
        self._info = layout.Info(
            robot_type=spec.name,
            fps=self._fps,
            total_episodes=0,
            video_path=layout.VIDEO_PATH if features.videos else None,
            features=features.declared,
        )
        self._tasks: dict[str, int] = {}
        self._histograms = {key: empty_histogram(source) for key, source in features.videos.items()}
        self._rows = bytearray()
        self._texts: list[Texts] = []
        self._instructions: dict[str | None, None] = {}
        """Each of those in `_texts` once, so that a save need not look at every tick."""
        self._videos: Mapping[str, VideoDraft | GrowingVideo | EncodedDraft] = {}
        self._encoding: dict[str, VideoDraft | GrowingVideo] = {}
        self._open: _OpenEpisode | None = None
        self._too_far: set[str] = set()

        left_open = layout.read_open_episode(root)
        if stored and stored.total_episodes:
            self._load(stored, left_open)
        rows = self._read_frames()
        _remove_leftovers(root, len(self.results), list(features.videos))
        self._summaries = self._sampled_summaries(rows)
        self._write_tasks(list(self._tasks))
        self._write_exact_stats(rows)
        self._write_info()
        if left_open is not None or layout.read_sidecar(root).sensors != kept:
            layout.write_sidecar(root, self._spec)
        if features.left_out:
            warn(
                f"The dataset in {root} was begun without {', '.join(features.left_out)}, so its new "
                "episodes leave them out too. Record into another folder to have them."
            )

    @property
    def ticks(self) -> int:
        """How many have been added since the last commit."""
        return len(self._rows) // self._format.dtype.itemsize

    def add(
        self, row: bytes, images: Sequence[Array], durable: bool = False, texts: Texts = _NO_TEXTS
    ) -> None:
        """Add one tick: a packed row, and a frame of each source. Only a `durable` episode can be saved."""
        if not self._rows:
            self._videos, kind = self._encoding, GrowingVideo if durable else VideoDraft
            for key, source in self._features.videos.items():
                self._encoding[key] = kind(self._path(layout.VIDEO_PATH, key), source, self._fps, self._crf)
        self._rows += row
        # Ticks of one chunk share their texts, which may be long.
        if self._texts and self._texts[-1][:2] == texts[:2]:
            texts = self._texts[-1]._replace(surprise=texts.surprise)
        self._texts.append(texts)
        self._instructions[texts.instruction] = None
        frames = zip(self._features.offered, images, strict=True)
        encode_together([(self._encoding[key], image) for key, image in frames if key in self._encoding])

    def add_encoded(self, rows: bytes, videos: Sequence[Encoded], texts: Sequence[Texts]) -> None:
        """Add all of an episode's ticks at once: its packed rows, and a video of each source."""
        self._rows, self._texts = bytearray(rows), list(texts)
        self._instructions = dict.fromkeys(each.instruction for each in texts)
        self._videos = {
            key: EncodedDraft(self._path(layout.VIDEO_PATH, key), video)
            for key, video in zip(self._features.offered, videos, strict=True)
            if key in self._features.videos
        }

    def save(self, instruction: str, result: str) -> None:
        """Put the ticks so far into the dataset, as an episode that is still open. One must be new."""
        if self._open is None:
            layout.write_sidecar(self._root, self._spec, open_episode=len(self.results))
        tasks = self._list_tasks(instruction)
        rows = self._numbered_rows(instruction, tasks, self._open.length if self._open else 0)
        # LeRobot's editing tools rebuild stats.json from each episode's. Only a model's inputs are worth it.
        inputs = self._features.inputs
        if self._open is None:
            alone = {key: Summary(rows[key][:0], SAMPLE_ROWS) for key in inputs}
            self._open = _OpenEpisode(deepcopy(self._summaries), alone)
        episode = self._open
        for video in self._videos.values():
            assert isinstance(video, GrowingVideo)
            video.save()
        self._write_frames(tables.part_of(self._path(layout.DATA_PATH), episode.parts), rows)
        episode.length, episode.parts = self.ticks, episode.parts + 1
        for key, summary in [*episode.with_dataset.items(), *episode.alone.items()]:
            summary.add(rows[key])
        found = {key: episode.alone[key].stats() or episode_stats(rows[key]) for key in inputs}
        tables.write_rows(self._path(layout.EPISODES_PATH), [self._record(found, tasks, result)])
        histograms = {key: self._histograms[key] + video.histogram for key, video in self._videos.items()}
        self._write_stats(episode.with_dataset, histograms, self._info.total_frames + episode.length)
        self._write_info(tasks)

    def commit(self, instruction: str, result: str) -> None:
        """Make the added ticks an episode. After an error the writer must not be used again."""
        tasks = self._list_tasks(instruction)
        rows, table = self._numbered_rows(instruction, tasks), self._path(layout.DATA_PATH)
        # An episode that ends undecided, as by Ctrl-C or a fault, was cut off.
        rows[DONE][-1] = True
        rows[TERMINATED][-1] |= rows[SUCCESS][-1] and not rows[TRUNCATED][-1]
        rows[TRUNCATED][-1] |= not rows[TERMINATED][-1]
        found = {key: episode_stats(rows[key]) for key in self._features.inputs}
        record = self._record(found, tasks, result)
        for video in self._videos.values():
            video.publish()
        self._write_frames(table, rows)
        if self._open:
            tables.remove_parts(table)
        tables.write_rows(self._path(layout.EPISODES_PATH), [record])

        self._count(record)
        for key, summary in self._summaries.items():
            summary.add(rows[key])
        self._write_totals()
        self._warn_of_far_depth()
        self._end_episode()

    def discard(self) -> None:
        """Forget the ticks added since the last commit, the saved ones included."""
        self.abandon()
        if self._open:
            self._write_totals()
            _remove_leftovers(self._root, len(self.results), list(self._features.videos))
            self._write_tasks(list(self._tasks))
        self._end_episode()

    def abandon(self) -> None:
        """Drop the videos that are being encoded, as after an error. What was saved stays."""
        for video in self._encoding.values():
            video.discard()

    def finish(self) -> None:
        """Replace the sampled quantiles with exact ones."""
        if not self._has_exact_stats:
            self._write_exact_stats(self._read_frames())

    def _end_episode(self) -> None:
        if self._open:
            layout.write_sidecar(self._root, self._spec)
        self._rows, self._videos, self._encoding, self._open = bytearray(), {}, {}, None
        self._texts, self._instructions = [], {}

    def _list_tasks(self, instruction: str) -> dict[str, int]:
        """The index of each of the episode's tasks, in their order. New ones are written to the dataset."""
        own = dict.fromkeys(instruction if text is None else text for text in self._instructions)
        listed = {task: index for index, task in enumerate({**self._tasks, **own})}
        if list(listed) != self._tasks_on_disk:
            self._write_tasks(list(listed))
        return {task: listed[task] for task in own}

    def _write_tasks(self, tasks: list[str]) -> None:
        tables.write_tasks(self._root / layout.TASKS, tasks)
        self._tasks_on_disk = tasks

    def _write_frames(self, path: Path, rows: Array) -> None:
        """`rows` are the episode's last."""
        extras = [texts.extras_cell for texts in self._texts[-len(rows) :]]
        tables.write_table(path, self._features.table(rows, extras))

    def _warn_of_far_depth(self) -> None:
        for key, video in self._videos.items():
            is_depth = isinstance(self._features.videos[key], Sensor)
            if is_depth and video.histogram[0, -1] and key not in self._too_far:
                self._too_far.add(key)
                limit = f"{depth.RECORDED.depth_max:g} m"
                self._warn(f"Depth beyond {limit} is stored as {limit} in {key}, as LeRobot does.")

    def _path(self, template: str, video_key: str = "") -> Path:
        return layout.inside(self._root, layout.episode_file(template, len(self.results), video_key))

    def _load(self, info: layout.Info, left_open: int | None) -> None:
        if info.features.keys() != self._info.features.keys():
            changed = ", ".join(sorted(info.features.keys() ^ self._info.features.keys()))
            raise ConfigError(
                f"Cannot resume {self._root}: its columns differ in {changed}. Use another folder."
            )
        for _ in range(info.total_episodes):
            path = self._path(layout.EPISODES_PATH)
            records = tables.read_rows(path, skip=("stats/",))
            if len(records) != 1 or not records[0].get(layout.RESULT_COLUMN):
                raise ConfigError(
                    f"Cannot resume {self._root}: another program wrote {path}. Use another folder."
                )
            with tables.reading(path):
                length = records[0]["length"]
            if len(self.results) == left_open:
                self._close_left_open(length)
            for key, source in self._features.videos.items():
                # A filtered or merged copy keeps no histogram of depth.
                if isinstance(source, Sensor) and not records[0].get(column := layout.HISTOGRAM_PREFIX + key):
                    with tables.reading(video := self._path(layout.VIDEO_PATH, key)):
                        records[0][column] = count_codes(Clip(video, 0.0, length, self._fps))
            with tables.reading(path):
                self._count(records[0])

    def _close_left_open(self, length: int) -> None:
        """Rewrite the files of an episode whose recording died as ordinary ones. This can be repeated."""
        for key in self._features.videos:
            video = self._path(layout.VIDEO_PATH, key)
            cut(Clip(video, 0.0, length, self._fps), video)
        table = self._path(layout.DATA_PATH)
        tables.write_table(table, tables.ended(tables.read_parts(table, len(self.results), length)))
        tables.remove_parts(table)
        draft_of(self._path(layout.EPISODES_PATH)).unlink(missing_ok=True)

    def _read_frames(self) -> Array:
        """All of the dataset's numbers, but for large columns."""
        keys = [key for key in self._features.numeric if key not in self._features.large]
        rows = np.zeros(self._info.total_frames, [(key, self._format.dtype[key]) for key in keys])
        start = 0
        for path, columns in self._read_episodes(keys):
            part = rows[start : (start := start + len(columns["episode_index"]))]
            with tables.reading(path):
                for key in keys:
                    part[key] = columns[key].reshape(part[key].shape)
        return rows

    def _read_episodes(self, keys: Sequence[str]) -> Iterator[tuple[Path, dict[str, Array]]]:
        skip = [key for key in self._features.declared if key not in (*keys, "episode_index")]
        for episode in range(len(self.results)):
            path = layout.inside(self._root, layout.episode_file(layout.DATA_PATH, episode))
            yield path, tables.read_columns(path, episode, skip=skip)

    def _sampled_summaries(self, rows: Array) -> dict[str, Summary]:
        large, nothing = self._features.large, np.zeros(0, self._format.dtype)
        summaries = {
            key: Summary((nothing if key in large else rows)[key], SAMPLE_ROWS)
            for key in self._features.numeric
        }
        for path, columns in self._read_episodes(large) if large else ():
            with tables.reading(path):
                for key in large:
                    summaries[key].add(columns[key])
        return summaries

    def _numbered_rows(self, instruction: str, tasks: Mapping[str, int], first: int = 0) -> Array:
        rows = np.frombuffer(self._rows[first * self._format.dtype.itemsize :], self._format.dtype)
        frames = first + np.arange(len(rows))
        cameras = [key for key, source in self._features.videos.items() if isinstance(source, Camera)]
        rows[REPEATED] = np.any([self._videos[key].repeats[first:] for key in cameras], axis=0)
        rows["timestamp"] = frames / self._fps
        rows["frame_index"] = frames
        rows["episode_index"] = len(self.results)
        rows["index"] = self._info.total_frames + frames
        rows["task_index"] = [tasks[texts.task(instruction)] for texts in self._texts[first:]]
        return rows

    def _record(self, found: dict[str, stats.Stats], tasks: Collection[str], result: str) -> dict[str, Any]:
        """The episode's row in meta/episodes. LeRobot needs the same columns and types in every one."""
        record: dict[str, Any] = {
            "episode_index": len(self.results),
            "tasks": list(tasks),
            "length": self.ticks,
            "dataset_from_index": self._info.total_frames,
            "dataset_to_index": self._info.total_frames + self.ticks,
            layout.RESULT_COLUMN: result,
        }
        place = divmod(len(self.results), layout.FILES_PER_CHUNK)
        for prefix in ["data", "meta/episodes", *(f"videos/{key}" for key in self._videos)]:
            record[f"{prefix}/chunk_index"], record[f"{prefix}/file_index"] = place
        for key, video in self._videos.items():
            record[f"videos/{key}/from_timestamp"] = 0.0
            record[f"videos/{key}/to_timestamp"] = self.ticks / self._fps
            record[layout.HISTOGRAM_PREFIX + key] = video.histogram.tolist()
            found[key] = self._features.video_stats(key, video.histogram, self.ticks)
        return record | {f"stats/{key}/{name}": found[key][name] for key in found for name in found[key]}

    def _count(self, record: Mapping[str, Any]) -> None:
        self.results.append(record[layout.RESULT_COLUMN])
        for task in record["tasks"]:
            self._tasks.setdefault(task, len(self._tasks))
        self._info.total_frames += record["length"]
        for key in self._histograms:
            self._histograms[key] += record[layout.HISTOGRAM_PREFIX + key]

    def _write_totals(self) -> None:
        self._write_stats(self._summaries, self._histograms, self._info.total_frames)
        self._has_exact_stats = False
        self._write_info()

    def _write_exact_stats(self, rows: Array) -> None:
        summaries = self._summaries | {key: Summary(rows[key]) for key in rows.dtype.names or ()}
        self._write_stats(summaries, self._histograms, len(rows))
        self._has_exact_stats = True

    def _write_stats(
        self, summaries: Mapping[str, Summary], histograms: Mapping[str, Array], frames: int
    ) -> None:
        content = {key: found for key, summary in summaries.items() if (found := summary.stats())}
        if frames:
            for key, histogram in histograms.items():
                content[key] = self._features.video_stats(key, histogram, frames)
        layout.write_json(self._root / layout.STATS, content)

    def _write_info(self, open_tasks: Collection[str] = ()) -> None:
        """Count the committed episodes, and the open one if its tasks are given."""
        info, episodes, tasks = replace(self._info), len(self.results), len(self._tasks)
        if open_tasks:
            info.total_frames += self.ticks
            episodes, tasks = episodes + 1, len({*self._tasks, *open_tasks})
        info.total_episodes, info.total_tasks, info.splits = episodes, tasks, {"train": f"0:{episodes}"}
        layout.write_json(self._root / layout.INFO, info)


@contextmanager
def claim(root: Path, spec: RobotSpec, *, resume: bool, wait_s: float = LOCK_WAIT_S) -> Iterator[None]:
    """Be the only writer of `root`, which is empty or holds a recording of this very robot."""
    make_folder(root)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_folder(root, wait_s if resume else 0.0))
        except BlockingIOError:
            raise ConfigError(
                f"Another run is recording into {root}. "
                "Choose another folder, or use resume=true once that run has ended."
            ) from None
        if _is_empty(root):
            layout.write_sidecar(root, spec)
        elif resume:
            require_same_robot(root, spec)
        else:
            raise ConfigError(
                f"{root} is not empty, and a dataset is never overwritten. "
                "Add to it with resume=true, or choose another folder."
            )
        yield


def _remove_leftovers(root: Path, episodes: int, video_keys: list[str]) -> None:
    """Delete what a commit after the first `episodes` left behind. Only one can have been under way."""

    def files(episode: int) -> list[Path]:
        tables = [layout.episode_file(path, episode) for path in (layout.EPISODES_PATH, layout.DATA_PATH)]
        videos = [layout.episode_file(layout.VIDEO_PATH, episode, key) for key in video_keys]
        return [layout.inside(root, path) for path in tables + videos]

    if any(path.exists() for path in files(episodes + 1)):
        raise ConfigError(
            f"{root} holds more episodes than the {episodes} that {layout.INFO} counts, which no crash "
            "explains. Restore that file, or record into another folder."
        )
    for path in files(episodes):
        tables.remove_parts(path)
        path.unlink(missing_ok=True)
        draft_of(path).unlink(missing_ok=True)
    for path in layout.inside(root, "meta").glob(f"*{DRAFT_SUFFIX}"):
        path.unlink()


def _is_empty(root: Path) -> bool:
    """Whether it holds at most what a crash during the very first write leaves."""
    harmless = (root / "meta", draft_of(root / layout.SIDECAR))
    return all(path in harmless and not path.is_symlink() for path in root.rglob("*"))
