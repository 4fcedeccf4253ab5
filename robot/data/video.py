"""One camera's frames into an H.264 file, and out of any MP4 file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from policyloop.robot.data.stats import count_pixels, no_pixels
from policyloop.robot.files import draft_of, make_folder, publish, write_atomically
from policyloop.robot.spec import Array, Camera, Image

SMALL_PIXELS = 256 * 256
"""Frames up to this size go to a policy as they are, so that every pixel counts."""
SMALL_CRF, LARGE_CRF = 8, 20
KEYFRAME_EVERY = 10
"""Training reads frames in random order, and decodes from the keyframe before each."""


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


class Encoder:
    """Encodes frames as they come. `muxing` holds options for FFmpeg's MP4 writer."""

    def __init__(
        self, file: Path | BinaryIO, camera: Camera, fps: int, crf: int | None, muxing: Mapping[str, str] = {}
    ) -> None:
        if crf is None:
            crf = SMALL_CRF if _is_small(camera) else LARGE_CRF
        self._camera, self._fps, self._crf, self._muxing = camera, fps, crf, muxing
        self.histogram = no_pixels()
        self.repeats: list[bool] = []
        """For each frame, whether it has the very pixels of the one before."""
        self._previous: Image | None = None
        self._open(file)

    def _open(self, file: Path | BinaryIO) -> None:
        camera, target = self._camera, str(file) if isinstance(file, Path) else file
        self._container = av.open(target, "w", format="mp4", container_options=dict(self._muxing))
        options = {
            "crf": str(self._crf),
            "preset": "superfast",
            # The matrix is the one FFmpeg converts with. Unlabelled, players guess another for large frames.
            "x264-params": f"keyint={KEYFRAME_EVERY}:bframes=0:colormatrix=smpte170m",
        }
        self._stream = self._container.add_stream("h264", rate=self._fps, options=options)
        self._stream.height, self._stream.width = camera.height, camera.width
        self._stream.pix_fmt = pixel_format(camera)
        self._stream.codec_context.thread_count = 1

    def add(self, image: Image) -> None:
        self.histogram += count_pixels(image)
        frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        frame.pts = len(self.repeats)
        self._container.mux(self._stream.encode(frame))
        self.repeats.append(self._previous is not None and np.array_equal(image, self._previous))
        self._previous = image

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()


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

    def __init__(self, path: Path, camera: Camera, fps: int, crf: int | None) -> None:
        make_folder(path.parent)
        super().__init__(draft_of(path), camera, fps, crf)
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


def count_frames(path: Path) -> int:
    with opened(path) as (container, stream):
        return sum(packet.pts is not None for packet in container.demux(stream))


def _is_small(camera: Camera) -> bool:
    return camera.height * camera.width <= SMALL_PIXELS
