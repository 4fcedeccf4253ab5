"""An episode's video into a file of its own, with the very same compressed frames wherever possible."""

import logging
import os
from collections.abc import Iterator
from fractions import Fraction
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.frame import PictureType

from policyloop.robot.data import tables
from policyloop.robot.data.video import KEYFRAME_EVERY, SMALL_CRF, Clip, opened, raw_frames
from policyloop.robot.files import draft_of, make_folder, publish

logger = logging.getLogger(__name__)

_ENCODERS = {"av1": "libsvtav1"}
"""Where FFmpeg's name for a format does not choose the encoder that LeRobot uses."""


def cut(clip: Clip, path: Path) -> None:
    """Write `clip` to `path`, starting at time 0. That may be the clip's own file."""
    make_folder(path.parent)
    with tables.reading(clip.path):
        is_copyable = _stands_alone(clip)
        if not is_copyable:
            sum(1 for _ in raw_frames(clip))  # Tell a damaged source from an output that cannot be written.
    if not is_copyable:
        logger.warning(
            f"The episode at {clip.start_s:.2f} s of {clip.path} shares compressed frames with its "
            "neighbours, so it is encoded anew."
        )
    try:
        (_copy if is_copyable else _encode)(clip, draft_of(path))
        publish(path)
    finally:
        draft_of(path).unlink(missing_ok=True)


def _stands_alone(clip: Clip) -> bool:
    """Whether a keyframe opens the clip, and all its packets follow with no stranger among them."""
    with opened(clip.path, clip.start_s) as (container, stream):
        packets = _packets(clip, container, stream)
        rows = [(_row(clip, packet), packet.is_keyframe) for packet in packets]
    return rows[:1] == [(0, True)] and sorted(row for row, _ in rows) == list(range(clip.length))


def _packets(clip: Clip, container: InputContainer, stream: av.VideoStream) -> Iterator["av.Packet[Any]"]:
    """As many packets as the clip has frames, in the order of decoding, from its first frame on."""
    timed = (packet for packet in container.demux(stream) if packet.pts is not None)
    return islice(dropwhile(lambda packet: _row(clip, packet) != 0, timed), clip.length)


def _row(clip: Clip, packet: "av.Packet[Any]") -> int:
    return clip.row_at(float((packet.pts or 0) * (packet.time_base or 0)))


def _copy(clip: Clip, path: Path) -> None:
    with opened(clip.path, clip.start_s) as (source, stream), av.open(str(path), "w", format="mp4") as target:
        copy = target.add_stream_from_template(stream, opaque=True)
        copy.time_base = stream.time_base
        start: int | None = None
        for packet in _packets(clip, source, stream):
            assert packet.pts is not None and packet.dts is not None
            start = packet.pts if start is None else start
            packet.pts, packet.dts, packet.stream = packet.pts - start, packet.dts - start, copy
            target.mux(packet)


def _encode(clip: Clip, path: Path) -> None:
    """In the source's format, which the dataset's metadata names, and nearly without loss."""
    os.environ.setdefault("SVT_LOG", "1")  # Errors only. It would print its settings for every file.
    rate = Fraction(clip.fps).limit_denominator(1001)
    options = {"crf": str(SMALL_CRF), "g": str(KEYFRAME_EVERY), "bf": "0"}
    with opened(clip.path) as (_, source), av.open(str(path), "w", format="mp4") as target:
        codec = source.codec.canonical_name
        stream = target.add_stream(_ENCODERS.get(codec, codec), rate=rate, options=options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height, stream.pix_fmt = source.width, source.height, source.pix_fmt
        stream.colorspace, stream.color_range = source.colorspace, source.color_range
        for row, frame in enumerate(raw_frames(clip)):
            frame.pts, frame.time_base, frame.pict_type = row, 1 / rate, PictureType.NONE
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
