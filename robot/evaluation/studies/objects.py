"""Finding a likely object in a picture by its colour, and moving it."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import cv2
import numpy as np

from policyloop.robot.spec import Array, Image

_SEARCH_WIDTH = 160
_AREA = (0.002, 0.25)
"""The least and the most of the picture that an object covers."""
_LEAST_CHROMA, _LEAST_LIGHTNESS = 18.0, 20.0
"""How far an object stands out from the picture's median colour, in CIELAB."""
_HUE_STEP, _NARROW_HUES, _WIDE_HUES = np.radians([15, 25, 50])
_FINGER = 0.07
"""The share of the width that a finger across an object may hide."""
_WHOLE_SOLIDITY = 0.7
"""A region is taken for part of a larger one of a like colour, if that is at least this convex."""
_GREY_WEIGHT = 0.15
"""Robots and shadows are mostly grey, so lightness decides only where nothing is coloured."""
_EDGE_WEIGHT = 0.7
"""An arm reaches in from the picture's edge."""
_FRINGE = 0.01
"""The share of the width around an outline that moves with it, since blur and video coding smear colours."""
_REACH = 0.05
"""The share of the width that an object is followed for from one frame to the next."""


class _Region(NamedTuple):
    pixels: Array
    area: int
    solidity: float
    """The share of its convex hull that it fills."""
    colour: Array
    """The mean, less the picture's median."""
    score: float


def find_object(image: Image) -> Array | None:
    """The mask of the compact region that stands out most, or None if nothing does."""
    height, width = image.shape[:2]
    scale = min(1.0, _SEARCH_WIDTH / width)
    size = (round(width * scale), max(1, round(height * scale)))
    small = cast(Image, cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    if not (regions := list(_regions(small))):
        return None
    best = max(regions, key=lambda region: region.score)
    # What stands out most may be only a lid or a label.
    wholes = (region for region in regions if _is_part(best, region))
    outline = _outline(max(wholes, key=lambda region: region.area, default=best).pixels)
    mask = np.zeros((height, width), np.uint8)
    cv2.fillConvexPoly(mask, np.rint((outline + 0.5) / scale - 0.5).astype(np.int32), (1,))
    side = 2 * max(1, round(_FRINGE * width)) + 1
    return np.asarray(cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))))


def _is_part(part: _Region, whole: _Region) -> bool:
    lengths = np.linalg.norm(part.colour) * np.linalg.norm(whole.colour)
    is_alike = part.colour @ whole.colour >= lengths * np.cos(_NARROW_HUES)
    return bool(is_alike and whole.solidity >= _WHOLE_SOLIDITY and whole.pixels[part.pixels].mean() > 0.8)


def _outline(pixels: Array) -> Array:
    return np.asarray(cv2.convexHull(np.argwhere(pixels)[:, ::-1].astype(np.int32)))


def _regions(image: Image) -> Iterator[_Region]:
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    colours = lab - np.median(lab, axis=(0, 1))
    weighted = colours * [_GREY_WEIGHT, 1, 1]
    contrast = np.linalg.norm(weighted, axis=2)
    for where in _layers(colours):
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(where)
        for label in range(1, count):
            left, top, width, height, area = boxes[label]
            if not _AREA[0] <= area / where.size <= _AREA[1] or min(width, height) < 3:
                continue
            pixels = labels == label
            solidity = area / cv2.fillConvexPoly(np.zeros_like(where), _outline(pixels), (1,)).sum()
            is_cut = 0 in (left, top) or left + width == where.shape[1] or top + height == where.shape[0]
            score = contrast[pixels].mean() * solidity**2 * area**0.15 * (_EDGE_WEIGHT if is_cut else 1)
            yield _Region(pixels, area, solidity, weighted[pixels].mean(axis=0), score)


def _layers(colours: Array) -> Iterator[Array]:
    """Masks of the pixels of each hue, and of those that are dark or light."""
    lightness, green_red, blue_yellow = np.moveaxis(colours, 2, 0)
    chroma = np.hypot(green_red, blue_yellow)
    side = 2 * round(_FINGER * colours.shape[1] / 2) + 1
    finger = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    for hue in np.arange(0, 2 * np.pi, _HUE_STEP):
        along = green_red * np.cos(hue) + blue_yellow * np.sin(hue)
        for span in (_NARROW_HUES, _WIDE_HUES):
            layer = ((chroma > _LEAST_CHROMA) & (along > chroma * np.cos(span))).astype(np.uint8)
            yield layer
        yield cv2.morphologyEx(layer, cv2.MORPH_CLOSE, finger)
    for sign in (-1, 1):
        yield (sign * lightness > _LEAST_LIGHTNESS).astype(np.uint8)


def follow(mask: Array, before: Image, after: Image) -> Array:
    """Where the region `mask` of one frame lies in the next."""
    left, top, width, height = cv2.boundingRect(mask)
    if not width:  # It has left the picture.
        return mask
    reach = max(1, round(_REACH * mask.shape[1]))
    padded = cv2.copyMakeBorder(after, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    around = padded[top : top + height + 2 * reach, left : left + width + 2 * reach]
    box = np.s_[top : top + height, left : left + width]
    errors = cv2.matchTemplate(around, before[box], cv2.TM_SQDIFF, mask=mask[box])
    across, down = cv2.minMaxLoc(errors)[2]
    return shifted(mask, (across - reach, down - reach))


def moved(image: Image, mask: Array, shift: tuple[int, int]) -> Image:
    """`image` with the region `mask` shifted, and the place that it left filled from the surroundings."""
    behind = cv2.inpaint(image, mask, 3, cv2.INPAINT_TELEA)
    return cast(Image, np.where(shifted(mask, shift)[..., None], shifted(image, shift), behind))


def shifted(picture: Array, shift: tuple[int, int]) -> Array:
    """By whole pixels to the right and down. The edge is continued: a black border would be too easy."""
    rows, columns = (
        (np.arange(side) - step).clip(0, side - 1)
        for side, step in zip(picture.shape, shift[::-1], strict=False)
    )
    return np.asarray(picture.take(rows, axis=0).take(columns, axis=1))
