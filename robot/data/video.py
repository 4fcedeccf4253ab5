"""A dataset's videos: encoding colour as H.264 and depth as HEVC, decoding, and cutting an episode out."""

import io
import logging
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from policyloop.robot.data import depth, tables
from policyloop.robot.data.columns import Source, frame_format
from policyloop.robot.data.stats import count_pixels, no_pixels
from policyloop.robot.files import draft_of, make_folder, publish, write_atomically
from policyloop.robot.spec import Array, Camera, Image

SMALL_PIXELS = 256 * 256
"""Frames up to this size go to a policy as they are, so that every pixel counts."""
SMALL_CRF, LARGE_CRF = 8, 20
KEYFRAME_EVERY = 10
"""Training reads frames in random order, and decodes from the keyframe before each."""

_HD_PIXELS = 1280 * 720
_HEVC_BLOCK = 64
_BOX_HEADER = struct.Struct(">I4s")
_PADDING_TO_THE_END = _BOX_HEADER.pack(0, b"free")
_ONE_FRAGMENT = {
    "movflags": "empty_moov+default_base_moof+frag_custom+frag_discont+skip_trailer",
    "avoid_negative_ts": "disabled",  # Otherwise every fragment would start at time 0.
}

_ENCODERS = {"av1": "libsvtav1"}
"""Where FFmpeg's name for a format does not choose the encoder that LeRobot uses."""

_THREADS = ThreadPoolExecutor(thread_name_prefix="policyloop-encoder")

log = logging.getLogger(__name__)


def pixel_format(camera: Camera) -> str:
    """4:2:0 shares one colour between 2 x 2 pixels, which smears a small frame and cannot fit an odd one."""
    is_odd = camera.height % 2 or camera.width % 2
    return "yuv444p" if is_odd or _is_small(camera) else "yuv420p"


def video_info(camera: Camera, fps: int) -> dict[str, Any]:
    return {
        "video.height": camera.height,
        "video.width": camera.width,
        "video.codec": "h264",
        "video.pix_fmt": pixel_format(camera),
        "video.fps": fps,
        "video.channels": 3,
        "has_audio": False,
        "is_depth_map": False,
    }


def _colour_options(camera: Camera, crf: int | None) -> dict[str, str]:
    return {
        "crf": str((SMALL_CRF if _is_small(camera) else LARGE_CRF) if crf is None else crf),
        "preset": "ultrafast" if camera.height * camera.width >= _HD_PIXELS else "superfast",
        # The matrix is the one FFmpeg converts with. Unlabelled, players guess another for large frames.
        "x264-params": f"keyint={KEYFRAME_EVERY}:bframes=0:colormatrix=smpte170m",
    }


def _depth_options(height: int, width: int) -> dict[str, str]:
    """Lossless. One core does not keep up with a large depth camera, so that gets a pool of threads."""
    pools = "none" if height * width <= SMALL_PIXELS else "4"
    # In a frame that is one block wide, x265 predicts from other pixels than a decoder, and spoils depth.
    keyframe_every = KEYFRAME_EVERY if width > _HEVC_BLOCK else 1
    return {
        "preset": "ultrafast",
        "x265-params": f"lossless=1:keyint={keyframe_every}:bframes=0:open-gop=0:rc-lookahead=0:"
        f"pools={pools}:frame-threads=1:info=0:log-level=error",
    }


def empty_histogram(source: Source) -> Array:
    """Counts of no pixels, by channel and level."""
    return no_pixels() if isinstance(source, Camera) else np.zeros((1, depth.LEVELS), np.int64)


class Encoder:
    """Encodes frames as they come. `muxing` holds options for FFmpeg's MP4 writer."""

    def __init__(
        self, file: Path | BinaryIO, source: Source, fps: int, crf: int | None, muxing: Mapping[str, str] = {}
    ) -> None:
        self._source, self._fps, self._crf, self._muxing = source, fps, crf, muxing
        self.histogram = empty_histogram(source)
        self.repeats: list[bool] = []
        """For each frame, whether it has the very pixels of the one before."""
        self._previous: Array | None = None
        self._open(file)

    def _open(self, file: Path | BinaryIO) -> None:
        source, target = self._source, str(file) if isinstance(file, Path) else file
        self._container = av.open(target, "w", format="mp4", container_options=dict(self._muxing))
        height, width = frame_format(source)[1][:2]
        if isinstance(source, Camera):
            codec, pixels, options = "h264", pixel_format(source), _colour_options(source, self._crf)
        else:
            codec, pixels, options = "hevc", depth.PIXEL_FORMAT, _depth_options(height, width)
        self._stream = cast(av.VideoStream, self._container.add_stream(codec, self._fps, options))
        self._stream.height, self._stream.width, self._stream.pix_fmt = height, width, pixels
        self._stream.codec_context.thread_count = 1

    def add(self, image: Array) -> None:
        """`image` is RGB, or depth in metres."""
        if isinstance(self._source, Camera):
            self.histogram += count_pixels(image)
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        else:
            codes = depth.RECORDED.to_codes(image)
            self.histogram += np.bincount(codes.ravel(), minlength=depth.LEVELS)
            frame = av.VideoFrame.from_ndarray(codes, format=depth.PIXEL_FORMAT)
        frame.pts = len(self.repeats)
        self._container.mux(self._stream.encode(frame))
        self.repeats.append(self._previous is not None and np.array_equal(image, self._previous))
        self._previous = image

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()


