"""Where things lie in a LeRobot dataset, what its JSON files hold, and what they tell about the robot."""

import logging
import math
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from policyloop.robot.data.columns import ACTION, STATE, needs_format_2
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json, write_atomically
from policyloop.robot.spec import Camera, Channel, RobotSpec

LEROBOT_VERSION, V21 = "v3.0", "v2.1"
FORMAT = 2
"""The version of what policyloop adds to LeRobot's layout: the sidecar and the extra columns.

Format 2 adds the open episode, sensors, an action kind for each channel, and cameras whose key is not their
name. A dataset without those is written as format 1, which every release reads.
"""

INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
SIDECAR = "meta/policyloop.json"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000

V21_TASKS = "meta/tasks.jsonl"
V21_EPISODES = "meta/episodes.jsonl"
V21_EPISODE_STATS = "meta/episodes_stats.jsonl"
V21_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V21_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

CAMERA_PREFIX = "observation.images."
RESULT_COLUMN = "policyloop/result"
HISTOGRAM_PREFIX = "policyloop/histogram/"

Count = Annotated[int, Meta(ge=0)]

UNKNOWN_UNIT = "unknown"
_WHOLE_VECTOR = re.compile("action|state|joint|motor|qpos", re.IGNORECASE)
"""One such name for several numbers, like openpi's ["actions"], labels the vector and names no joint."""

log = logging.getLogger(__name__)


class UnknownVersion(ConfigError):
    """The dataset may well be whole, but it is of a version that cannot be read."""


class Feature(Struct):
    dtype: str
    shape: tuple[Count, ...]
    names: Any = None
    """Usually a list or null. Some datasets nest the list, or map each name to its index."""
    info: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")


class Info(Struct, kw_only=True):
    """`meta/info.json`. Files of episodes beyond its totals are not part of the dataset."""

    codebase_version: str = LEROBOT_VERSION
    robot_type: str | None = None
    fps: Annotated[int, Meta(gt=0)] | Annotated[float, Meta(gt=0, le=1e6)]
    total_episodes: Count
    total_frames: Count = 0
    total_tasks: Count = 0
    chunks_size: Annotated[int, Meta(gt=0)] = FILES_PER_CHUNK
    data_files_size_in_mb: int | float = 100
    video_files_size_in_mb: int | float = 200
    splits: dict[str, str] = {}
    data_path: str = DATA_PATH
    video_path: str | None = None
    features: dict[str, Feature]

    @property
    def is_v21(self) -> bool:
        return self.codebase_version.lower() == V21

    def keys_of(self, *dtypes: str) -> list[str]:
        return [key for key, feature in self.features.items() if feature.dtype in dtypes]


class _Sidecar(Struct, omit_defaults=True):
    format: int
    spec: RobotSpec
    open_episode: Count | None = None


class _Versions(Struct):
    """Read first, since nothing else in a file of another version need look as we expect."""

    codebase_version: str = "none"
    format: int = FORMAT


def read_info(root: Path) -> Info:
    path = inside(root, INFO)
    version = read_json(path, _Versions).codebase_version
    if version.lower() not in (LEROBOT_VERSION, V21):
        raise UnknownVersion(
            f"{path} has codebase_version {version}, and only LeRobot {LEROBOT_VERSION} and {V21} are read."
        )
    return read_json(path, Info)


def read_sidecar(root: Path) -> RobotSpec:
    return _read_sidecar(root).spec


def read_open_episode(root: Path) -> int | None:
    """The episode that is still growing, or was when its recording died. It need not be counted yet."""
    return _read_sidecar(root).open_episode


def _read_sidecar(root: Path) -> _Sidecar:
    path = inside(root, SIDECAR)
    if (found := read_json(path, _Versions).format) > FORMAT:
        raise UnknownVersion(
            f"{path} has format {found}, and this policyloop reads up to {FORMAT}. Upgrade it."
        )
    return read_json(path, _Sidecar)


def write_sidecar(root: Path, spec: RobotSpec, open_episode: int | None = None) -> None:
    is_plain = open_episode is None and not needs_format_2(spec)
    write_json(root / SIDECAR, _Sidecar(1 if is_plain else FORMAT, spec, open_episode))


def write_json(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def episode_file(template: str, episode: int, video_key: str = "") -> str:
    """A recorded episode has files of its own, so that committing it rewrites no other episode."""
    return fill(template, *divmod(episode, FILES_PER_CHUNK), video_key)


def fill(template: str, chunk_index: int, file_index: int, video_key: str = "") -> str:
    """Like `str.format`, but for an untrusted template: it knows a few fields and a padded width.

    In v2.1, the number of a file is that of its episode.
    """
    numbers = {"chunk_index": chunk_index, "file_index": file_index}
    numbers |= {"episode_chunk": chunk_index, "episode_index": file_index}
    field = "{(" + "|".join(numbers) + r"):?(\d{0,2}d?)}"
    path = re.sub(field, lambda match: format(numbers[match[1]], match[2]), template)
    return path.replace("{video_key}", video_key)


def inside(root: Path, relative: str | Path) -> Path:
    """`root / relative`, unless that leads out of `root`, by its spelling or through a link."""
    try:
        path = (root / relative).resolve()
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"The dataset in {root} names an unusable path {relative!r}: {error}.") from error
    if not path.is_relative_to(root.resolve()):
        raise ConfigError(
            f"The dataset in {root} points outside its folder, to {path}. "
            "If it is made of links, copy it with `cp -rL`."
        )
    return path


