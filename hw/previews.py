"""Cameras' pictures in a terminal, which works over SSH too."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

import cv2
import numpy as np
from rich.color import Color
from rich.columns import Columns
from rich.console import Group
from rich.style import Style
from rich.text import Text

from policyloop.hw.cameras import plugged_in
from policyloop.hw.sensors import Sensors
from policyloop.robot.backend import Observation
from policyloop.robot.dialogue import Dialogue
from policyloop.robot.errors import ConfigError
from policyloop.robot.keypresses import has_terminal
from policyloop.robot.spec import Image

_COLUMNS, _MOST_ROWS = 38, 14
_ANY_RATE_HZ = 1.0
_REDRAW_S = 0.1


def thumbnails(images: Mapping[str, Image]) -> Columns:
    return Columns(
        [Group(Text(name, overflow="fold"), *_rows(image)) for name, image in images.items()], width=_COLUMNS
    )


def _rows(image: Image) -> Iterator[Text]:
    """A character shows two pixels, one above the other."""
    height, width, _ = image.shape
    scale = min(_COLUMNS / width, 2 * _MOST_ROWS / height)
    size = max(1, round(scale * width)), 2 * max(1, round(scale * height / 2))
    pixels = cv2.resize(image, size, interpolation=cv2.INTER_AREA).tolist()
    for above, below in zip(pixels[::2], pixels[1::2], strict=True):
        yield Text.assemble(
            *(
                ("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
                for top, bottom in zip(above, below, strict=True)
            )
        )


def snapshot(path: str) -> Image:
    with closing(Sensors({"new": path}, None, _ANY_RATE_HZ)) as sensors:
        return _observe(sensors).images["new"]


def preview(
    cameras: Mapping[str, Any] | None = None, feed: str | None = None, port: str | None = None
) -> Observation:
    """List a backend's cameras, or else all that are plugged in, and show them until Enter.

    Returns their last pictures.
    """
    dialogue = Dialogue()
    with ExitStack() as stack:
        opened = [stack.enter_context(closing(Sensors(cameras, feed, _ANY_RATE_HZ, port)))]
        for number, path in enumerate(() if opened[0].cameras else plugged_in()):
            try:  # One by one, since a camera that is in use must not hide the others.
                opened.append(
                    stack.enter_context(closing(Sensors({f"camera{number}": path}, None, _ANY_RATE_HZ)))
                )
            except ConfigError as error:
                dialogue.say(str(error))

        def pictures() -> dict[str, Image]:
            return {name: image for sensors in opened for name, image in _observe(sensors).images.items()}

        def show() -> Columns:
            time.sleep(_REDRAW_S)
            return thumbnails(pictures())

        if not pictures():
            raise ConfigError("No camera was found. Check its cable, and that this terminal may use cameras.")
        for sensors in opened:
            for camera in sensors.cameras:
                origin = sensors.details.get(f"camera {camera.name}", "the twin's")
                dialogue.say(f"{camera.name}: {camera.width} x {camera.height}, {origin}")
        if has_terminal():
            dialogue.ask("Aim the cameras.", show)
        return Observation(np.zeros(0), pictures(), time.monotonic_ns())


def _observe(sensors: Sensors) -> Observation:
    return sensors.observe(np.zeros(0), time.monotonic_ns())
