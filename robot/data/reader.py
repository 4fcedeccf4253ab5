"""Read any LeRobot dataset, an episode at a time."""

import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import cv2
import msgspec
import numpy as np
import PIL.Image

from policyloop.robot.data import features, hub, kinds, layout, tables, video
from policyloop.robot.data.columns import ACTION, STATE, feature_keys
from policyloop.robot.data.depth import Quantizer
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import Array, Image, RobotSpec

_TASK_KEYS = ("task_index", "annotation.human.action.task_description", "annotation.human.task_description")
"""LeRobot's column, or else GR00T's. All hold numbers of tasks."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Episode:
    index: int
    length: int
    instruction: str
    """The task of its first frame."""
    result: dict[str, Any] | None
    """What was given to `Recorder.commit`; None if another program recorded the episode."""


class Dataset:
    """The episodes that were committed when it was opened. Missing or damaged files raise `ConfigError`.

    `root` is the dataset's folder, a run's folder with `dataset/` in it, or an id on the Hugging Face Hub.
    Nothing outside it is read. `columns` names the features of the "state" and the "action", where they
    have none of the usual names. A list of features is joined in order.
    """

    def __init__(self, root: Path, columns: features.ColumnChoice | None = None) -> None:
        self.root = find_root(root)
        self.info = layout.read_info(self.root)
        self.is_ours = (self.root / layout.SIDECAR).exists()
        """Whether policyloop wrote it, so that its units are known."""
        self._chosen = columns
        self.vectors = features.find_vectors(self.info, columns)
        """The features that `state` and `action` are read from."""
        self.keys = features.reading_keys(self.info, self.vectors)
        """The feature of each of the `cameras` and `sensors`, by name."""
        if self.is_ours:
            if self.vectors != features.find_vectors(self.info):
                raise ConfigError(f"{self.root} states its own robot, so its columns cannot be chosen.")
            self.keys = feature_keys(self.spec, self.info.features)
        self.open_episode = layout.read_open_episode(self.root) if self.is_ours else None
        """The episode that is still being recorded, or was when its recording died."""
        self._task_key = next((key for key in _TASK_KEYS if key in self.info.features), _TASK_KEYS[0])
        self._first_tasks: dict[Path, dict[int, int]] = {}
        self.episodes: list[Episode] = []
        self.records: list[dict[str, Any]] = []
        """Each episode's row of metadata, in v3.0's terms and without its statistics."""
        for path, record in tables.read_records(self.root, self.info):
            self.records.append(record)
            with tables.reading(path):
                self.episodes.append(self._episode(record, len(self)))

    def __len__(self) -> int:
        return len(self.episodes)

    @cached_property
    def spec(self) -> RobotSpec:
        """The robot. A dataset without actions has none, though it can be read, checked and copied."""
        if self.is_ours:
            return layout.read_sidecar(self.root)
        try:
            spec = features.spec_from_info(self.info, self._chosen)
        except ConfigError as error:
            raise ConfigError(f"{self.root / layout.INFO}: {error}") from error
        spec = kinds.with_relative_parts(spec, self.root, self.info, self.vectors.action)
        words = ("state", "pos", "joint", "proprio")
        others = [key for key in self.info.features if key not in self.vectors.action]
        alike = [key for key in others if any(word in key.lower() for word in words)]
        if alike and not spec.state:
            log.warning(
                f"{self.root} has no '{STATE}', so no state is read. If it is in {', '.join(alike)}, "
                "name it with the key columns.state."
            )
        return spec

    def columns(self, index: int) -> dict[str, Array]:
        """Every column of an episode but its images: (length, *shape) for arrays, else (length,).

        The state and the action are also under LeRobot's names, whatever the dataset calls them.
        """
        stored, vectors = self.stored_columns(index), {}
        with tables.reading(self.data_file(index)):
            for role, keys in [(STATE, self.vectors.state), (ACTION, self.vectors.action)]:
                if keys:
                    shapes = {
                        key: (len(stored[key]), np.prod(self.info.features[key].shape, dtype=int))
                        for key in keys
                    }
                    vectors[role] = np.hstack([stored[key].reshape(shapes[key]) for key in keys])
        return stored | vectors

    def stored_columns(self, index: int) -> dict[str, Array]:
        """As `columns`, with only the dataset's own names and shapes."""
        episode = self.episodes[index]
        path = self.data_file(episode.index)
        if episode.index == self.open_episode:
            columns = tables.to_columns(tables.read_parts(path, episode.index, episode.length))
        else:
            columns = tables.read_columns(path, episode.index, skip=self.info.keys_of("video", "image"))
        _require_length(path, episode, len(columns["episode_index"]))
        return columns

    def tasks(self, index: int) -> list[str]:
        """The task of each of an episode's frames."""
        episode, columns = self.episodes[index], self.stored_columns(index)
        if self._task_key not in columns:
            return [episode.instruction] * episode.length
        return [self._task_text(number) for number in columns[self._task_key].ravel().tolist()]

    def frames(self, index: int, camera: str) -> Iterator[Image]:
        """An episode's RGB images, one for each row of `columns`, decoded as they are asked for."""
        if camera not in self.keys.cameras:
            raise unknown_name("camera", camera, self.keys.cameras)
        return self.pixels(index, self.keys.cameras[camera])

    def readings(self, index: int, sensor: str) -> Iterator[Array]:
        """A sensor's arrays, one for each row of `columns`. Depth is in metres, and 0 is no reading."""
        if sensor not in self.keys.sensors:
            raise unknown_name("sensor", sensor, self.keys.sensors)
        key = self.keys.sensors[sensor]
        if key in self.info.keys_of("video", "image") and not self.is_ours:
            return self.pixels(index, key)
        wanted = next(each for each in self.spec.sensors if each.name == sensor)
        if key in self.info.keys_of("video", "image"):
            return (frame.reshape(wanted.shape).astype(wanted.dtype) for frame in self.pixels(index, key))
        columns = self.stored_columns(index)
        with tables.reading(self.data_file(index)):
            return iter(columns[key].reshape(-1, *wanted.shape).astype(wanted.dtype))

    def pixels(self, index: int, key: str) -> Iterator[Array]:
        """An episode's frames of the video or image feature `key`: RGB, or depth in metres."""
        episode, feature = self.episodes[index], self.info.features[key]
        if feature.dtype == "video":
            return self._video_frames(episode, key)
        unit = feature.details.get("depth_unit")
        decode = (lambda encoded: _decode_depth(encoded, unit)) if feature.is_depth else _decode_image
        return self._stored_frames(episode, key, decode)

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

    @cached_property
    def _tasks(self) -> dict[int, str]:
        return tables.read_tasks(self.root, self.info)

    def _task_text(self, number: int) -> str:
        if number not in self._tasks:
            raise ConfigError(f"{self.root} is damaged: a frame has task {number}, which it does not list.")
        return self._tasks[number]

    def _episode(self, row: dict[str, Any], index: int) -> Episode:
        if row["episode_index"] != index:
            raise ValueError(f"it has episode {row['episode_index']} where {index} should be")
        result = msgspec.json.decode(row.get(layout.RESULT_COLUMN) or "null", type=dict[str, Any] | None)
        listed = row.get("tasks") or []
        listed = [
            task for task in (listed if isinstance(listed, list) else [listed]) if isinstance(task, str)
        ]
        instruction = listed[0] if listed else ""
        if len(listed) != 1:  # LeRobot lists several tasks in no order, and needs no list at all.
            # A damaged table is reported when its episode is read. Until then the others can be used.
            with suppress(ConfigError, KeyError):
                if (path := self.data_file(index)) not in self._first_tasks:
                    self._first_tasks[path] = tables.read_first_tasks(path, self._task_key)
                instruction = self._task_text(self._first_tasks[path][index])
        return Episode(index, int(row["length"]), instruction, result)

    def _file(self, index: int, template: str, prefix: str, video_key: str = "") -> Path:
        record = self.records[index]
        with tables.reading(self.root / "meta/episodes"):
            chunk, file = int(record[f"{prefix}/chunk_index"]), int(record[f"{prefix}/file_index"])
        return layout.inside(self.root, layout.fill(template, chunk, file, video_key))

    def _video_frames(self, episode: Episode, key: str) -> Iterator[Array]:
        clip, feature = self.clip(episode.index, key), self.info.features[key]
        with tables.reading(clip.path):
            if not feature.is_depth:
                yield from video.decode(clip)
                return
            # The lowest code is what a pixel without a reading gets, and it decodes as the nearest depth.
            nearest = np.float32(Quantizer.from_info(feature.details).depth_min)
            for frame in video.decode_depth(clip, feature.details):
                yield np.where(frame > nearest, frame, np.float32(0))

    def _stored_frames(self, episode: Episode, key: str, decode: Callable[[bytes], Array]) -> Iterator[Array]:
        path = self.data_file(episode.index)
        count = 0
        with tables.reading(path):
            for cell in tables.read_cells(path, episode.index, key):
                if (count := count + 1) > episode.length:
                    break
                yield decode(self.image_bytes(cell))
        _require_length(path, episode, count)


