"""Where things lie in a LeRobot dataset, and what its JSON files hold."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from policyloop.robot.data.columns import needs_format_2
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_json, write_atomically
from policyloop.robot.spec import Channel, RobotSpec

LEROBOT_VERSION, V21 = "v3.0", "v2.1"
V20 = "v2.0"
"""GR00T's. It is laid out as v2.1 is, without statistics of each episode."""
FORMAT = 2
"""The version of what policyloop adds to LeRobot's layout: the sidecar and the extra columns.

Format 2 adds the open episode, sensors, an action kind for each channel, and cameras whose key is not their
name. A dataset without those is written as format 1, which every release reads.
"""

INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
MODALITY = "meta/modality.json"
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


class UnknownVersion(ConfigError):
    """The dataset may well be whole, but it is of a version that cannot be read."""


class Feature(Struct):
    dtype: str
    shape: tuple[Count, ...]
    names: Any = None
    """Usually a list or null. Some datasets nest the list, or map each name to its index."""
    info: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    video_info: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    """Where older datasets have `info`."""

    @property
    def details(self) -> dict[str, Any]:
        return (self.video_info or {}) | (self.info or {})

    @property
    def is_depth(self) -> bool:
        return self.is_camera and any(map(self.details.get, ("is_depth_map", "video.is_depth_map")))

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
        return self.codebase_version.lower() in (V21, V20)

    def keys_of(self, *dtypes: str) -> list[str]:
        return [key for key, feature in self.features.items() if feature.dtype in dtypes]


class _Sidecar(Struct, omit_defaults=True):
    format: int
    spec: RobotSpec
    open_episode: Count | None = None


class _Versions(Struct):
    """Read first, since nothing else in a file of another version need look as we expect."""

    codebase_version: str = "none"
    storage_format: str | None = None
    format: int = FORMAT


def read_info(root: Path) -> Info:
    path = inside(root, INFO)
    found = read_json(path, _Versions)
    if found.codebase_version.lower() not in (LEROBOT_VERSION, V21, V20):
        raise UnknownVersion(
            f"{path} has codebase_version {found.codebase_version}, and only LeRobot {LEROBOT_VERSION}, "
            f"{V21} and {V20} are read."
        )
    if found.storage_format not in (None, "lerobot"):
        raise UnknownVersion(
            f"{path} has storage_format {found.storage_format}, and only Parquet tables and MP4s are read."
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
        if (root / relative).parent.resolve().is_relative_to(root) and _is_cached_blob(root, path):
            return root / relative
        raise ConfigError(
            f"The dataset in {root} points outside its folder, to {path}. "
            "If it is made of links, copy it with `cp -rL`."
        )
    return path


def _is_cached_blob(root: Path, path: Path) -> bool:
    """A snapshot in the Hub's cache is made of links, to files that the cache keeps under `blobs`."""
    if root.parent.name != "snapshots" or not root.parent.parent.name.startswith("datasets--"):
        return False
    return any(path.is_relative_to(folder / "blobs") for folder in root.parents[1:3])


def documents(root: Path) -> list[Path]:
    """The dataset's card and its licence, which go wherever it goes."""
    return [path for name in ("README*", "LICEN[CS]E*") for path in sorted(root.glob(name)) if path.is_file()]


def with_units(spec: RobotSpec, joints: str | None = None, gripper: str | None = None) -> RobotSpec:
    """`spec` with the units that the user declares, where the dataset has none."""

    def declared(channel: Channel) -> Channel:
        unit = gripper if "gripper" in channel.name.lower() else joints
        return replace(channel, unit=unit) if unit and channel.unit == UNKNOWN_UNIT else channel

    return replace(spec, state=tuple(map(declared, spec.state)), action=tuple(map(declared, spec.action)))
