"""Cameras: their settings, the sources that OpenCV reads, and a thread that reads each one.

The control loop takes the frames that have arrived, and never waits for a camera.
"""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import cv2
import numpy as np
from msgspec import Struct

from policyloop.hw.settings import parse
from policyloop.robot.errors import BackendFault, ConfigError, for_caller
from policyloop.robot.spec import Array, Camera, Image, require_positive

log = logging.getLogger(__name__)

DEVICES = Path("/dev")
TIMEOUT_S = 1.0
MAX_LATENCY_MS = 200
"""The loop holds the arm when its readings are much older than this."""

HISTORY = 16
"""Frames kept: enough to match the slowest device allowed, at 60 a second."""
START_S = 10.0
SLOWEST_SHARE = 0.75
"""A camera is too slow below this share of the rate that is asked of it."""
CAUSES = (
    "Check its cable, and that no other program took it. Cameras on one USB hub can run out of bandwidth: "
    "use separate sockets or a smaller size, and leave fourcc unset or MJPG."
)
_CAPTURE_APIS = {"darwin": cv2.CAP_AVFOUNDATION, "win32": cv2.CAP_MSMF}
"""Of the systems whose cameras have an index, and no file."""
_MOST_CAMERAS = 8
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class CameraSettings(Struct, frozen=True):
    """A size or rate that is left out is the device's own. The size is that before rotation."""

    path: str = ""
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    fourcc: str | None = None
    rotate: int = 0
    latency_ms: float = 0.0
    timeout_s: float = TIMEOUT_S
    loop: bool = True
    serial: str = ""
    topic: str = ""
    depth: bool | str = False
    """Whether a RealSense gives depth too, or the topic of a ROS camera's depth."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.path, self.serial, self.topic))) != 1:
            raise ConfigError("Give one of `path`, a RealSense's `serial`, and a ROS 2 `topic`.")
        if self.depth and not (isinstance(self.depth, str) if self.topic else self.is_realsense):
            raise ConfigError("`depth` can be true for a RealSense, or a second topic beside `topic`.")
        for key in ("width", "height", "fps", "timeout_s"):
            if (value := getattr(self, key)) is not None:
                require_positive(key, value)
        require_latency("latency_ms", self.latency_ms)
        if self.rotate not in (0, 90, 180, 270, -90):
            raise ConfigError(f"rotate must be 0, 90, 180 or 270 (degrees clockwise), not {self.rotate}.")
        if self.fourcc is not None and not (len(self.fourcc) == 4 and self.fourcc.isascii()):
            raise ConfigError(f"fourcc must be four letters, such as MJPG or YUYV, not '{self.fourcc}'.")

    @property
    def is_realsense(self) -> bool:
        return bool(self.serial) or self.path.endswith((".db3", ".bag"))

    @property
    def origin(self) -> str:
        if self.index is not None:
            return f"index {self.index}"
        return f"RealSense {self.serial}" if self.serial else self.topic or str(self.device)

    @property
    def index(self) -> int | None:
        """On macOS and Windows. On Linux, a number stands for a device file."""
        return int(self.path) if self.path.isdecimal() and sys.platform in _CAPTURE_APIS else None

    @property
    def is_file(self) -> bool:
        return self.index is None and self.device.is_file()

    @property
    def device(self) -> Path:
        return DEVICES / f"video{self.path}" if self.path.isdecimal() else Path(self.path).expanduser()


def require_latency(key: str, latency_ms: float) -> None:
    if not 0 <= latency_ms <= MAX_LATENCY_MS:
        raise ConfigError(f"{key} must be from 0 to {MAX_LATENCY_MS}, not {latency_ms}.")


def read_cameras(cameras: Mapping[str, Any] | None) -> dict[str, CameraSettings]:
    """Each camera's settings, from a path or a mapping. A camera set to null is left out."""
    if not isinstance(cameras, Mapping | None):
        example = for_caller("cameras={'front': PATH}", "backend.cameras.front=PATH")
        raise ConfigError(f"Name each camera, as in {example}, not {cameras!r}. {_plugged_in()}")
    found = {
        str(name): _read_camera(name, given) for name, given in (cameras or {}).items() if given is not None
    }
    owners: dict[Path, str] = {}
    for name, settings in found.items():
        if not settings.path:
            continue
        device = settings.device
        if settings.index is None and (not device.exists() or device.is_dir()):
            raise ConfigError(f"Camera '{name}': there is no camera or video at {device}. {_plugged_in()}")
        if not device.is_file() and (owner := owners.setdefault(device.resolve(), name)) != name:
            raise ConfigError(
                f"Cameras '{owner}' and '{name}' are the same device, {settings.origin}. Two of one model "
                "can share an id: on Linux, tell them apart by their USB socket, under /dev/v4l/by-path."
            )
        if settings.index is None and device.parent == DEVICES and device.name.startswith("video"):
            log.warning(
                "Camera '%s': numbers such as %s can swap at a restart. %s", name, device, _plugged_in()
            )
    return found


