"""A camera that is a ROS 2 topic of raw or compressed images, with depth from a second topic."""

import time
from typing import Any, cast

import cv2
import numpy as np

from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array, Image
from policyloop.robot.transport import ros2

_COLOURS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
"""Each encoding's bytes a pixel, and its conversion."""
_DEPTHS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}
"""Each encoding's dtype, and its unit in metres."""
_WAIT_S, _OLDEST_DEPTH_S = 0.1, 0.25


class TopicSource:
    ended, fourcc = False, None

    def __init__(self, name: str, topic: str, depth_topic: str) -> None:
        self._colour = ros2.Subscription(topic, ros2.await_topic(topic, ros2.Image, ros2.CompressedImage))
        self._depth = None
        if depth_topic:
            self._depth = ros2.Subscription(depth_topic, ros2.await_topic(depth_topic, ros2.Image))
        self._message: Any = None
        self._metres: Array | None = None
        self._metres_s = -np.inf

    def grab(self) -> bool:
        if messages := self._colour.take(_WAIT_S):
            self._message = messages[-1]
        return bool(messages)

    def retrieve(self) -> tuple[Image, Array | None] | None:
        """Without fresh depth there is no frame, so that frozen depth holds the arm as frozen colour does."""
        if self._depth is not None:
            for message in self._depth.take():
                self._metres, self._metres_s = _metres(message), time.monotonic()
            if time.monotonic() - self._metres_s > _OLDEST_DEPTH_S:
                return None
        image = _rgb(self._message)
        return None if image is None else (image, self._metres)

    def rewind(self) -> None:
        """A topic has no beginning."""

    def close(self) -> None:
        """Its readers end with it."""


def _rgb(message: Any) -> Image | None:
    if hasattr(message, "format"):
        image = cv2.imdecode(message.data, cv2.IMREAD_COLOR) if len(message.data) else None
        return None if image is None else cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
    if message.encoding not in _COLOURS:
        raise BackendFault(f"Its encoding is '{message.encoding}', and not one of {', '.join(_COLOURS)}.")
    size, conversion = _COLOURS[message.encoding]
    pixels = _rows(message, size).reshape(message.height, message.width, size)
    return cast(Image, pixels if conversion is None else cv2.cvtColor(pixels, conversion))


def _metres(message: Any) -> Array:
    if message.encoding not in _DEPTHS:
        raise BackendFault(
            f"Its depth's encoding is '{message.encoding}', and not one of {', '.join(_DEPTHS)}."
        )
    code, unit_m = _DEPTHS[message.encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    depth = _rows(message, dtype.itemsize).view(dtype).astype(np.float32) * np.float32(unit_m)
    return np.asarray(np.nan_to_num(depth, nan=0, posinf=0, neginf=0))


def _rows(message: Any, pixel_bytes: int) -> Array:
    """Without the padding that a row may end with."""
    return np.ascontiguousarray(
        message.data.reshape(message.height, message.step)[:, : message.width * pixel_bytes]
    )
