"""Read any LeRobot v3.0 or v2.1 dataset, an episode at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import msgspec
import numpy as np

from policyloop.robot.data import layout, tables, video
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.layout import camera_keys, spec_from_info
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array, Image, RobotSpec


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
        self.root = find_root(root)
        self.info = layout.read_info(self.root)
        self._cameras = camera_keys(self.info)
        self.is_ours = (self.root / layout.SIDECAR).exists()
        """Whether policyloop wrote it, so that its units are known."""
        self.spec = self._read_spec()
        self.open_episode = layout.read_open_episode(self.root) if self.is_ours else None
        """The episode that is still being recorded, or was when its recording died."""
        self.episodes: list[Episode] = []
        self.records: list[dict[str, Any]] = []
        """Each episode's row of metadata, in v3.0's terms and without its statistics."""
        for path, record in tables.read_records(self.root, self.info):
            with tables.reading(path):
                self.episodes.append(_episode(record, len(self)))
            self.records.append(record)

    def __len__(self) -> int:
        return len(self.episodes)

    def columns(self, index: int) -> dict[str, Array]:
        """Every column of an episode but its images: (length, channels) for vectors, else (length,)."""
        episode = self.episodes[index]
        path = self.data_file(episode.index)
        if episode.index == self.open_episode:
            columns = tables.to_columns(tables.read_parts(path, episode.index, episode.length))
        else:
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
        read = self._video_frames if self.info.features[key].dtype == "video" else self._stored_frames
        return read(self.episodes[index], key)

    def data_file(self, index: int) -> Path:
        """The table that holds an episode, perhaps among others."""
        return self._file(index, self.info.data_path, "data")

    def clip(self, index: int, key: str) -> video.Clip:
        """Where an episode's frames of the video feature `key` lie."""
        path = self._file(index, self.info.video_path or layout.VIDEO_PATH, f"videos/{key}", key)
        with tables.reading(self.root / "meta/episodes"):
            start_s = float(self.records[index][f"videos/{key}/from_timestamp"])
        return video.Clip(path, start_s, self.episodes[index].length, self.info.fps)

    def image_bytes(self, cell: dict[str, Any]) -> bytes:
        """The encoded file behind an image that is kept in the table, as its bytes or as its path."""
        return cell["bytes"] or layout.inside(self.root, cell["path"]).read_bytes()

    def _read_spec(self) -> RobotSpec:
        if self.is_ours:
            return layout.read_sidecar(self.root)
        try:
            return spec_from_info(self.info)
        except ConfigError as error:
            raise ConfigError(f"{self.root / layout.INFO}: {error}") from error

    def _file(self, index: int, template: str, prefix: str, video_key: str = "") -> Path:
        record = self.records[index]
        with tables.reading(self.root / "meta/episodes"):
            chunk, file = int(record[f"{prefix}/chunk_index"]), int(record[f"{prefix}/file_index"])
        return layout.inside(self.root, layout.fill(template, chunk, file, video_key))

    def _video_frames(self, episode: Episode, key: str) -> Iterator[Image]:
        clip = self.clip(episode.index, key)
        with tables.reading(clip.path):
            yield from video.decode(clip)

    def _stored_frames(self, episode: Episode, key: str) -> Iterator[Image]:
        path = self.data_file(episode.index)
        count = 0
        with tables.reading(path):
            for cell in tables.read_cells(path, episode.index, key):
                if (count := count + 1) > episode.length:
                    break
                yield _decode_image(self.image_bytes(cell))
        _require_length(path, episode, count)


def find_root(root: Path) -> Path:
    """The dataset's own folder, given that or a run's."""
    root = Path(root).expanduser()
    for folder in (root, root / "dataset"):
        with tables.reading(folder):
            if (folder / layout.INFO).is_file():
                return folder.resolve()
    cause = f"it has neither {layout.INFO} nor dataset/{layout.INFO}" if root.is_dir() else "no such folder"
    raise ConfigError(f"There is no dataset at {root}: {cause}.")


def _episode(row: dict[str, Any], index: int) -> Episode:
    if row["episode_index"] != index:
        raise ValueError(f"it has episode {row['episode_index']} where {index} should be")
    result = msgspec.json.decode(row.get(layout.RESULT_COLUMN) or "null", type=dict[str, Any] | None)
    instruction = row["tasks"][0] if row["tasks"] else ""
    return Episode(index, int(row["length"]), instruction, result)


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