def plugged_in() -> list[str]:
    """The `path` of each camera: a name that survives a restart where it has one, or else its index."""
    if sys.platform in _CAPTURE_APIS:
        found = []
        for index in range(_MOST_CAMERAS):
            found += [str(index)] * (video := _open_index(index)).isOpened()
            video.release()
        return found
    # A USB camera has further nodes, which carry no images. Its id comes last, and so wins over its socket.
    links = [*sorted(DEVICES.glob("v4l/by-path/*index0")), *sorted(DEVICES.glob("v4l/by-id/*index0"))]
    return sorted(map(str, {link.resolve(): link for link in links}.values() or DEVICES.glob("video*")))


def _open_index(index: int) -> cv2.VideoCapture:
    # With these transforms, Windows takes up to a minute to open some webcams.
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # We say what is wrong.
    try:
        return cv2.VideoCapture(index, _CAPTURE_APIS[sys.platform])
    finally:
        cv2.utils.logging.setLogLevel(level)


def _plugged_in() -> str:
    if sys.platform in _CAPTURE_APIS:  # Listing them would turn each on.
        return "Here a camera is a number from 0. `policyloop cameras` shows them."
    return (
        f"Cameras plugged in: {', '.join(paths)}." if (paths := plugged_in()) else "No camera is plugged in."
    )


def _read_camera(name: str, given: Any) -> CameraSettings:
    keys = dict(given) if isinstance(given, Mapping) else {"path": given}
    for key in ("path", "serial"):
        if isinstance(keys.get(key), int | Path):
            keys[key] = str(keys[key])
    return parse(keys, CameraSettings, f"Camera '{name}'")


class Source(Protocol):
    """Where a camera's pictures come from. All but `rewind` is called on its thread."""

    ended: bool

    @property
    def fourcc(self) -> str | None: ...

    def grab(self) -> bool:
        """Wait for the next picture, and say whether one came."""

    def retrieve(self) -> tuple[Image, Array | None] | None:
        """That picture as RGB, with any depth in metres. None if it cannot be decoded."""

    def rewind(self) -> None:
        """Start an episode."""

    def close(self) -> None: ...


def _open(name: str, settings: CameraSettings) -> Source:
    """These two need extras, so they are imported only when they are used."""
    if settings.is_realsense:
        from policyloop.hw.realsense import RealSenseSource

        return RealSenseSource(name, settings)
    if settings.topic:
        from policyloop.hw.ros2_camera import TopicSource

        return TopicSource(name, settings.topic, str(settings.depth or ""))
    return (FileSource if settings.is_file else DeviceSource)(name, settings)


