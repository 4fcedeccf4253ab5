"""Append episodes to a LeRobot v3.0 dataset, which is valid at every instant.

An episode's files appear one by one, each whole. Readers ignore them until `meta/info.json` counts the
episode, so replacing that file is the commit.

A durable episode is counted from its first `save` on, and stays open until it is committed. Its video and
table are then always at least as long as its row in `meta/episodes` says, so replacing that row is the save.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np
from msgspec.structs import replace

from policyloop.robot.data import layout, stats, tables
from policyloop.robot.data.columns import ACTION, DONE, REPEATED, STATE, RowFormat
from policyloop.robot.data.video import Clip, Encoded, EncodedDraft, GrowingVideo, VideoDraft, cut, video_info
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import DRAFT_SUFFIX, draft_of, make_folder
from policyloop.robot.lock import lock_folder
from policyloop.robot.spec import Array, Image, RobotSpec

SAMPLE_ROWS = 2048
"""Between opening and closing, quantiles come from this many rows, so that every commit costs the same."""

LOCK_WAIT_S = 10.0
"""The writer of a run that was just killed may still be finishing its last commit."""


@dataclass
class _OpenEpisode:
    """What has been saved of the episode under way."""

    with_dataset: dict[str, stats.ColumnSummary]
    alone: dict[str, stats.ColumnSummary]
    length: int = 0
    parts: int = 0


class Writer:
    """Starts or continues the dataset in `root`, a folder that the caller has claimed."""

    def __init__(self, root: Path, spec: RobotSpec, video_crf: int | None = None) -> None:
        self.results: list[str] = []
        """Each committed episode's result, as JSON."""
        self._root, self._crf, self._fps = root, video_crf, round(spec.rate_hz)
        self._spec, self._format = spec, RowFormat(spec)
        # LeRobot's editing tools rebuild stats.json from each episode's. Only a model's inputs are worth it.
        self._vectors = [key for key in (STATE, ACTION) if key in self._format.names]
        self._cameras = {layout.CAMERA_PREFIX + camera.name: camera for camera in spec.cameras}
        self._info = self._empty_info(spec.name)
        self._tasks: dict[str, int] = {}
        self._histograms = {key: stats.no_pixels() for key in self._cameras}
        self._rows = bytearray()
        self._videos: Mapping[str, VideoDraft | GrowingVideo | EncodedDraft] = {}
        self._encoding: dict[str, VideoDraft | GrowingVideo] = {}
        self._open: _OpenEpisode | None = None

        left_open = layout.read_open_episode(root)
        if (root / layout.INFO).exists():
            self._load(left_open)
        rows = self._read_frames()
        _remove_leftovers(root, len(self.results), list(self._cameras))
        self._summaries = {key: stats.ColumnSummary(rows[key], SAMPLE_ROWS) for key in self._format.names}
        tables.write_tasks(root / layout.TASKS, list(self._tasks))
        self._write_exact_stats(rows)
        self._write_info()
        if left_open is not None:
            layout.write_sidecar(root, spec)

    @property
    def ticks(self) -> int:
        """How many have been added since the last commit."""
        return len(self._rows) // self._format.dtype.itemsize

    def add(self, row: bytes, images: Sequence[Image], durable: bool = False) -> None:
        """Add one tick: a packed row, and an image of each camera. Only a `durable` episode can be saved."""
        if not self._rows:
            self._videos, kind = self._encoding, GrowingVideo if durable else VideoDraft
            for key, camera in self._cameras.items():
                self._encoding[key] = kind(self._path(layout.VIDEO_PATH, key), camera, self._fps, self._crf)
        self._rows += row
        for video, image in zip(self._encoding.values(), images, strict=True):
            video.add(image)

    def add_encoded(self, rows: bytes, videos: Sequence[Encoded]) -> None:
        """Add all of an episode's ticks at once: its packed rows, and a video of each camera."""
        self._rows = bytearray(rows)
        self._videos = {
            key: EncodedDraft(self._path(layout.VIDEO_PATH, key), video)
            for key, video in zip(self._cameras, videos, strict=True)
        }

    def save(self, instruction: str, result: str) -> None:
        """Put the ticks so far into the dataset, as an episode that is still open. One must be new."""
        rows = self._numbered_rows(instruction, self._open.length if self._open else 0)
        if self._open is None:
            layout.write_sidecar(self._root, self._spec, open_episode=len(self.results))
            self._list_task(instruction)
            alone = {key: stats.ColumnSummary(rows[key][:0], SAMPLE_ROWS) for key in self._vectors}
            self._open = _OpenEpisode(deepcopy(self._summaries), alone)
        episode = self._open
        for video in self._videos.values():
            assert isinstance(video, GrowingVideo)
            video.save()
        tables.write_frames(tables.part_of(self._path(layout.DATA_PATH), episode.parts), rows)
        episode.length, episode.parts = self.ticks, episode.parts + 1
        for key, summary in [*episode.with_dataset.items(), *episode.alone.items()]:
            summary.add(rows[key])
        found = {key: episode.alone[key].stats() or stats.episode_stats(rows[key]) for key in self._vectors}
        tables.write_rows(self._path(layout.EPISODES_PATH), [self._record(found, instruction, result)])
        histograms = {key: self._histograms[key] + video.histogram for key, video in self._videos.items()}
        self._write_stats(episode.with_dataset, histograms, self._info.total_frames + episode.length)
        self._write_info(instruction)

    def commit(self, instruction: str, result: str) -> None:
        """Make the added ticks an episode. After an error the writer must not be used again."""
        self._list_task(instruction)
        rows, table = self._numbered_rows(instruction), self._path(layout.DATA_PATH)
        rows[DONE][-1] = True
        found = {key: stats.episode_stats(rows[key]) for key in self._vectors}
        record = self._record(found, instruction, result)
        for video in self._videos.values():
            video.publish()
        tables.write_frames(table, rows)
        if self._open:
            tables.remove_parts(table)
        tables.write_rows(self._path(layout.EPISODES_PATH), [record])

        self._count(record)
        for key, summary in self._summaries.items():
            summary.add(rows[key])
        self._write_totals()
        self._end_episode()

    def discard(self) -> None:
        """Forget the ticks added since the last commit, the saved ones included."""
        self.abandon()
        if self._open:
            self._write_totals()
            _remove_leftovers(self._root, len(self.results), list(self._cameras))
            tables.write_tasks(self._root / layout.TASKS, list(self._tasks))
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

    def _list_task(self, instruction: str) -> None:
        if instruction not in self._tasks:
            tables.write_tasks(self._root / layout.TASKS, [*self._tasks, instruction])

    def _path(self, template: str, video_key: str = "") -> Path:
        return layout.inside(self._root, layout.episode_file(template, len(self.results), video_key))

    def _empty_info(self, robot_type: str) -> layout.Info:
        features = {
            key: layout.Feature(
                self._format.dtype[key].base.name, self._format.dtype[key].shape or (1,), names
            )
            for key, names in self._format.names.items()
        }
        for key, camera in self._cameras.items():
            shape, axes = (camera.height, camera.width, 3), ["height", "width", "channels"]
            features[key] = layout.Feature("video", shape, axes, video_info(camera, self._fps))
        video_path = layout.VIDEO_PATH if self._cameras else None
        return layout.Info(
            robot_type=robot_type, fps=self._fps, total_episodes=0, video_path=video_path, features=features
        )

    def _load(self, left_open: int | None) -> None:
        info = layout.read_info(self._root)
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
            with tables.reading(path):
                self._count(records[0])

    def _close_left_open(self, length: int) -> None:
        """Rewrite the files of an episode whose recording died as ordinary ones. This can be repeated."""
        for key in self._cameras:
            video = self._path(layout.VIDEO_PATH, key)
            cut(Clip(video, 0.0, length, self._fps), video)
        table = self._path(layout.DATA_PATH)
        tables.write_table(table, tables.ended(tables.read_parts(table, len(self.results), length)))
        tables.remove_parts(table)
        draft_of(self._path(layout.EPISODES_PATH)).unlink(missing_ok=True)

    def _read_frames(self) -> Array:
        rows = np.zeros(self._info.total_frames, self._format.dtype)
        start = 0
        for episode in range(len(self.results)):
            path = layout.inside(self._root, layout.episode_file(layout.DATA_PATH, episode))
            columns = tables.read_columns(path, episode)
            part = rows[start : (start := start + len(columns["episode_index"]))]
            with tables.reading(path):
                for key in self._format.names:
                    part[key] = columns[key].reshape(part[key].shape)
        return rows

    def _numbered_rows(self, instruction: str, first: int = 0) -> Array:
        rows = np.frombuffer(self._rows[first * self._format.dtype.itemsize :], self._format.dtype)
        frames = first + np.arange(len(rows))
        rows[REPEATED] = np.any([video.repeats[first:] for video in self._videos.values()], axis=0)
        rows["timestamp"] = frames / self._fps
        rows["frame_index"] = frames
        rows["episode_index"] = len(self.results)
        rows["index"] = self._info.total_frames + frames
        rows["task_index"] = self._tasks.get(instruction, len(self._tasks))
        return rows

    def _record(self, found: dict[str, stats.Stats], instruction: str, result: str) -> dict[str, Any]:
        """The episode's row in meta/episodes. LeRobot needs the same columns and types in every one."""
        record: dict[str, Any] = {
            "episode_index": len(self.results),
            "tasks": [instruction],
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
            found[key] = stats.image_stats(video.histogram, self.ticks)
        return record | {f"stats/{key}/{name}": found[key][name] for key in found for name in found[key]}

    def _count(self, record: Mapping[str, Any]) -> None:
        self.results.append(record[layout.RESULT_COLUMN])
        self._tasks.setdefault(record["tasks"][0], len(self._tasks))
        self._info.total_frames += record["length"]
        for key in self._histograms:
            self._histograms[key] += record[layout.HISTOGRAM_PREFIX + key]

    def _write_totals(self) -> None:
        self._write_stats(self._summaries, self._histograms, self._info.total_frames)
        self._has_exact_stats = False
        self._write_info()

    def _write_exact_stats(self, rows: Array) -> None:
        summaries = {key: stats.ColumnSummary(rows[key]) for key in self._format.names}
        self._write_stats(summaries, self._histograms, len(rows))
        self._has_exact_stats = True

    def _write_stats(
        self, summaries: Mapping[str, stats.ColumnSummary], histograms: Mapping[str, Array], frames: int
    ) -> None:
        content = {key: found for key, summary in summaries.items() if (found := summary.stats())}
        if frames:
            content |= {key: stats.image_stats(histogram, frames) for key, histogram in histograms.items()}
        layout.write_json(self._root / layout.STATS, content)

    def _write_info(self, open_task: str | None = None) -> None:
        """Count the committed episodes, and the open one if its task is given."""
        info, episodes, tasks = replace(self._info), len(self.results), len(self._tasks)
        if open_task is not None:
            info.total_frames += self.ticks
            episodes, tasks = episodes + 1, tasks + (open_task not in self._tasks)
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
            _require_same_robot(root, spec)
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


def _require_same_robot(root: Path, spec: RobotSpec) -> None:
    if not (root / layout.SIDECAR).exists():
        raise ConfigError(
            f"Cannot resume {root}: it has no {layout.SIDECAR}, so policyloop did not record it. "
            "Choose another folder."
        )
    recorded, wanted = msgspec.to_builtins(layout.read_sidecar(root)), msgspec.to_builtins(spec)
    if difference := next(_differences("robot", recorded, wanted), None):
        raise ConfigError(f"Cannot resume {root}: {difference}. Use the same robot, or another folder.")


def _differences(where: str, recorded: object, wanted: object) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(wanted, dict):
        for key in recorded:
            yield from _differences(f"{where}.{key}", recorded[key], wanted[key])
    elif _has_named_items(recorded) and _has_named_items(wanted):
        old_names, new_names = [item["name"] for item in recorded], [item["name"] for item in wanted]
        if old_names != new_names:
            yield f"{where} was {old_names} and is now {new_names}"
        else:
            for name, old, new in zip(old_names, recorded, wanted, strict=True):
                yield from _differences(f"{where}.{name}", old, new)
    elif recorded != wanted:
        yield f"{where} was {recorded} and is now {wanted}"


def _has_named_items(node: object) -> TypeGuard[Sequence[dict[str, Any]]]:
    return isinstance(node, list | tuple) and all(isinstance(item, dict) for item in node)