def open_datasets(paths: Sequence[Path], columns: features.ColumnChoice | None) -> list[Dataset]:
    """Several datasets with one choice of `columns`, which applies to each that has those columns."""
    roots = [find_root(path) for path in paths]
    choices: list[dict[str, Any]] = [{} for _ in roots]
    for role, keys in (columns or {}).items():
        wanted = {keys} if isinstance(keys, str) else set(keys or ())
        holders = [at for at, root in enumerate(roots) if wanted <= layout.read_info(root).features.keys()]
        for at in holders or [0]:  # If none has them, the first one says so.
            choices[at][role] = keys
    return [Dataset(root, chosen) for root, chosen in zip(roots, choices, strict=True)]


def find_root(root: Path) -> Path:
    """The dataset's own folder, given that, a run's, or a Hub id."""
    root = Path(root).expanduser()
    with tables.reading(root):
        root = root if root.exists() else hub.fetch(root) or root
    for folder in (root, root / "dataset"):
        with tables.reading(folder):
            if (folder / layout.INFO).is_file():
                return folder.resolve()
    cause = f"it has neither {layout.INFO} nor dataset/{layout.INFO}" if root.is_dir() else "no such folder"
    raise ConfigError(f"There is no dataset at {root}: {cause}.")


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


def _decode_depth(encoded: bytes, unit: str | None) -> Array:
    """Where no unit is stated, LeRobot takes whole numbers for millimetres and others for metres."""
    values = np.asarray(PIL.Image.open(io.BytesIO(encoded), formats=("TIFF", "PNG")))
    if values.ndim != 2:
        raise ValueError(f"a depth image has the shape {values.shape}")
    is_mm = unit == "mm" if unit else values.dtype.kind != "f"
    metres = values.astype(np.float32) / np.float32(1000 if is_mm else 1)
    return np.where(np.isfinite(metres), metres, np.float32(0))
