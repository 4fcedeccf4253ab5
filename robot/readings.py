"""How the console and the report show a sensor or an extra value: as a picture, or as a few curves."""

import math
from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np

from policyloop.robot.spec import Array, Image, RobotSpec, Sensor

MOST_CURVES = 6
"""A plot has this many colours. A larger array is shown by its least, mean and greatest value."""
_SUMMARY = ["min", "mean", "max"]
_AXES = {("force", 3): "x y z", ("torque", 3): "x y z", ("wrench", 6): "fx fy fz tx ty tz"}
Range = tuple[float, float]


def is_picture(sensor: Sensor) -> bool:
    is_plane = len(sensor.shape) >= 2 and sensor.shape[2:] in ((), (1,))
    return is_plane and sensor.kind in ("depth", "relative_depth")


def pictured(robot: RobotSpec) -> dict[str, Sensor]:
    """The sensors that are shown as pictures, by names that no camera has."""
    taken, found = {camera.name for camera in robot.cameras}, {}
    for sensor in filter(is_picture, robot.sensors):
        name = sensor.name
        while name in taken:
            name += "_depth"
        taken.add(name)
        found[name] = sensor
    return found


def depth_range(frames: Iterable[Array]) -> Range:
    """What the colours span, in tenths of the unit. A few stray pixels would wash all others out."""
    near, far = math.inf, -math.inf
    for frame in frames:
        sample = frame[:: 1 + frame.shape[0] // 128, :: 1 + frame.shape[1] // 128]
        if (known := sample[_is_reading(sample)]).size:
            low, high = np.percentile(known.astype(float), [1, 95])
            near, far = min(near, low), max(far, high)
    if near > far:
        return 0.0, 1.0
    first = math.floor(10 * near)
    return first / 10, max(math.ceil(10 * far), first + 1) / 10


def colourise(depth: Array, span: Range) -> Image:
    """Near is red, far is blue, and black is no reading."""
    plane = depth.reshape(depth.shape[:2]).astype(np.float32)
    known = _is_reading(plane)
    nearness = (span[1] - np.where(known, plane, span[1])) / (span[1] - span[0])
    levels = (20 + 215 * nearness.clip(0, 1)).astype(np.uint8)  # The map's own ends are almost black.
    image = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    return cast(Image, image * known[..., None])


def depth_caption(span: Range, unit: str) -> str:
    return f"red {span[0]:g} to blue {span[1]:g} {unit}".strip()


def curves(value: object, kind: str = "") -> dict[str, float | None]:
    """The numbers to plot for one reading, by their labels. None, for one that is not finite, is a gap."""
    numbers = np.asarray(value, float).ravel()
    if numbers.size > MOST_CURVES:
        known = numbers[np.isfinite(numbers)]
        labels, shown = _SUMMARY, [known.min(), known.mean(), known.max()] if known.size else [math.nan] * 3
    else:
        plain = ["value"] if numbers.size == 1 else [f"[{index}]" for index in range(numbers.size)]
        labels, shown = _AXES.get((kind, numbers.size), "").split() or plain, numbers.tolist()
    return {
        label: float(f"{number:.6g}") if math.isfinite(number) else None
        for label, number in zip(labels, shown, strict=True)
    }


def _is_reading(depth: Array) -> Array:
    return np.asarray(np.isfinite(depth) & (depth > 0))
