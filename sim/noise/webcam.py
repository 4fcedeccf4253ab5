"""What a cheap camera in a busy room does to a clean render.

Everything is a function of the episode's seed and the tick, so it does not matter which frames are looked at.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from policyloop.robot.spec import Array, Image

_NOISE_STREAM = 0x6E6F697365
"""Keeps these draws apart from those of a simulator, which uses the seed itself or its first children."""
_CROSSING_S = (0.8, 1.6)
_GRAIN_OFFSETS = 1 << 18
_SUBPIXEL_BITS = 4


def stream(seed: int, *key: int) -> Generator:
    """The random numbers of one purpose within an episode."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_NOISE_STREAM, *key)))


@dataclass(frozen=True)
class CameraNoise:
    """The amounts, as `configs/noise/webcam.yaml` explains them."""

    brightness: float
    pixels: float
    exposure: float
    white_balance: float
    drift_s: float
    blur: float
    repeats: float
    displacement: float
    passers_per_minute: float
    passer_reach: float


@dataclass(frozen=True)
class _Passer:
    """An ellipse whose centre moves along an edge of the picture. Sizes are shares of the picture's sides."""

    start_s: float
    duration_s: float
    edge: str
    is_forward: bool
    half_length: float
    depth: float
    colour: tuple[int, ...]

    def draw(self, image: Image, time_s: float) -> None:
        progress = (time_s - self.start_s) / self.duration_s
        if not 0 < progress < 1:
            return
        along = (progress if self.is_forward else 1 - progress) * (
            1 + 2 * self.half_length
        ) - self.half_length
        centre = {"top": (along, 0.0), "left": (0.0, along), "right": (1.0, along)}[self.edge]
        axes = (self.half_length, self.depth) if self.edge == "top" else (self.depth, self.half_length)
        size, unit = np.array(image.shape[1::-1]), 1 << _SUBPIXEL_BITS
        # OpenCV counts from the centre of the first pixel.
        middle, radii = (
            np.rint(unit * each).astype(int).tolist() for each in (size * centre - 0.5, size * axes)
        )
        cv2.ellipse(image, middle, radii, 0, 0, 360, self.colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)


class Webcam:
    """Camera `index` of `count`, in the episode of `seed`."""

    def __init__(self, noise: CameraNoise, seed: int, index: int, count: int) -> None:
        self._noise, self._seed, self._index = noise, seed, index
        self._passers_per_s = noise.passers_per_minute / 60 / count
        self._passers_by_second: dict[int, list[_Passer]] = {}
        rng = self._stream(0)
        heading, distance = rng.uniform(0, math.tau), noise.displacement * math.sqrt(rng.random())
        self._shift = distance * math.cos(heading), distance * math.sin(heading)
        # Exposure, red, blue and blur each follow two waves, so that the drift is no exact cycle.
        self._frequencies = math.tau / noise.drift_s * rng.uniform([0.8, 0.3], [1.25, 0.6], (4, 2))
        self._phases = rng.uniform(0, math.tau, (4, 2))

    def repeats(self, tick: int) -> bool:
        """Whether no new frame arrives at `tick`."""
        return self._noise.repeats > 0 and self._stream(1, tick).random() < self._noise.repeats

    def capture(self, clean: Image, tick: int, time_s: float) -> Image:
        """A new array. The effects come in the order in which light meets them."""
        noise, (height, width) = self._noise, clean.shape[:2]
        exposure, red, blue, focus = np.sin(self._frequencies * time_s + self._phases) @ (0.8, 0.2)
        image: Array
        if noise.displacement:
            shift = np.array([[1, 0, width * self._shift[0]], [0, 1, width * self._shift[1]]])
            image = cv2.warpAffine(clean, shift, (width, height), borderMode=cv2.BORDER_REPLICATE)
        else:
            image = clean.copy()
        if (passers := self._passers(time_s)) and clean.any():  # A covered lens sees nobody.
            for passer in passers:
                passer.draw(cast(Image, image), time_s)
        if (sigma := noise.blur * width * (1 + focus) / 2) > 0:
            image = cv2.GaussianBlur(image, (0, 0), sigma)
        balance = 1 + noise.white_balance * np.array([red, 0.0, blue])
        image = cv2.transform(image, np.diag(noise.brightness * (1 + noise.exposure * exposure) * balance))
        if noise.pixels:
            start = self._stream(2, tick).integers(_GRAIN_OFFSETS)
            grain = _grain(image.size, noise.pixels)[start : start + image.size].reshape(image.shape)
            image = cv2.add(image, grain, dtype=cv2.CV_8U)
        return cast(Image, image)

    def _passers(self, time_s: float) -> list[_Passer]:
        """Those who set out recently enough to be in the picture."""
        known, seconds = self._passers_by_second, range(int(max(0, time_s - _CROSSING_S[1])), int(time_s) + 1)
        self._passers_by_second = {s: known[s] if s in known else self._setting_out(s) for s in seconds}
        return [passer for passers in self._passers_by_second.values() for passer in passers]

    def _setting_out(self, second: int) -> list[_Passer]:
        rng = self._stream(3, second)
        return [
            _Passer(
                start_s=second + rng.random(),
                duration_s=rng.uniform(*_CROSSING_S),
                edge=("top", "left", "right")[rng.integers(3)],
                is_forward=rng.random() < 0.5,
                half_length=rng.uniform(0.1, 0.25),
                depth=self._noise.passer_reach * rng.uniform(0.5, 1),
                colour=tuple(rng.integers(256, size=3).tolist()),
            )
            for _ in range(rng.poisson(self._passers_per_s) if self._noise.passer_reach else 0)
        ]

    def _stream(self, *key: int) -> Generator:
        return stream(self._seed, 1 + self._index, *key)


@lru_cache(maxsize=8)
def _grain(size: int, levels: float) -> Array:
    """Each frame takes a random stretch of this, since fresh numbers would cost more than all the rest."""
    return np.rint(np.random.default_rng(0).normal(0, levels, size + _GRAIN_OFFSETS)).astype(np.int16)