def encode_together(frames: Sequence[tuple[Encoder, Array]]) -> None:
    """Give each encoder its frame. Large ones are encoded side by side, since one core may be too slow."""
    if sum(image.size > 3 * SMALL_PIXELS for _, image in frames) < 2:
        for encoder, image in frames:
            encoder.add(image)
        return
    # All must have ended before an error is raised, since its handler closes their files.
    for added in wait([_THREADS.submit(encoder.add, image) for encoder, image in frames]).done:
        added.result()


def encoding_s(camera: Camera, images: Sequence[Image], fps: int) -> float:
    """The CPU time that recording takes for a frame like these."""
    began_s, encoder = time.thread_time(), Encoder(io.BytesIO(), camera, fps, None)
    for image in images:
        encoder.add(image)
    encoder.finish()
    return (time.thread_time() - began_s) / len(images)


class Encoded(NamedTuple):
    """An MP4 file's bytes, with what its `Encoder` noted."""

    content: bytes
    histogram: Array
    repeats: list[bool]


class EncodedDraft:
    """A video that was encoded elsewhere, in the place of a `VideoDraft`."""

    def __init__(self, path: Path, video: Encoded) -> None:
        self._path = path
        self._content, self.histogram, self.repeats = video

    def publish(self) -> None:
        write_atomically(self._path, self._content)


class VideoDraft(Encoder):
    """Nothing appears at `path` before `publish`."""

    def __init__(self, path: Path, source: Source, fps: int, crf: int | None) -> None:
        make_folder(path.parent)
        super().__init__(draft_of(path), source, fps, crf)
        self._path = path

    def publish(self) -> None:
        self.finish()
        publish(self._path)

    def discard(self) -> None:
        with suppress(av.FFmpegError):  # A full disk fails here too, and must not keep the draft alive.
            self._container.close()
        draft_of(self._path).unlink(missing_ok=True)


class Clip(NamedTuple):
    """An episode's stretch of a video file: `length` frames, one a period from `start_s` on."""

    path: Path
    start_s: float
    length: int
    fps: float

    def row_at(self, time_s: float) -> int:
        return round((time_s - self.start_s) * self.fps)


@contextmanager
def opened(path: Path, start_s: float = 0.0) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """An MP4 file and its video, at the last keyframe up to `start_s`."""
    # Left to guess the format, FFmpeg would follow a playlist to other files or hosts.
    with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        container.seek(int(start_s * av.time_base))
        yield container, stream


def raw_frames(clip: Clip) -> Iterator[av.VideoFrame]:
    """The clip's frames, in the file's pixel format. Raises ValueError if one is missing."""
    row = 0
    with opened(clip.path, clip.start_s) as (container, stream):
        for frame in container.decode(stream):
            if (position := clip.row_at(frame.time)) == row < clip.length:
                yield frame
                row += 1
            if position > row or row == clip.length:
                break
    if row < clip.length:
        raise ValueError(f"it has no frame at {clip.start_s + row / clip.fps:.3f} s")


def decode(clip: Clip) -> Iterator[Image]:
    to_rgb = VideoReformatter()
    for frame in raw_frames(clip):
        yield cast(Image, to_rgb.reformat(frame, format="rgb24").to_ndarray())


def decode_depth(clip: Clip, info: Mapping[str, Any] | None) -> Iterator[Array]:
    """Frames of (height, width) float32 metres. `info` is that of the feature in `meta/info.json`."""
    quantizer = depth.Quantizer.from_info(info)
    for frame in raw_frames(clip):
        yield quantizer.to_metres(frame.to_ndarray(format=depth.PIXEL_FORMAT))


def count_codes(clip: Clip) -> Array:
    """The histogram that an `Encoder` made of a depth clip."""
    histogram = np.zeros((1, depth.LEVELS), np.int64)
    for frame in raw_frames(clip):
        histogram += np.bincount(frame.to_ndarray(format=depth.PIXEL_FORMAT).ravel(), minlength=depth.LEVELS)
    return histogram