class DeviceSource:
    """A camera behind the system's own capture interface, or a named pipe that carries a video stream."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        device = settings.device
        self.ended = False
        self.fourcc: str | None = None
        """The pixel format that a device has chosen."""
        causes = "Another program may be using it, or you may need to join the group 'video'."
        if settings.index is not None:
            self.video = _open_index(settings.index)
            self._request(settings.fourcc and settings.fourcc.upper(), settings)  # The system picks a format.
            causes = f"It may be in use, or barred by the system's privacy settings. {_plugged_in()}"
        elif device.is_char_device():
            self.video = cv2.VideoCapture(str(device.resolve()), cv2.CAP_V4L2)
            if self.video.isOpened():
                self._negotiate(name, settings)
        else:
            self.video = cv2.VideoCapture(str(device.absolute()), cv2.CAP_FFMPEG)
        if not self.video.isOpened():
            cause = "It is no video." if settings.is_file else causes
            raise ConfigError(f"Camera '{name}': cannot open {settings.origin}. {cause}")

    def grab(self) -> bool:
        return self.video.grab()

    def retrieve(self) -> tuple[Image, None] | None:
        decoded, image = self.video.retrieve()
        return (cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2RGB)), None) if decoded else None

    def rewind(self) -> None:
        """A device has no beginning."""

    def close(self) -> None:
        self.video.release()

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

    def _request(self, fourcc: str | None, settings: CameraSettings) -> None:
        if fourcc:  # First, since the sizes and rates on offer depend on it.
            self.video.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*fourcc))
        for key, value in (
            (cv2.CAP_PROP_FRAME_WIDTH, settings.width),
            (cv2.CAP_PROP_FRAME_HEIGHT, settings.height),
            (cv2.CAP_PROP_FPS, settings.fps),
        ):
            if value is not None:
                self.video.set(key, value)


class FileSource(DeviceSource):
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


class Frame(NamedTuple):
    capture_ns: int
    """When it arrived, less the camera's declared latency."""
    image: Image
    depth: Array | None = None


class Capture:
    """One camera, read on a thread of its own from construction on. Call `verify` before using frames."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        self.name, self.settings = name, settings
        self.latency_ns = round(settings.latency_ms * 1e6)
        self.failed_reads = 0
        self._causes = "Check that its node is running." if settings.topic else CAUSES
        self.fps = 0.0
        self._source = _open(name, settings)
        self._frames: tuple[Frame, ...] = ()  # Replaced whole, so a reader needs no lock.
        self._error: Exception | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"camera {name}", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # A thread left inside OpenCV can crash Python's exit.

    @property
    def details(self) -> dict[str, str]:
        found = {f"camera {self.name}": f"{self.settings.origin}, {self.fps:.1f} frames a second"}
        return found | ({f"camera {self.name} format": self._source.fourcc} if self._source.fourcc else {})

    def verify(self, rate_hz: float) -> Camera:
        """Measure the real size and rate, since a driver quietly picks others than those requested."""
        frames = self._first_frames(1 if isinstance(self._source, FileSource) else HISTORY)
        if isinstance(self._source, FileSource):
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
        frames, device = self._frames, self.settings.origin
        if self._error is not None:
            raise BackendFault(f"Camera '{self.name}' ({device}) failed: {self._error}") from self._error
        if self._source.ended:
            raise BackendFault(f"Camera '{self.name}': the video {device} ended. Set loop=true to repeat it.")
        silent_s = (time.monotonic_ns() - self.latency_ns - frames[-1].capture_ns) / 1e9
        if silent_s > self.settings.timeout_s:
            has_file = self.settings.path and self.settings.index is None
            state = " It is unplugged." if has_file and not self.settings.device.exists() else ""
            raise BackendFault(
                f"Camera '{self.name}' ({device}) has given no frame for {silent_s:.1f} s.{state} "
                f"{self._causes}"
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
                f"Camera '{self.name}' ({self.settings.origin}) opened, but gave {len(self._frames)} frames "
                f"in {START_S:g} s. {self._error or self._causes}"
            )
        return self._frames

    def _require_size(self, width: int, height: int) -> None:
        wanted = (self.settings.width or width, self.settings.height or height)
        if wanted != (width, height):
            raise ConfigError(
                f"Camera '{self.name}' gives {width}x{height} pixels, not {wanted[0]}x{wanted[1]}. Ask for a "
                "size that it offers. Images are resized for the policy anyway."
            )

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                if (frame := self._read()) is not None:
                    self._frames = (*self._frames[1 - HISTORY :], frame)
                elif not self._source.ended:
                    self.failed_reads += 1
                    self._stop.wait(0.02)
        except Exception as error:  # noqa: BLE001 - `frames` raises it on the loop's thread
            self._error = error
        finally:
            self._source.close()

    def _read(self) -> Frame | None:
        if not self._source.grab():
            return None
        capture_ns = time.monotonic_ns() - self.latency_ns  # Before decoding, which takes a while.
        if (picture := self._source.retrieve()) is None:
            return None
        image, depth = picture
        if turn := self.settings.rotate % 360:
            image = cast(Image, cv2.rotate(image, _TURNS[turn]))
            depth = None if depth is None else cv2.rotate(depth, _TURNS[turn])
        return Frame(capture_ns, image, depth)
