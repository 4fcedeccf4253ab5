"""One episode's columns, as the page plots them."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from policyloop.robot.data.columns import ACTION, COMMAND, STATE
from policyloop.robot.spec import Array, Channel, RobotSpec, names

REQUESTED = "trace.requested_action"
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


class Video(Struct):
    camera: str
    url: str
    start_s: float
    width: int
    height: int


class Trace(Struct, kw_only=True):
    ticks: int
    rate_hz: float
    videos: list[Video]
    signals: list[Signal]
    score: list[float]
    """Empty if no monitor scored a tick."""
    threshold: list[float]
    requests: list[tuple[int, int | None]]
    """The tick of each, and the tick at which its chunk began to play, if it did."""
    chunks: list[tuple[int, int, int, int]]
    """A span, the number of the request that planned it, and its first row."""
    marks: dict[str, list[Span]]


def build_trace(columns: Mapping[str, Array], spec: RobotSpec, videos: list[Video]) -> Trace:
    chunk, row = columns["trace.chunk"], columns["trace.row"]
    starts = np.flatnonzero(np.diff(chunk, prepend=-2)).tolist()
    stretches = zip(starts, [*starts[1:], len(chunk)], strict=True)
    chunks = [
        (start, end, int(chunk[start]), int(row[start])) for start, end in stretches if chunk[start] >= 0
    ]
    first_played = {number: start for start, _, number, _ in reversed(chunks)}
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
        requests=[(tick, first_played.get(number)) for number, tick in enumerate(asked)],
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
    for channel in spec.action:
        name, unit = channel.name, channel.unit
        if spec.action_kind.is_incremental and not channel.is_gripper:
            unit += "/s" if spec.action_kind == "joint_velocity" else "/tick"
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
