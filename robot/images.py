"""The one way images are resized, shared by training and deployment so that both see the same pixels."""

from typing import cast

import cv2
import numpy as np
import PIL.Image

from policyloop.robot.spec import Array, Camera, Image


def fit(image: Image, camera: Camera) -> Image:
    """`image` at the camera's size: stretched, unless the camera is padded."""
    if image.shape[:2] == (camera.height, camera.width):
        return image
    if camera.padded:
        return _pad(image, camera.height, camera.width)
    # OpenCV halves an image many times faster than it averages over any other ratio.
    while _can_halve(image.shape[0], camera.height) and _can_halve(image.shape[1], camera.width):
        image = _average(image, image.shape[0] // 2, image.shape[1] // 2)
    return _average(image, camera.height, camera.width)


def fit_depth(depth: Array, height: int, width: int, padded: bool = False) -> Array:
    """By the nearest pixel, since an average across an edge is a distance at which nothing stands."""
    if depth.shape == (height, width):
        return depth
    shrink = max(depth.shape[0] / height, depth.shape[1] / width)
    rows, columns = (max(1, int(side / shrink)) for side in depth.shape) if padded else (height, width)
    picks = [
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip((rows, columns), depth.shape, strict=True)
    ]
    top, left, fitted = (height - rows) // 2, (width - columns) // 2, np.zeros((height, width), depth.dtype)
    fitted[top : top + rows, left : left + columns] = depth[np.ix_(*picks)]
    return fitted


def _can_halve(side: int, wanted: int) -> bool:
    return side % 2 == 0 and side >= 2 * wanted


def _average(image: Image, height: int, width: int) -> Image:
    return cast(Image, cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


def _pad(image: Image, height: int, width: int) -> Image:
    """Pixel for pixel what openpi's models were trained on, which takes Pillow's filter and not OpenCV's."""
    shrink = max(image.shape[0] / height, image.shape[1] / width)
    rows, columns = (max(1, int(side / shrink)) for side in image.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    padded = np.zeros((height, width, 3), np.uint8)
    shrunk = PIL.Image.fromarray(image).resize((columns, rows), PIL.Image.Resampling.BILINEAR)
    padded[top : top + rows, left : left + columns] = np.asarray(shrunk)
    return padded
