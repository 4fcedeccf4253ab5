"""Images as JPEG, for slow links."""

import io
import math

import numpy as np
import PIL.Image
from PIL.JpegImagePlugin import JpegImageFile

from policyloop.robot.spec import Image
from policyloop.robot.transport.messages import WireError

MAX_HEADER_BYTES = 16 << 10
"""Pillow reads a header in Python, a byte at a time, while the server's other clients wait."""
MAX_SCANS = 8
"""Each costs a pass over the whole image, and can be ten bytes long."""


def compress(image: Image, quality: int) -> memoryview:
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, "JPEG", quality=quality)
    return file.getbuffer()


def expand(data: bytes | memoryview, shape: tuple[int, ...]) -> Image:
    """The size in the JPEG's own header is checked first, so a small frame cannot claim much memory."""
    if len(data) > MAX_HEADER_BYTES + 4 * math.prod(shape) or bytes(data).count(b"\xff\xda") > MAX_SCANS:
        raise WireError(f"a JPEG has over {MAX_SCANS} scans, or over four times the bytes of its pixels")
    try:
        picture = JpegImageFile(file := io.BytesIO(data[:MAX_HEADER_BYTES]))
        found = picture.height, picture.width, len(picture.getbands())
        if found == shape and picture.mode == "RGB" and not picture.info.get("progressive"):
            file.seek(0, io.SEEK_END)
            file.write(data[MAX_HEADER_BYTES:])
            return np.array(picture)
    except (OSError, SyntaxError, ValueError) as error:
        raise WireError(f"a JPEG cannot be decoded: {error}") from error
    raise WireError(f"a JPEG is not a baseline RGB image of shape {list(shape)}")
