"""Showing a model its training images as another day's light and a remounted camera would."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from policyloop.robot.spec import Array, Image

_BRIGHTNESS = (0.55, 1.3)
_WHITE_BALANCE = 0.06
_SHIFT, _ZOOM, _ROLL_DEG = 0.013, 0.012, 0.7
"""Standard deviations. The first two are shares of the picture's size."""
_LONGEST_BLUR, _STRONGEST_NOISE = 0.009, 6
"""The largest standard deviations: a share of the picture's width, and levels of 255."""


@dataclass(frozen=True)
class Look:
    """What stays the same through an episode of one camera. Hues are kept, since they may name an object."""

    colour: Array
    """The 3 x 4 affine map of a pixel."""
    shift: Array
    zoom: float
    roll_deg: float

    @classmethod
    def draw(cls, rng: Generator) -> Self:
        gains = rng.uniform(*_BRIGHTNESS) * np.exp(rng.normal(0, _WHITE_BALANCE, 3))
        saturation, black = rng.uniform(0.8, 1.15), rng.uniform(-8, 12)
        mixing = gains[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
        x, y, zoom, roll_deg = rng.normal(0, [_SHIFT, _SHIFT, _ZOOM, _ROLL_DEG]) * (rng.random() < 0.75)
        return cls(np.column_stack([mixing, np.full(3, black)]), np.array([x, y]), 1 + zoom, roll_deg)

    def frame(self, image: Image) -> Array:
        """`image` from the displaced camera."""
        height, width = image.shape[:2]
        warp = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), self.roll_deg, self.zoom)
        warp[:, 2] += self.shift * (width, height)
        return cv2.warpAffine(image, warp, (width, height), borderMode=cv2.BORDER_REPLICATE)

    def expose(self, image: Array, rng: Generator) -> Array:
        """`image` in this light, with the flicker, blur and noise that differ from frame to frame."""
        if (blur := rng.uniform(-_LONGEST_BLUR, _LONGEST_BLUR) * image.shape[1]) > 0.3:
            image = cv2.GaussianBlur(image, (0, 0), blur)
        lit = cv2.transform(image, self.colour * rng.uniform(0.95, 1.05))
        weight = rng.uniform(0, _STRONGEST_NOISE) / 74  # Random bytes have this standard deviation.
        noise = np.frombuffer(rng.bytes(lit.size), np.uint8).reshape(lit.shape)
        return cv2.addWeighted(lit, 1, noise, weight, -127.5 * weight)

    def show(self, image: Image, rng: Generator) -> Array:
        """All of the above, and now and then something that has nothing to do with the task."""
        image = self.frame(image)
        if rng.random() < 0.2:
            _draw_intruder(image, rng)
        return self.expose(image, rng)


def _draw_intruder(image: Array, rng: Generator) -> None:
    """An ellipse that reaches in from an edge. In the middle it could hide what the action depends on."""
    size = np.array(image.shape[1::-1])
    centre, radii = rng.random(2), rng.uniform(0.05, 0.3, 2)
    across = rng.integers(2)
    centre[across], radii[across] = rng.integers(2), rng.uniform(0.03, 0.16)
    box = ((centre * size).tolist(), (2 * radii * size).tolist(), 0.0)
    cv2.ellipse(image, box, rng.integers(256, size=3).tolist(), -1)


def augment(images: Array, rng: Generator) -> Array:
    """Each of (..., height, width, 3) images in a look of its own."""
    flat = images.reshape(-1, *images.shape[-3:])
    return np.reshape([Look.draw(rng).show(image, rng) for image in flat], images.shape)
