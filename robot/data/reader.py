"""Read any LeRobot v3.0 dataset, an episode at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from robot.data import layout, tables, video
from robot.data.columns import ACTION, STATE
from robot.data.foreign import camera_keys, spec_from_info
from robot.errors import ConfigError, unknown_name
from robot.spec import Array, Image, RobotSpec


@dataclass(frozen=True, slots=True)
class Episode:
    index: int
    length: int
    instruction: str
    result: dict[str, Any] | None
    """What was given to `Recorder.commit`; None if another program recorded the episode."""


class Dataset:
    """The episodes that were committed when it was opened. Missing or damaged files raise `ConfigError`.

    `root` is the dataset's folder, or a run's folder with `dataset/` in it. Nothing outside it is read.
    """

    def __init__(self, root: Path) -> None:
        self.root = _find(Path(root).expanduser())
        self._info = layout.read_info(self.root)
        self._cameras = camera_keys(self._info)
        self.spec = self._read_spec()
        self.episodes: list[Episode] = []
        self._rows: list[dict[str, Any]] = []
        self._read_episodes()

    def __len__(self) -> int:
        return len(self.episodes)

    def columns(self, index: int) -> dict[str, Array]:
        """Every column of an episode but its images: (length, channels) for vectors, else (length,)."""
        episode = self.episodes[index]
        path = self._data_file(episode)
        columns = tables.read_columns(path, episode.index, skip=list(self._cameras.values()))
        _require_length(path, episode, len(columns["episode_index"]))
        with tables.reading(path):
            for key, channels in [(STATE, self.spec.state), (ACTION, self.spec.action)]:
                if channels:
                    columns[key] = columns[key].reshape(episode.length, len(channels))
        return columns

    def frames(self, index: int, camera: str) -> Iterator[Image]:
        """An episode's RGB images, one for each row of `columns`, decoded as they are asked for."""
        if camera not in self._cameras:
            raise unknown_name("camera", camera, self._cameras)
        key = self._cameras[camera]
        read = self._video_frames if self._info.features[key].dtype == "video" else self._stored_frames
        return read(self.episodes[index], key)

    def _read_spec(self) -> RobotSpec:
        if (self.root / layout.SIDECAR).exists():
            return layout.read_sidecar(self.root)
        try:
            return spec_from_info(self._info)
        except ConfigError as error:
            raise ConfigError(f"{self.root / layout.INFO}: {error}") from error

    def _read_episodes(self) -> None:
        total = self._info.total_episodes
        # Sorting by length first keeps chunk-1000 after chunk-999.
        paths = sorted(self.root.glob("meta/episodes/*/*.parquet"), key=lambda p: (len(str(p.parent)), p))
        for path in paths:
            if len(self) == total:
                break
            rows = tables.read_rows(layout.inside(self.root, path), skip=("stats/", layout.HISTOGRAM_PREFIX))
            for row in rows[: total - len(self)]:
                with tables.reading(path):
                    self.episodes.append(_episode(row, len(self)))
                self._rows.append(row)
        if len(self) < total:
            raise ConfigError(
                f"The dataset in {self.root} is incomplete: {layout.INFO} counts {total} episodes, "
                f"and meta/episodes holds {len(self)}."
            )

    def _data_file(self, episode: Episode) -> Path:
        return self._file(episode, self._info.data_path, "data")

    def _file(self, episode: Episode, template: str, prefix: str, video_key: str = "") -> Path:
        row = self._rows[episode.index]
        with tables.reading(self.root / "meta/episodes"):
            chunk, file = int(row[f"{prefix}/chunk_index"]), int(row[f"{prefix}/file_index"])
        return layout.inside(self.root, layout.fill(template, chunk, file, video_key))

    def _video_frames(self, episode: Episode, key: str) -> Iterator[Image]:
        path = self._file(episode, self._info.video_path or layout.VIDEO_PATH, f"videos/{key}", key)
        with tables.reading(self.root / "meta/episodes"):
            start_s = float(self._rows[episode.index][f"videos/{key}/from_timestamp"])
        with tables.reading(path):
            yield from video.decode(path, start_s, episode.length, self._info.fps)

    def _stored_frames(self, episode: Episode, key: str) -> Iterator[Image]:
        """Images kept in the table, each as an encoded file's bytes or as its path."""
        path = self._data_file(episode)
        count = 0
        with tables.reading(path):
            for cell in tables.read_cells(path, episode.index, key):
                if (count := count + 1) > episode.length:
                    break
                yield _decode_image(cell["bytes"] or layout.inside(self.root, cell["path"]).read_bytes())
        _require_length(path, episode, count)


def _find(root: Path) -> Path:
    for folder in (root, root / "dataset"):
        with tables.reading(folder):
            if (folder / layout.INFO).is_file():
                return folder.resolve()
    cause = f"it has neither {layout.INFO} nor dataset/{layout.INFO}" if root.is_dir() else "no such folder"
    raise ConfigError(f"There is no dataset at {root}: {cause}.")


def _episode(row: dict[str, Any], index: int) -> Episode:
    if row["episode_index"] != index:
        raise ValueError(f"it has episode {row['episode_index']} where {index} should be")
    result = row.get(layout.RESULT_COLUMN)
    instruction = row["tasks"][0] if row["tasks"] else ""
    return Episode(index, int(row["length"]), instruction, None if result is None else json.loads(result))


def _require_length(path: Path, episode: Episode, found: int) -> None:
    if found != episode.length:
        raise ConfigError(
            f"{path} is damaged: it has {found} frames of episode {episode.index}, not {episode.length}."
        )


def _decode_image(encoded: bytes) -> Image:
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR) if encoded else None
    if image is None:
        raise ValueError("an image cannot be decoded")
    return cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
