"""One pass over a run's dataset: each episode's trace and quality, and what the findings need of them."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import numpy as np
from msgspec import ValidationError

from policyloop.robot.data import layout, tables
from policyloop.robot.data.columns import ACTION
from policyloop.robot.data.quality import assess
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import DATASET, StoredRun, stored_results, unlisted
from policyloop.robot.evaluation.report.trace import REQUESTED, Trace, Video, build_trace
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.spec import Array, RobotSpec


@dataclass
class Recording:
    """Empty for a run that was not recorded."""

    flags: dict[int, dict[str, str]] = field(default_factory=dict)
    """The quality flags of each episode that has a trace, by its number."""
    waits: list[int] = field(default_factory=list)
    """For each chunk that was played, the ticks from its request until it began."""
    stalled_after_alarm: int = 0
    """Ticks of those stalls that began at an alarm."""
    clipped: Counter[str] = field(default_factory=Counter)
    """Ticks by channel."""
    problems: list[str] = field(default_factory=list)

    def add(self, trace: Trace, columns: Mapping[str, Array], spec: RobotSpec) -> None:
        self.waits += [played - asked for asked, played in trace.requests if played is not None]
        alarm = columns["trace.alarm"]
        self.stalled_after_alarm += sum(end - start for start, end in trace.marks["stalled"] if alarm[start])
        requested = columns[REQUESTED].reshape(columns[ACTION].shape).astype(float)
        changed = ~np.isclose(requested, columns[ACTION], atol=1e-6)
        counts = changed[columns["trace.clipped"]].sum(axis=0).tolist()
        self.clipped += Counter({channel.name: n for channel, n in zip(spec.action, counts, strict=True)})


def read_recording(run: StoredRun, page: Path, keep: Callable[[int, Trace], None]) -> Recording:
    """Hand each trace to `keep`, with its videos' addresses as seen from the folder `page`.

    What cannot be read is noted in `problems`: a damaged run is one that somebody wants to look at.
    Episodes that a crash kept out of `results.json` are added to `run.results`.
    """
    recording = Recording()
    if not (run.root / DATASET / ("" if run.results.episodes else layout.INFO)).exists():
        return recording
    try:
        dataset = Dataset(run.root / DATASET)
    except ConfigError as error:
        return Recording(problems=[str(error)])
    try:
        if missing := unlisted(run.results, stored_results(dataset)):
            run.results.episodes += missing
            run.results.summary = summarise(run.results.episodes)
    except ValidationError as error:
        recording.problems.append(f"{dataset.root} has episodes that are not of this run: {error}.")
    for index, result in enumerate(run.results.episodes):
        try:
            stored = dataset.episodes[index].result if index < len(dataset) else None
            if stored is None or (stored.get("seed"), stored.get("ticks")) != (result.seed, result.ticks):
                raise ConfigError(f"Episode {index} of the results is not that of {dataset.root}.")
            columns = dataset.columns(index)
            with tables.reading(dataset.data_file(index)):
                trace = build_trace(columns, dataset.spec, _videos(dataset, index, page))
        except ConfigError as error:
            recording.problems.append(str(error))
            continue
        recording.add(trace, columns, dataset.spec)
        recording.flags[index] = assess(columns, stored, dataset.spec.rate_hz).flags
        keep(index, trace)
    return recording


def _videos(dataset: Dataset, index: int, page: Path) -> list[Video]:
    videos = []
    for camera in dataset.spec.cameras:
        clip = dataset.clip(index, layout.CAMERA_PREFIX + camera.name)
        url = quote(os.fsencode(os.path.relpath(clip.path, page)))
        videos.append(Video(camera.name, url, clip.start_s, camera.width, camera.height))
    return videos
