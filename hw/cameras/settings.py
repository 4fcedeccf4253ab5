"""What can be configured about a camera, and which device a path names."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from policyloop.hw.settings import parse
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import require_positive

log = logging.getLogger(__name__)

DEVICES = Path("/dev")
TIMEOUT_S = 1.0
MAX_LATENCY_MS = 200
"""The loop holds the arm when its readings are much older than this."""


class CameraSettings(Struct, frozen=True):
    """A size or rate that is left out is the device's own. The size is that before rotation."""

    path: str
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    fourcc: str | None = None
    rotate: int = 0
    latency_ms: float = 0.0
    timeout_s: float = TIMEOUT_S
    loop: bool = True

    def __post_init__(self) -> None:
        for key in ("width", "height", "fps", "timeout_s"):
            if (value := getattr(self, key)) is not None:
                require_positive(key, value)
        require_latency("latency_ms", self.latency_ms)
        if self.rotate not in (0, 90, 180, 270, -90):
            raise ConfigError(f"rotate must be 0, 90, 180 or 270 (degrees clockwise), not {self.rotate}.")
        if self.fourcc is not None and not (len(self.fourcc) == 4 and self.fourcc.isascii()):
            raise ConfigError(f"fourcc must be four letters, such as MJPG or YUYV, not '{self.fourcc}'.")

    @property
    def device(self) -> Path:
        return DEVICES / f"video{self.path}" if self.path.isdecimal() else Path(self.path).expanduser()


def require_latency(key: str, latency_ms: float) -> None:
    if not 0 <= latency_ms <= MAX_LATENCY_MS:
        raise ConfigError(f"{key} must be from 0 to {MAX_LATENCY_MS}, not {latency_ms}.")


def read_cameras(cameras: Mapping[str, Any] | None) -> dict[str, CameraSettings]:
    """Each camera's settings, from a path or a mapping. A camera set to null is left out."""
    if not isinstance(cameras, Mapping | None):
        raise ConfigError(f"Name each camera, as in backend.cameras.front=PATH, not {cameras!r}. {present()}")
    found = {str(name): _read(name, given) for name, given in (cameras or {}).items() if given is not None}
    owners: dict[Path, str] = {}
    for name, settings in found.items():
        device = settings.device
        if not device.exists() or device.is_dir():
            raise ConfigError(f"Camera '{name}': there is no camera or video at {device}. {present()}")
        if not device.is_file() and (owner := owners.setdefault(device.resolve(), name)) != name:
            raise ConfigError(
                f"Cameras '{owner}' and '{name}' are the same device, {device.resolve()}. Two cameras of one "
                "model can share an id: tell them apart by their USB socket, under /dev/v4l/by-path."
            )
        if device.parent == DEVICES and device.name.startswith("video"):
            log.warning("Camera '%s': numbers such as %s can swap at a restart. %s", name, device, present())
    return found


def present() -> str:
    """A sentence that lists the cameras plugged in, by their stable names."""
    # A USB camera has further nodes, which carry no pictures.
    paths = sorted(DEVICES.glob("v4l/by-*/*index0")) or sorted(DEVICES.glob("video*"))
    return f"Cameras plugged in: {', '.join(map(str, paths))}." if paths else "No camera is plugged in."


def _read(name: str, given: Any) -> CameraSettings:
    keys = dict(given) if isinstance(given, Mapping) else {"path": given}
    if isinstance(keys.get("path"), int | Path):
        keys["path"] = str(keys["path"])
    return parse(keys, CameraSettings, f"Camera '{name}'")
