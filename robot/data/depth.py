"""Depth as LeRobot stores it: a 12-bit code for each pixel, in a lossless grey HEVC video.

code = 4095 (f(d) - f(depth_min)) / (f(depth_max) - f(depth_min)), where f(d) = log(d + shift), or d itself
without `use_log`. All are in metres.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from policyloop.robot.spec import Array, Sensor

PIXEL_FORMAT = "gray12le"
LEVELS = 4096
_SMALLEST_SIDE = 16
"""FFmpeg's HEVC encoder takes no smaller frame."""


@dataclass(frozen=True)
class Quantizer:
    """The defaults are those that LeRobot assumes where a dataset states none."""

    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True

    def __post_init__(self) -> None:
        if not self.depth_min < self.depth_max or (self.use_log and self.depth_min + self.shift <= 0):
            raise ValueError(f"its depth cannot be decoded with {asdict(self)}")

    @classmethod
    def from_info(cls, info: Mapping[str, Any] | None) -> Self:
        """`info` is that of a feature in `meta/info.json`."""
        stated = {field.name: (info or {}).get(f"video.{field.name}") for field in fields(cls)}
        return cls(**{name: value for name, value in stated.items() if value is not None})

    def to_codes(self, metres: Array) -> Array:
        """What is not a positive, finite number is no reading. Depth out of range gets the nearest code."""
        known = np.where(np.isfinite(metres), metres, 0).astype(np.float32)
        low, high = self._warp(self.depth_min), self._warp(self.depth_max)
        shares = (self._warp(known.clip(self.depth_min, self.depth_max)) - low) / (high - low)
        codes = np.rint(shares * (LEVELS - 1)).astype(np.uint16)
        return np.asarray(np.maximum(codes, known > self.depth_min))  # However near, a reading stays one.

    def to_metres(self, codes: Array) -> Array:
        return self.levels()[codes]

    def levels(self) -> Array:
        """The depth that each code stands for."""
        warped = np.linspace(self._warp(self.depth_min), self._warp(self.depth_max), LEVELS)
        metres = np.exp(warped) - self.shift if self.use_log else warped
        metres[0], metres[-1] = self.depth_min, self.depth_max
        return metres.astype(np.float32)

    def _warp(self, metres: Any) -> Any:
        return np.log(metres + self.shift) if self.use_log else metres


RECORDED = Quantizer(depth_min=0.0)
"""LeRobot's own range starts at 1 cm, which would turn "no reading" into a reading."""


def is_video(sensor: Sensor) -> bool:
    """Whether it is recorded as a depth video. Any other sensor gets a column."""
    return sensor.kind == "depth" and min(sensor.shape[:2]) >= _SMALLEST_SIDE


def is_in_millimetres(sensor: Sensor) -> bool:
    """Without a unit, whole numbers are millimetres, as LeRobot takes them."""
    return sensor.unit == "mm" if sensor.unit else np.dtype(sensor.dtype).kind in "iu"


def video_info(sensor: Sensor, fps: int) -> dict[str, Any]:
    """`depth_unit` is the unit of the feature's statistics."""
    return {
        "video.height": sensor.shape[0],
        "video.width": sensor.shape[1],
        "video.codec": "hevc",
        "video.pix_fmt": PIXEL_FORMAT,
        "video.fps": fps,
        "video.channels": 1,
        **{f"video.{name}": value for name, value in asdict(RECORDED).items()},
        "has_audio": False,
        "is_depth_map": True,
        "depth_unit": "m",
    }
