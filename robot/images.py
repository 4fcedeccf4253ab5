"""The one way images are resized, shared by training and deployment so that both see the same pixels."""

from typing import cast

import cv2

from robot.spec import Camera, Image


def fit(image: Image, camera: Camera) -> Image:
    """`image` stretched to the camera's size."""
    if image.shape[:2] == (camera.height, camera.width):
        return image
    return cast(Image, cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA))
