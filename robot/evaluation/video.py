"""A video of runs on the same seeds, side by side, that marks disturbances and alarms."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import av
import cv2
import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.spec import Image, RobotSpec
from policyloop.robot.step import Step

WIDTH, HEIGHT = 480, 360
_BAR, _MARGIN = 44, 12
_FLASH_TICKS = 9
_END_PAUSE_TICKS = 24
_PAPER, _INK, _FAINT = (24, 27, 33), (240, 242, 245), (84, 90, 102)
_ORANGE, _RED, _GREEN, _BLUE = (240, 150, 20), (225, 50, 60), (30, 160, 90), (110, 160, 240)

Colour = tuple[int, int, int]


@runtime_checkable
class Spectated(Protocol):
    """A simulator that can show a past moment from the side."""

    spec: RobotSpec

    def picture(self, observation: Observation, width: int, height: int) -> Image: ...


class Reel:
    """Keeps the steps of a run's first few episodes."""

    def __init__(self, episodes: int) -> None:
        self.episodes: list[list[Step]] = []
        self._wanted = episodes
        self._begun = 0

    def add(self, step: Step) -> None:
        self._begun += step.tick == 0
        if self._begun <= self._wanted:
            if step.tick == 0:
                self.episodes.append([])
            self.episodes[-1].append(step)


def write_side_by_side(path: Path, simulator: Spectated, reels: Mapping[str, Reel]) -> None:
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": "21"}
        stream = container.add_stream("h264", rate=round(simulator.spec.rate_hz), options=options)
        stream.width, stream.height, stream.pix_fmt = WIDTH * len(reels), HEIGHT + _BAR, "yuv420p"
        for image in _frames(simulator, reels):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def _frames(simulator: Spectated, reels: Mapping[str, Reel]) -> Iterator[Image]:
    for episodes in zip(*(reel.episodes for reel in reels.values()), strict=True):
        length = max(map(len, episodes))
        panels: dict[str, Image] = {}
        for tick in range(length + _END_PAUSE_TICKS):
            for title, steps in zip(reels, episodes, strict=True):
                if tick < len(steps):
                    scene = simulator.picture(steps[tick].observation, WIDTH, HEIGHT)
                    panels[title] = panel(scene, title, steps, tick, length)
            yield np.hstack(list(panels.values()))


def panel(scene: Image, title: str, steps: Sequence[Step], tick: int, length: int) -> Image:
    """`scene` with its title and what just happened, above a timeline that is `length` ticks long."""
    height, width = scene.shape[:2]
    image = np.vstack([scene, np.full((_BAR, width, 3), _PAPER, np.uint8)])
    _label(image, title, (_MARGIN, _MARGIN), _PAPER)
    for line, (text, colour) in enumerate(_notices(steps, tick), start=1):
        _label(image, text, (_MARGIN, _MARGIN + 34 * line), colour)
    _timeline(image[height:], steps[: tick + 1], length)
    image[:, [0, -1]] = _PAPER
    return image


def _notices(steps: Sequence[Step], tick: int) -> Iterator[tuple[str, Colour]]:
    if tick == len(steps) - 1:
        yield (f"success in {len(steps)} ticks", _GREEN) if steps[tick].success else ("failed", _FAINT)
        return
    recent = steps[max(0, tick - _FLASH_TICKS) : tick + 1]
    if any(step.observation.disturbed for step in recent):
        yield "disturbed", _ORANGE
    if any(step.alarm for step in recent):
        yield "alarm: replanning", _RED


def _timeline(bar: Image, steps: Sequence[Step], length: int) -> None:
    span = bar.shape[1] - 2 * _MARGIN
    cv2.line(bar, (_MARGIN, 14), (_MARGIN + span, 14), _FAINT, 1)
    cv2.line(bar, (_MARGIN, 14), (_MARGIN + span * len(steps) // length, 14), _INK, 2)
    for before, step in zip([None, *steps], steps, strict=False):
        x = _MARGIN + span * step.tick // length
        if not step.stalled and (before is None or step.chunk != before.chunk):
            cv2.circle(bar, (x, 14), 4, _BLUE, -1, cv2.LINE_AA)
        if step.observation.disturbed:
            cv2.rectangle(bar, (x - 1, 4), (x + 2, 13), _ORANGE, -1)
        if step.alarm:
            cv2.rectangle(bar, (x - 1, 15), (x + 2, 24), _RED, -1)
    for x, (text, colour) in zip((0, 80, 180), _LEGEND, strict=True):
        cv2.putText(bar, text, (_MARGIN + x, 38), cv2.FONT_HERSHEY_SIMPLEX, 0.42, colour, 1, cv2.LINE_AA)


_LEGEND = (("new plan", _BLUE), ("disturbance", _ORANGE), ("alarm", _RED))


def _label(image: Image, text: str, corner: tuple[int, int], colour: Colour) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)
    x, y = corner
    cv2.rectangle(image, corner, (x + width + 16, y + 28), colour, -1)
    cv2.putText(image, text, (x + 8, y + 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _INK, 1, cv2.LINE_AA)
