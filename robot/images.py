"""The one way images are resized, shared by training and deployment so that both see the same pixels."""

from typing import cast

import cv2
import numpy as np
import PIL.Image

from robot.spec import Camera, Image


def fit(image: Image, camera: Camera) -> Image:
    """`image` at the camera's size: stretched, unless the camera is padded."""
    if image.shape[:2] == (camera.height, camera.width):
        return image
    if camera.padded:
        return _pad(image, camera.height, camera.width)
    return cast(Image, cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA))


def _pad(image: Image, height: int, width: int) -> Image:
    """Pixel for pixel what openpi's models were trained on, which takes Pillow's filter and not OpenCV's."""
    shrink = max(image.shape[0] / height, image.shape[1] / width)
    rows, columns = (max(1, int(side / shrink)) for side in image.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    padded = np.zeros((height, width, 3), np.uint8)
    shrunk = PIL.Image.fromarray(image).resize((columns, rows), PIL.Image.Resampling.BILINEAR)
    padded[top : top + rows, left : left + columns] = np.asarray(shrunk)
    return padded
