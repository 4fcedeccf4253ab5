"""One camera, read on its own thread so that the loop never waits for it."""

import atexit
import logging
import threading
import time
from typing import NamedTuple, cast

import cv2
import numpy as np

from policyloop.hw.cameras.settings import CameraSettings
from policyloop.hw.cameras.sources import Live, Replay
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Camera, Image

log = logging.getLogger(__name__)

HISTORY = 16
"""Frames kept: enough to match the slowest device allowed, at 60 a second."""
START_S = 10.0
SLOWEST_SHARE = 0.75
"""A camera is too slow below this share of the rate that is asked of it."""
CAUSES = (
    "Check its cable, and that no other program took it. Cameras on one USB hub can run out of bandwidth: "
    "use separate sockets or a smaller size, and leave fourcc unset or MJPG."
)
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Frame(NamedTuple):
    capture_ns: int
    """When it arrived, less the camera's declared latency."""
    image: Image


class Capture:
    """Starts reading at once. Call `verify` before using the frames."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        self.name, self.settings = name, settings
        self.latency_ns = round(settings.latency_ms * 1e6)
        self.failed_reads = 0
        self.fps = 0.0
        self._source = (Replay if settings.device.is_file() else Live)(name, settings)
        self._frames: tuple[Frame, ...] = ()  # Replaced whole, so a reader needs no lock.
        self._error: cv2.error | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"camera {name}", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # A thread left inside OpenCV can crash Python's exit.

    @property
    def details(self) -> dict[str, str]:
        found = {f"camera {self.name}": f"{self.settings.device}, {self.fps:.1f} frames a second"}
        return found | ({f"camera {self.name} format": self._source.fourcc} if self._source.fourcc else {})

    def verify(self, rate_hz: float) -> Camera:
        """Measure the real size and rate, since a driver quietly picks others than those requested."""
        frames = self._first_frames(1 if isinstance(self._source, Replay) else HISTORY)
        if isinstance(self._source, Replay):
            self.fps = self._source.fps
        else:
            self.fps = 1e9 / float(np.median(np.diff([frame.capture_ns for frame in frames])))
        height, width = frames[-1].image.shape[:2]
        self._require_size(*((height, width) if self.settings.rotate % 180 else (width, height)))
        if self.settings.fps and self.fps < SLOWEST_SHARE * self.settings.fps:
            as_format = f", as {self._source.fourcc}" if self._source.fourcc else ""
            raise ConfigError(
                f"Camera '{self.name}' gives {self.fps:.1f} frames a second, not {self.settings.fps:g}"
                f"{as_format}. Try a smaller size, more light, or a USB socket of its own. Without "
                "fourcc, a camera uses MJPG if it can."
            )
        if self.fps < SLOWEST_SHARE * rate_hz:
            log.warning(
                "Camera '%s' gives %.1f frames a second to a %g Hz loop.", self.name, self.fps, rate_hz
            )
        return Camera(self.name, height, width)

    def frames(self) -> tuple[Frame, ...]:
        """The last few frames, oldest first."""
        frames, device = self._frames, self.settings.device
        if self._error is not None:
            raise BackendFault(f"Camera '{self.name}' ({device}) failed: {self._error}") from self._error
        if self._source.ended:
            raise BackendFault(f"Camera '{self.name}': the video {device} ended. Set loop=true to repeat it.")
        silent_s = (time.monotonic_ns() - self.latency_ns - frames[-1].capture_ns) / 1e9
        if silent_s > self.settings.timeout_s:
            state = "" if device.exists() else " It is unplugged."
            raise BackendFault(
                f"Camera '{self.name}' ({device}) has given no frame for {silent_s:.1f} s.{state} {CAUSES}"
            )
        return frames

    def rewind(self) -> None:
        self._source.rewind()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stop.set()
        self._thread.join(timeout=2)  # A frozen driver can block for longer, and must not delay an exit.

    def _first_frames(self, count: int) -> tuple[Frame, ...]:
        deadline_s = time.monotonic() + START_S
        while len(self._frames) < count and self._error is None and time.monotonic() < deadline_s:
            time.sleep(0.01)
        if len(self._frames) < count:
            raise ConfigError(
                f"Camera '{self.name}' ({self.settings.device}) opened, but gave {len(self._frames)} frames "
                f"in {START_S:g} s. {self._error or CAUSES}"
            )
        return self._frames

    def _require_size(self, width: int, height: int) -> None:
        wanted = (self.settings.width or width, self.settings.height or height)
        if wanted != (width, height):
            raise ConfigError(
                f"Camera '{self.name}' gives {width}x{height} pixels, not {wanted[0]}x{wanted[1]}. Ask for a "
                "size that it offers. Pictures are resized for the policy anyway."
            )

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                if (frame := self._read()) is not None:
                    self._frames = (*self._frames[1 - HISTORY :], frame)
                elif not self._source.ended:
                    self.failed_reads += 1
                    self._stop.wait(0.02)
        except cv2.error as error:
            self._error = error
        finally:
            self._source.video.release()

    def _read(self) -> Frame | None:
        if not self._source.grab():
            return None
        capture_ns = time.monotonic_ns() - self.latency_ns  # Before decoding, which takes a while.
        decoded, picture = self._source.video.retrieve()
        if not decoded:
            return None
        if turn := self.settings.rotate % 360:
            picture = cv2.rotate(picture, _TURNS[turn])
        return Frame(capture_ns, cast(Image, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)))
