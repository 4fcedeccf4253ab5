"""A RealSense camera by its serial number, or a recording of one, with depth aligned to its colour."""

from typing import Any

import numpy as np
import pyrealsense2 as rs

from policyloop.hw.cameras import CameraSettings
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, Image

_WAIT_MS = 200
_USUAL = {"width": 640, "height": 480, "framerate": 30}


class RealSenseSource:
    ended, fourcc = False, None

    def __init__(self, name: str, settings: CameraSettings) -> None:
        config, self._pipeline = rs.config(), rs.pipeline()
        self._align = rs.align(rs.stream.color) if settings.depth else None
        self._frames: Any = None
        try:
            if settings.serial:
                config.enable_device(_find(name, settings.serial))
            else:
                config.enable_device_from_file(str(settings.device), repeat_playback=True)
            # By keyword, or the SDK takes a format for a stream's index. Zero is whatever a file has.
            given = {"width": settings.width, "height": settings.height, "framerate": settings.fps}
            mode = {key: round(given[key] or (_USUAL[key] if settings.serial else 0)) for key in given}
            config.enable_stream(rs.stream.color, format=rs.format.rgb8, **mode)
            if settings.depth:  # At any size, since aligning gives it that of the colour.
                config.enable_stream(rs.stream.depth, format=rs.format.z16, framerate=mode["framerate"])
            self._pipeline.start(config)
        except RuntimeError as error:
            raise ConfigError(
                f"Camera '{name}' ({settings.origin}) cannot start: {error}. Another program may be using "
                "it, or it may not offer that size and rate, as on a USB 2 socket."
            ) from error

    def grab(self) -> bool:
        has_come, self._frames = self._pipeline.try_wait_for_frames(_WAIT_MS)
        return bool(has_come)

    def retrieve(self) -> tuple[Image, Array | None] | None:
        frames = self._frames
        if not frames.get_color_frame() or (self._align and not frames.get_depth_frame()):
            return None
        # A copy, since the library has only a few buffers.
        image = np.array(frames.get_color_frame().get_data())
        if self._align is None:
            return image, None
        depth = self._align.process(frames).get_depth_frame()
        return image, np.asarray(depth.get_data()) * np.float32(depth.get_units())

    def rewind(self) -> None:
        """A recording repeats on its own time."""

    def close(self) -> None:
        self._pipeline.stop()


def _find(name: str, serial: str) -> str:
    found = [device.get_info(rs.camera_info.serial_number) for device in rs.context().query_devices()]
    for candidate in found:
        if candidate.lstrip("0") == serial.lstrip("0"):  # Typed as a number, it loses its leading zeros.
            return str(candidate)
    plugged_in = f"Those plugged in have {', '.join(found)}. In YAML, put it in quotes." if found else ""
    raise ConfigError(
        f"Camera '{name}': no RealSense has the serial number {serial}. {plugged_in or 'None is plugged in.'}"
    )
