"""Images as JPEG, for slow links."""

import io

import numpy as np
import PIL.Image
from PIL.JpegImagePlugin import JpegImageFile

from robot.spec import Image
from robot.transport.messages import WireError


def compress(image: Image, quality: int) -> memoryview:
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, "JPEG", quality=quality)
    return file.getbuffer()


def expand(data: bytes | memoryview, shape: tuple[int, ...]) -> Image:
    """The size in the JPEG's own header is checked first, so a small frame cannot claim much memory."""
    try:
        picture = JpegImageFile(io.BytesIO(data))
        found = picture.height, picture.width, len(picture.getbands())
        if found == shape and picture.mode == "RGB" and not picture.info.get("progressive"):
            return np.asarray(picture)
    except (OSError, SyntaxError, ValueError) as error:
        raise WireError(f"a JPEG cannot be decoded: {error}") from error
    raise WireError(f"a JPEG is not a baseline RGB image of shape {list(shape)}")
