"""Videos that every browser plays: H.264 in 4:2:0. Safari and many hardware decoders refuse 4:4:4."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from urllib.parse import quote

import av

from policyloop.robot.data.video import KEYFRAME_EVERY, Clip, opened, raw_frames
from policyloop.robot.files import draft_of

FOLDER = "videos"
_PIXELS = "yuv420p"
_OPTIONS = {
    "crf": "16",
    "preset": "superfast",
    "x264-params": f"keyint={KEYFRAME_EVERY}:bframes=0:colormatrix=smpte170m",
}


def playable(clip: Clip, page: Path) -> tuple[str, float]:
    """The address of `clip` as seen from the folder `page`, and the second at which it starts there.

    If it needs a copy, that is kept in `page` for later reports too.
    """
    # A damaged video keeps its own address, and the page then says that it cannot be played.
    with suppress(av.FFmpegError, ValueError, FileNotFoundError):
        with opened(clip.path) as (_, stream):
            is_fit = (stream.codec.canonical_name, stream.pix_fmt) == ("h264", _PIXELS)
        if not is_fit:
            stamp = clip.path.stat()
            name = hashlib.sha256(repr((clip, stamp.st_mtime_ns, stamp.st_size)).encode()).hexdigest()[:20]
            if not (copy := page / FOLDER / f"{name}.mp4").exists():
                write_video(copy, raw_frames(clip), round(clip.fps))
            return f"{FOLDER}/{copy.name}", 0.0
    try:
        return quote(os.fsencode(Path(os.path.relpath(clip.path, page)).as_posix())), clip.start_s
    except ValueError:  # It is on another of Windows' drives.
        return clip.path.as_uri(), clip.start_s


def write_video(path: Path, frames: Iterable[av.VideoFrame], fps: int) -> None:
    """An odd side grows by a pixel, since 4:2:0 cannot hold it."""
    path.parent.mkdir(exist_ok=True)
    try:
        with av.open(str(draft_of(path)), "w", format="mp4") as container:
            stream = container.add_stream("h264", fps, _OPTIONS)
            stream.pix_fmt, stream.codec_context.thread_count = _PIXELS, 1
            for number, frame in enumerate(frames):
                if not number:
                    stream.width, stream.height = (side + side % 2 for side in (frame.width, frame.height))
                frame.pts, frame.time_base = number, Fraction(1, fps)
                frame.pict_type = av.video.frame.PictureType.NONE
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        draft_of(path).replace(path)
    finally:
        draft_of(path).unlink(missing_ok=True)
