"""The metadata of a copied dataset, in each of LeRobot's two layouts. `meta/info.json` goes last."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from policyloop.robot.data import contents, layout, tables
from policyloop.robot.data.contents import Record
from policyloop.robot.data.modality import modality
from policyloop.robot.data.stats import Stats
from policyloop.robot.spec import Array, RobotSpec


class Entry(NamedTuple):
    """What is known of a copied episode, whichever the layout."""

    record: Record
    stats: dict[str, Stats]
    histograms: dict[str, Array]


def episode_file(version: str, episode: int, video_key: str = "") -> str:
    """The episode's table, or its video of that key."""
    if version == layout.V21:
        template = layout.V21_VIDEO_PATH if video_key else layout.V21_DATA_PATH
        return layout.fill(template, episode // layout.FILES_PER_CHUNK, episode, video_key)
    return layout.episode_file(layout.VIDEO_PATH if video_key else layout.DATA_PATH, episode, video_key)


def write_v30(root: Path, info: layout.Info, tasks: Sequence[str], entries: Sequence[Entry]) -> None:
    rows, start = [], 0
    for record, stats, histograms in entries:
        row = record | {"dataset_from_index": start, "dataset_to_index": (start := start + record["length"])}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        videos = [f"videos/{key}" for key in info.keys_of("video")]
        place = divmod(record["episode_index"], layout.FILES_PER_CHUNK)
        for prefix in ["data", *videos]:
            row[f"{prefix}/chunk_index"], row[f"{prefix}/file_index"] = place
        for prefix in videos:
            row |= {f"{prefix}/from_timestamp": 0.0, f"{prefix}/to_timestamp": record["length"] / info.fps}
        row |= {layout.HISTOGRAM_PREFIX + key: pixels.tolist() for key, pixels in histograms.items()}
        rows.append(row | {f"stats/{key}/{name}": stats[key][name] for key in stats for name in stats[key]})
    tables.write_rows(root / layout.episode_file(layout.EPISODES_PATH, 0), rows)
    tables.write_tasks(root / layout.TASKS, tasks)
    video_path = layout.VIDEO_PATH if info.keys_of("video") else None
    layout.write_json(root / layout.INFO, msgspec.structs.replace(info, video_path=video_path))


def write_v21(
    root: Path, info: layout.Info, tasks: Sequence[str], entries: Sequence[Entry], spec: RobotSpec
) -> None:
    stats = ({"episode_index": index, "stats": entry.stats} for index, entry in enumerate(entries))
    contents.write_lines(root / layout.V21_EPISODES, (entry.record for entry in entries))
    contents.write_lines(root / layout.V21_EPISODE_STATS, stats)
    contents.write_lines(
        root / layout.V21_TASKS, ({"task_index": index, "task": task} for index, task in enumerate(tasks))
    )
    layout.write_json(root / "meta/modality.json", modality(spec, info))
    videos = len(info.keys_of("video"))
    content: dict[str, Any] = msgspec.to_builtins(info) | {
        "codebase_version": layout.V21,
        "total_videos": videos * len(entries),
        "total_chunks": math.ceil(len(entries) / info.chunks_size),
        "data_path": layout.V21_DATA_PATH,
        "video_path": layout.V21_VIDEO_PATH if videos else None,
    }
    del content["data_files_size_in_mb"], content["video_files_size_in_mb"]
    layout.write_json(root / layout.INFO, content)