def count_frames(path: Path) -> int:
    with opened(path) as (container, stream):
        return sum(packet.pts is not None for packet in container.demux(stream))


def _is_small(camera: Camera) -> bool:
    return camera.height * camera.width <= SMALL_PIXELS


class GrowingVideo(Encoder):
    """An open episode's video: a fragmented MP4 that holds every frame up to the last `save`.

    It plays at every instant, and a save costs the same however long the episode is.
    """

    def __init__(self, path: Path, source: Source, fps: int, crf: int | None) -> None:
        self._path, self._buffer, self._saved = path, io.BytesIO(), 0
        super().__init__(self._buffer, source, fps, crf, _ONE_FRAGMENT)

    def add(self, image: Array) -> None:
        if self._buffer.closed:
            self._buffer = io.BytesIO()
            self._open(self._buffer)
        super().add(image)

    def save(self) -> None:
        if self._buffer.closed:
            return
        self.finish()  # Only an encoder that ends gives up all of its frames.
        with self._buffer:
            content = self._buffer.getvalue()
        if self._saved:
            _append(self._path, _fragments(content))
        else:
            write_atomically(self._path, content)
        self._saved = len(self.repeats)

    def publish(self) -> None:
        self.save()
        cut(Clip(self._path, 0.0, self._saved, self._fps), self._path)

    def discard(self) -> None:
        """Forget the frames since the last save."""
        self._container.close()


def _fragments(content: bytes) -> bytes:
    """A fragmented MP4 without the boxes that open the file."""
    start = 0
    while (box := _BOX_HEADER.unpack_from(content, start))[1] != b"moof":
        start += box[0]
    return content[start:]


def _append(path: Path, fragments: bytes) -> None:
    """Half a fragment would spoil the file, so it passes for padding until all of it is on disk."""
    header, end = fragments[: _BOX_HEADER.size], path.stat().st_size
    try:
        with path.open("r+b") as file:
            for data in (_PADDING_TO_THE_END + fragments[len(header) :], header):
                file.seek(end)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write names no file.
        raise


def cut(clip: Clip, path: Path) -> None:
    """Write `clip` to `path`, starting at time 0, with the very same compressed frames wherever possible.

    `path` may be the clip's own file.
    """
    make_folder(path.parent)
    with tables.reading(clip.path):
        is_copyable = _stands_alone(clip)
        if not is_copyable:
            sum(1 for _ in raw_frames(clip))  # Tell a damaged source from an output that cannot be written.
    if not is_copyable:
        log.warning(
            f"The episode at {clip.start_s:.2f} s of {clip.path} shares compressed frames with its "
            "neighbours, so it is encoded anew."
        )
    try:
        (_remux if is_copyable else _transcode)(clip, draft_of(path))
        publish(path)
    finally:
        draft_of(path).unlink(missing_ok=True)


def _stands_alone(clip: Clip) -> bool:
    """Whether a keyframe opens the clip, and all its packets follow with no other clip's among them."""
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


def _remux(clip: Clip, path: Path) -> None:
    with opened(clip.path, clip.start_s) as (source, stream), av.open(str(path), "w", format="mp4") as target:
        copy = target.add_stream_from_template(stream, opaque=True)
        copy.time_base = stream.time_base
        start: int | None = None
        for packet in _packets(clip, source, stream):
            assert packet.pts is not None and packet.dts is not None
            start = packet.pts if start is None else start
            packet.pts, packet.dts, packet.stream = packet.pts - start, packet.dts - start, copy
            target.mux(packet)


def _transcode(clip: Clip, path: Path) -> None:
    """In the source's format, which the dataset's metadata names, and nearly without loss. Depth has none."""
    os.environ.setdefault("SVT_LOG", "1")  # Errors only. It would print its settings for every file.
    rate = Fraction(clip.fps).limit_denominator(1001)
    options = {"crf": str(SMALL_CRF), "g": str(KEYFRAME_EVERY), "bf": "0"}
    with opened(clip.path) as (_, source), av.open(str(path), "w", format="mp4") as target:
        codec = source.codec.canonical_name
        if codec == "hevc" and source.pix_fmt == depth.PIXEL_FORMAT:
            options = _depth_options(source.height, source.width)
        stream = target.add_stream(_ENCODERS.get(codec, codec), rate=rate, options=options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height, stream.pix_fmt = source.width, source.height, source.pix_fmt
        stream.colorspace, stream.color_range = source.colorspace, source.color_range
        for row, frame in enumerate(raw_frames(clip)):
            frame.pts, frame.time_base, frame.pict_type = row, 1 / rate, PictureType.NONE
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
