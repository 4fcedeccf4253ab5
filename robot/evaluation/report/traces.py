"""One pass over a run's dataset: each episode's trace for the plots, and statistics for the findings."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec import Struct, ValidationError

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data import layout, tables
from policyloop.robot.data.columns import ACTION, COMMAND, REQUESTED, STATE, feature_keys
from policyloop.robot.data.quality import assess
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import DATASET, StoredRun, stored_results, unlisted
from policyloop.robot.evaluation.report.readings import (
    Extras,
    Plot,
    Text,
    Video,
    read_extras,
    read_readings,
    read_surprise,
    write_depth_videos,
)
from policyloop.robot.evaluation.report.videos import playable
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.spec import ActionKind, Array, Channel, RobotSpec, names

_MARKS = ("stalled", "clipped", "unreachable", "alarm", "disturbed")
Span = tuple[int, int]
"""The first tick, and the one after the last."""


class Signal(Struct, omit_defaults=True):
    """What belongs in one plot. NaN is written as null, which leaves a gap."""

    name: str
    unit: str
    requested: list[float] = []
    sent: list[float] = []
    measured: list[float] = []


class Trace(Struct, kw_only=True):
    ticks: int
    rate_hz: float
    videos: list[Video]
    signals: list[Signal]
    score: list[float]
    """Empty if no monitor scored a tick."""
    threshold: list[float]
    requests: list[tuple[int, int | None]]
    """The tick of each, and the tick at which its chunk began to be executed, if it did."""
    chunks: list[tuple[int, int, int, int]]
    """A span, the number of its request, and the index of its first action."""
    marks: dict[str, list[Span]]
    plots: list[Plot] = []
    """Of sensors, the reward and the policy's extra values."""
    texts: list[Text] = []
    """The extra values that are texts."""
    instructions: list[tuple[int, int, str]] = []
    """A span and its instruction. Empty if the episode has only one."""


def _build_trace(columns: Mapping[str, Array], spec: RobotSpec, videos: list[Video]) -> Trace:
    chunk, row = columns["trace.chunk"], columns["trace.row"]
    starts = np.flatnonzero(np.diff(chunk, prepend=-2)).tolist()
    stretches = zip(starts, [*starts[1:], len(chunk)], strict=True)
    chunks = [
        (start, end, int(chunk[start]), int(row[start])) for start, end in stretches if chunk[start] >= 0
    ]
    first_executed = {number: start for start, _, number, _ in reversed(chunks)}
    asked = np.flatnonzero(columns["trace.asked"]).tolist()
    score = columns["trace.monitor_score"]
    is_scored = np.isfinite(score).any()
    marks = {name: spans(columns[f"trace.{name}"]) for name in _MARKS}
    # As in the results, the wait for the first chunk is no stall.
    marks["starting"] = [span for span in marks["stalled"][:1] if span[0] == 0]
    marks["stalled"] = marks["stalled"][len(marks["starting"]) :]
    return Trace(
        ticks=len(chunk),
        rate_hz=spec.rate_hz,
        videos=videos,
        signals=_signals(columns, spec),
        score=_short(score) if is_scored else [],
        threshold=_short(columns["trace.monitor_threshold"]) if is_scored else [],
        requests=[(tick, first_executed.get(number)) for number, tick in enumerate(asked)],
        chunks=chunks,
        marks=marks | {"piloted": spans(columns["intervention"])},
    )


def spans(flags: Array) -> list[Span]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _signals(columns: Mapping[str, Array], spec: RobotSpec) -> list[Signal]:
    """A measurement shares a plot with an action only if both are positions."""
    state, requested = _by_name(columns, STATE, spec.state), _by_name(columns, REQUESTED, spec.action)
    sent, command = _by_name(columns, ACTION, spec.action), _by_name(columns, COMMAND, spec.command)
    signals = []
    for channel, kind in zip(spec.action, spec.action_kinds, strict=True):
        name, unit = channel.name, channel.unit
        if kind.is_incremental:
            unit += "/s" if kind is ActionKind.JOINT_VELOCITY else "/tick"
        measured = state.pop(name, []) if unit == channel.unit else []
        signals.append(Signal(name, unit, requested[name], sent[name], measured))
    return signals + [
        Signal(channel.name, channel.unit, sent=command.get(channel.name, []), measured=state[channel.name])
        for channel in spec.state
        if channel.name in state
    ]


def _by_name(columns: Mapping[str, Array], key: str, channels: tuple[Channel, ...]) -> dict[str, list[float]]:
    if not channels:
        return {}
    return dict(zip(names(channels), map(_short, columns[key].reshape(-1, len(channels)).T), strict=True))


