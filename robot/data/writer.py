"""Append episodes to a LeRobot v3.0 dataset, which is valid at every instant.

An episode's files appear one by one, each whole. Readers ignore them until `meta/info.json` counts the
episode, so replacing that file is the commit.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot.data import layout, stats, tables
from robot.data.columns import ACTION, REPEATED, STATE, RowFormat
from robot.data.folder import remove_leftovers
from robot.data.video import Encoded, EncodedDraft, VideoDraft, video_info
from robot.errors import ConfigError
from robot.spec import Array, Image, RobotSpec

SAMPLE_ROWS = 2048
"""Between opening and closing, quantiles come from this many rows, so that every commit costs the same."""


class Writer:
    """Starts or continues the dataset in `root`, a folder that the caller has claimed."""

    def __init__(self, root: Path, spec: RobotSpec, video_crf: int | None = None) -> None:
        self.results: list[str] = []
        """Each committed episode's result, as JSON."""
        self._root, self._crf, self._fps = root, video_crf, round(spec.rate_hz)
        self._format = RowFormat(spec)
        self._cameras = {layout.CAMERA_PREFIX + camera.name: camera for camera in spec.cameras}
        self._info = self._empty_info(spec.name)
        self._tasks: dict[str, int] = {}
        self._histograms = {key: stats.no_pixels() for key in self._cameras}
        self._rows = bytearray()
        self._videos: Mapping[str, VideoDraft | EncodedDraft] = {}
        self._encoding: dict[str, VideoDraft] = {}

        if (root / layout.INFO).exists():
            self._load()
        rows = self._read_frames()
        remove_leftovers(root, len(self.results), list(self._cameras))
        self._summaries = {key: stats.ColumnSummary(rows[key], SAMPLE_ROWS) for key in self._format.names}
        tables.write_tasks(root / layout.TASKS, list(self._tasks))
        self._write_exact_stats(rows)
        self._write_info()
        self._episodes_at_start = len(self.results)

    def add(self, row: bytes, images: Sequence[Image]) -> None:
        """Add one tick: a packed row, and an image of each camera."""
        if not self._rows:
            self._videos = self._encoding
            for key, camera in self._cameras.items():
                self._encoding[key] = VideoDraft(
                    self._path(layout.VIDEO_PATH, key), camera, self._fps, self._crf
                )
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

    def commit(self, instruction: str, result: str) -> None:
        """Make the added ticks an episode. After an error the writer must not be used again."""
        if instruction not in self._tasks:
            tables.write_tasks(self._root / layout.TASKS, [*self._tasks, instruction])
        rows = self._numbered_rows(self._tasks.get(instruction, len(self._tasks)))
        record = self._episode_record(rows, instruction, result)
        for video in self._videos.values():
            video.publish()
        tables.write_frames(self._path(layout.DATA_PATH), rows)
        tables.write_rows(self._path(layout.EPISODES_PATH), [record])

        self._count(record)
        for key, summary in self._summaries.items():
            summary.add(rows[key])
        self._write_stats(self._summaries)
        self._write_info()
        self._rows, self._videos, self._encoding = bytearray(), {}, {}

    def discard(self) -> None:
        """Forget the ticks added since the last commit."""
        for video in self._encoding.values():
            video.discard()
        self._rows, self._videos, self._encoding = bytearray(), {}, {}

    def finish(self) -> None:
        """Replace the sampled quantiles with exact ones."""
        if len(self.results) > self._episodes_at_start:
            self._write_exact_stats(self._read_frames())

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

    def _load(self) -> None:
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
                self._count(records[0])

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

    def _numbered_rows(self, task_index: int) -> Array:
        rows = np.frombuffer(self._rows, self._format.dtype)
        frames = np.arange(len(rows))
        rows["next.done"][-1] = True
        rows[REPEATED] = np.any([video.repeats for video in self._videos.values()], axis=0)
        rows["timestamp"] = frames / self._fps
        rows["frame_index"] = frames
        rows["episode_index"] = len(self.results)
        rows["index"] = self._info.total_frames + frames
        rows["task_index"] = task_index
        return rows

    def _episode_record(self, rows: Array, instruction: str, result: str) -> dict[str, Any]:
        """The episode's row in meta/episodes. LeRobot needs the same columns and types in every one."""
        record: dict[str, Any] = {
            "episode_index": len(self.results),
            "tasks": [instruction],
            "length": len(rows),
            "dataset_from_index": self._info.total_frames,
            "dataset_to_index": self._info.total_frames + len(rows),
            layout.RESULT_COLUMN: result,
        }
        place = divmod(len(self.results), layout.FILES_PER_CHUNK)
        for prefix in ["data", "meta/episodes", *(f"videos/{key}" for key in self._videos)]:
            record[f"{prefix}/chunk_index"], record[f"{prefix}/file_index"] = place
        # LeRobot's editing tools rebuild stats.json from these. Only what a model reads is worth the space.
        vectors = [key for key in (STATE, ACTION) if key in self._format.names]
        found = {key: stats.episode_stats(rows[key]) for key in vectors}
        for key, video in self._videos.items():
            record[f"videos/{key}/from_timestamp"] = 0.0
            record[f"videos/{key}/to_timestamp"] = len(rows) / self._fps
            record[layout.HISTOGRAM_PREFIX + key] = video.histogram.tolist()
            found[key] = stats.image_stats(video.histogram, len(rows))
        return record | {f"stats/{key}/{name}": found[key][name] for key in found for name in found[key]}

    def _count(self, record: Mapping[str, Any]) -> None:
        self.results.append(record[layout.RESULT_COLUMN])
        self._tasks.setdefault(record["tasks"][0], len(self._tasks))
        self._info.total_frames += record["length"]
        for key in self._histograms:
            self._histograms[key] += record[layout.HISTOGRAM_PREFIX + key]

    def _write_exact_stats(self, rows: Array) -> None:
        self._write_stats({key: stats.ColumnSummary(rows[key]) for key in self._format.names})

    def _write_stats(self, summaries: Mapping[str, stats.ColumnSummary]) -> None:
        content = {key: found for key, summary in summaries.items() if (found := summary.stats())}
        if self.results:
            for key, histogram in self._histograms.items():
                content[key] = stats.image_stats(histogram, self._info.total_frames)
        layout.write_json(self._root / layout.STATS, content)

    def _write_info(self) -> None:
        self._info.total_episodes, self._info.total_tasks = len(self.results), len(self._tasks)
        self._info.splits = {"train": f"0:{len(self.results)}"}
        layout.write_json(self._root / layout.INFO, self._info)
