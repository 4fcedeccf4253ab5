"""Where pictures come from: a live device, or a video file that stands in for one."""

import logging
import threading
import time

import cv2

from policyloop.hw.cameras.settings import CameraSettings
from policyloop.robot.errors import ConfigError

log = logging.getLogger(__name__)


class Live:
    """A Video4Linux device, or a named pipe that carries a video stream."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        device = settings.device
        self.ended = False
        self.fourcc: str | None = None
        """The pixel format that a device has chosen."""
        if device.is_char_device():
            self.video = cv2.VideoCapture(str(device.resolve()), cv2.CAP_V4L2)
            if self.video.isOpened():
                self._negotiate(name, settings)
        else:
            self.video = cv2.VideoCapture(str(device.absolute()), cv2.CAP_FFMPEG)
        if not self.video.isOpened():
            causes = "Another program may be using it, or you may need to join the group 'video'."
            raise ConfigError(
                f"Camera '{name}': cannot open {device}. {'It is no video.' if device.is_file() else causes}"
            )

    def grab(self) -> bool:
        """Wait for the next picture, and say whether one came."""
        return self.video.grab()

    def rewind(self) -> None:
        """Start an episode."""

    def _negotiate(self, name: str, settings: CameraSettings) -> None:
        """MJPG is tried first, since two uncompressed cameras can exceed one USB bus's bandwidth."""
        own, wanted = self._format(), (settings.fourcc or "MJPG").upper()
        self._request(wanted, settings)
        if settings.fourcc is None and own and own != wanted and not self._gives(wanted, settings):
            self._request(own, settings)
            if not self._gives(own, settings):  # Neither fits, and MJPG offers the higher rates.
                self._request(wanted, settings)
        self.fourcc = self._format()
        if settings.fourcc and self.fourcc != wanted:
            log.warning("Camera '%s' gives %s, not %s.", name, self.fourcc or "another format", wanted)

    def _format(self) -> str:
        code = max(0, int(self.video.get(cv2.CAP_PROP_FOURCC)))
        return code.to_bytes(4, "little").decode("ascii", "replace").strip("\0")

    def _gives(self, fourcc: str, settings: CameraSettings) -> bool:
        sizes = ((cv2.CAP_PROP_FRAME_WIDTH, settings.width), (cv2.CAP_PROP_FRAME_HEIGHT, settings.height))
        return self._format() == fourcc and all(size in (None, self.video.get(key)) for key, size in sizes)

    def _request(self, fourcc: str, settings: CameraSettings) -> None:
        # First, since the sizes and rates on offer depend on it.
        self.video.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*fourcc))
        for key, value in (
            (cv2.CAP_PROP_FRAME_WIDTH, settings.width),
            (cv2.CAP_PROP_FRAME_HEIGHT, settings.height),
            (cv2.CAP_PROP_FPS, settings.fps),
        ):
            if value is not None:
                self.video.set(key, value)


class Replay(Live):
    """A video file, paced at its own rate. It starts again with each episode."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        super().__init__(name, settings)
        self.fps = self.video.get(cv2.CAP_PROP_FPS)
        if not self.fps > 0:
            raise ConfigError(f"Camera '{name}': {settings.device} does not state its frame rate.")
        self._loop = settings.loop
        self._in_episode = False
        self._rewind = threading.Event()
        self._due_s = time.monotonic()

    def grab(self) -> bool:
        now_s = time.monotonic()
        self._due_s = max(self._due_s + 1 / self.fps, now_s)
        time.sleep(self._due_s - now_s)
        if self._rewind.is_set():
            self._in_episode, self.ended = True, False
            self._rewind.clear()
        elif self.video.grab():
            return True
        elif self._in_episode and not self._loop:
            self.ended = True
            return False
        self.video.set(cv2.CAP_PROP_POS_FRAMES, 0)
        return self.video.grab()

    def rewind(self) -> None:
        self._rewind.set()
        self.ended = False