def _short(values: Array) -> list[float]:
    """Five decimals are a hundredth of a millimetre, and a third of the text."""
    return list(values.astype(float).round(5).tolist())


@dataclass
class DatasetStatistics:
    """Empty for a run that was not recorded."""

    flags: dict[int, dict[str, str]] = field(default_factory=dict)
    """The quality flags of each episode that has a trace, by its number."""
    waits: list[int] = field(default_factory=list)
    """For each chunk that was executed, the ticks from its request until it began."""
    stalled_after_alarm: int = 0
    """Ticks of those stalls that began at an alarm."""
    clipped: Counter[str] = field(default_factory=Counter)
    """Ticks by channel."""
    problems: list[str] = field(default_factory=list)
    depth_problems: list[str] = field(default_factory=list)

    def add(self, trace: Trace, columns: Mapping[str, Array], spec: RobotSpec) -> None:
        self.waits += [began - asked for asked, began in trace.requests if began is not None]
        alarm = columns["trace.alarm"]
        self.stalled_after_alarm += sum(end - start for start, end in trace.marks["stalled"] if alarm[start])
        requested = columns[REQUESTED].reshape(columns[ACTION].shape).astype(float)
        changed = ~np.isclose(requested, columns[ACTION], atol=1e-6)
        counts = changed[columns["trace.clipped"]].sum(axis=0).tolist()
        self.clipped += Counter({channel.name: n for channel, n in zip(spec.action, counts, strict=True)})


def read_traces(
    run: StoredRun, page: Path, keep: Callable[[int, Trace], None], stem: str
) -> DatasetStatistics:
    """Hand each trace to `keep`, with its videos' addresses as seen from the folder `page`.

    Depth videos are written there, under names that begin with `stem`.
    What cannot be read is noted in `problems`: a damaged run is one that somebody wants to look at.
    Episodes that a crash kept out of `results.json` are added to `run.results`.
    """
    statistics = DatasetStatistics()
    if not (run.root / DATASET / ("" if run.results.episodes else layout.INFO)).exists():
        return statistics
    try:
        dataset = Dataset(run.root / DATASET)
    except ConfigError as error:
        return DatasetStatistics(problems=[str(error)])
    try:
        if missing := unlisted(run.results, stored_results(dataset)):
            run.results.episodes += missing
            run.results.summary = summarise(run.results.episodes)
    except ValidationError as error:
        statistics.problems.append(f"{dataset.root} has episodes that are not of this run: {error}.")
    for index, result in enumerate(run.results.episodes):
        try:
            stored = dataset.episodes[index].result if index < len(dataset) else None
            if stored is None or (stored.get("seed"), stored.get("ticks")) != (result.seed, result.ticks):
                raise ConfigError(f"Episode {index} of the results is not that of {dataset.root}.")
            columns = dataset.columns(index)
            with tables.reading(dataset.data_file(index)):
                extras = read_extras(columns)
                trace = _build_trace(columns, dataset.spec, _videos(dataset, index, extras, page))
                trace.plots, trace.texts = read_readings(dataset, columns, extras, result.reward is not None)
            trace.instructions = _instructions(result)
            try:
                with tables.reading(dataset.root / "videos"):
                    trace.videos += write_depth_videos(dataset, index, columns, page, f"{stem}-{index}")
            except ConfigError as error:  # The cameras and the plots are still worth showing.
                statistics.depth_problems.append(str(error))
        except ConfigError as error:
            statistics.problems.append(str(error))
            continue
        statistics.add(trace, columns, dataset.spec)
        statistics.flags[index] = assess(columns, stored, dataset.spec.rate_hz).flags
        keep(index, trace)
    return statistics


def _instructions(result: EpisodeResult) -> list[tuple[int, int, str]]:
    if not result.instruction_changes:
        return []
    starts, texts = zip((0, result.instruction), *result.instruction_changes, strict=True)
    return list(zip(starts, [*starts[1:], result.ticks], texts, strict=True))


def _videos(dataset: Dataset, index: int, extras: Extras, page: Path) -> list[Video]:
    videos, keys = [], feature_keys(dataset.spec, dataset.info.features).cameras
    for camera in dataset.spec.cameras:
        url, start_s = playable(dataset.clip(index, keys[camera.name]), page)
        surprise = read_surprise(extras, camera.name)
        videos.append(Video(camera.name, url, start_s, camera.width, camera.height, surprise))
    return videos
