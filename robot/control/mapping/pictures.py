"""A robot's camera as a policy sees it."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Camera, Image

Pixels = Annotated[int, Meta(ge=0)]
_FLIPPED_AXES = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


class Picture(Struct, forbid_unknown_fields=True):
    """The camera `source`, cropped, then flipped, then resized."""

    source: str | None = None
    crop: tuple[Pixels, Pixels, Pixels, Pixels] | None = None
    """Top, left, height and width."""
    flip: Literal["none", "horizontal", "vertical", "both"] = "none"
    size: tuple[Pixels, Pixels] | None = None
    """Height and width. A size that the policy declares wins."""
    pad: bool | None = None
    """Whether resizing keeps the shape, and fills the rest with black."""

    def camera(self, name: str, source: Camera) -> Camera:
        top, left, height, width = self.crop or (0, 0, source.height, source.width)
        if not (height and width) or top + height > source.height or left + width > source.width:
            raise ConfigError(
                f"mapping.cameras.{name}.crop is [top,left,height,width], and must lie within the "
                f"{source.height} x {source.width} of '{source.name}', not {list(self.crop or ())}."
            )
        return Camera(name, *(self.size or (height, width)), padded=bool(self.pad))

    def cut(self, image: Image) -> Image:
        if self.crop is not None:
            top, left, height, width = self.crop
            image = image[top : top + height, left : left + width]
        return np.ascontiguousarray(np.flip(image, _FLIPPED_AXES[self.flip]))