def camera_keys(info: Info) -> dict[str, str]:
    """The feature key of each camera, by the camera's name."""
    keys = [key for key, feature in info.features.items() if feature.is_camera]
    return {key.removeprefix(CAMERA_PREFIX).removeprefix("observation."): key for key in keys}


def spec_from_info(info: Info) -> RobotSpec:
    """LeRobot stores no units, limits or action kind. Actions are taken to be joint positions."""
    if ACTION not in info.features:
        raise ConfigError(f"There is no '{ACTION}' feature, only {', '.join(info.features) or 'none'}.")
    return RobotSpec(
        name=info.robot_type or "unknown",
        rate_hz=float(info.fps),
        state=_channels(STATE, info.features[STATE]) if STATE in info.features else (),
        action=_channels(ACTION, info.features[ACTION]),
        cameras=tuple(_camera(name, info.features[key]) for name, key in camera_keys(info).items()),
    )


def _channels(key: str, feature: Feature) -> tuple[Channel, ...]:
    """Only a feature that names no joints gets `joint_0` and so on, which replay matches by order."""
    width = math.prod(feature.shape)
    try:
        names = _column_names(feature.names, width) or [f"joint_{index}" for index in range(width)]
    except ValueError as error:
        # No robot has these joints, so nothing is driven by a guess, and the dataset can still be read.
        names = [f"unreadable_name_{index}" for index in range(width)]
        log.warning(
            f"The names of '{key}' in {INFO} cannot be matched to its {width} columns: {error}. "
            "No robot's joints will match them. Correct the file, with one name for each column."
        )
    return tuple(Channel(name, UNKNOWN_UNIT) for name in names)


def _column_names(declared: object, width: int) -> list[str]:
    """A name for each column, or none at all. Raises ValueError if `declared` says something else."""
    entries = [] if declared is None else _entries(declared)
    if not entries or (len(entries) == 1 < width and _WHOLE_VECTOR.search(entries[0][0])):
        return []
    if len(entries) != width:
        raise ValueError(f"there are {len(entries)} names")
    if (indices := {index for _, index in entries}) != {None}:
        if indices != set(range(width)):
            raise ValueError(f"their indices are not 0 to {width - 1}, each once")
        entries.sort(key=lambda entry: entry[1] or 0)
    names = [name.removesuffix(".pos") for name, _ in entries]
    # LIBERO calls two columns "gripper". Neither may pass for the gripper, and the rest keep their names.
    names = [f"{name}_{index}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    if len(set(names)) < width:
        raise ValueError("some of them are repeated")
    return names


def _entries(node: object) -> list[tuple[str, int | None]]:
    """Each name within lists, groups, {name: index} and {index: name}, with its index if it has one."""
    if isinstance(node, str) and node:
        return [(node, None)]
    if isinstance(node, list):
        return [entry for item in node for entry in _entries(item)]
    if not isinstance(node, dict):
        raise ValueError(f"{node!r} is not a name")
    entries: list[tuple[str, int | None]] = []
    for key, value in node.items():
        if key and (index := _index(value)) is not None:
            entries.append((key, index))
        elif isinstance(value, str) and value and (index := _index(key)) is not None:
            entries.append((value, index))
        elif isinstance(value, list | dict):
            entries += _entries(value)
        elif value is not None or len(node) > 1:  # {"motors": null} names nothing.
            raise ValueError(f"'{key}' has {value!r} for an index")
    return entries


def _index(value: object) -> int | None:
    match = re.fullmatch(r"([0-9]+)(\.0)?", str(value))
    return int(match[1]) if match else None


def _camera(name: str, feature: Feature) -> Camera:
    if len(feature.shape) != 3:
        raise ConfigError(f"The shape of camera '{name}' must have 3 numbers, not {list(feature.shape)}.")
    is_channels_first = feature.shape[0] in (1, 3) and feature.shape[2] not in (1, 3)
    height, width = feature.shape[1:] if is_channels_first else feature.shape[:2]
    return Camera(name, height, width)


def with_units(spec: RobotSpec, joints: str | None = None, gripper: str | None = None) -> RobotSpec:
    """`spec` with the units that the user declares, where the dataset has none."""

    def declared(channel: Channel) -> Channel:
        unit = gripper if "gripper" in channel.name.lower() else joints
        return replace(channel, unit=unit) if unit and channel.unit == UNKNOWN_UNIT else channel

    return replace(spec, state=tuple(map(declared, spec.state)), action=tuple(map(declared, spec.action)))
