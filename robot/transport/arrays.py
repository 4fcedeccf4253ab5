"""Arrays as raw frames. Only plain numbers travel, so decoding can never run code as pickle would."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from policyloop.robot.spec import Array, Image
from policyloop.robot.transport import jpeg
from policyloop.robot.transport.messages import MAX_DIMENSIONS, MAX_MESSAGE_BYTES, ArrayRef, WireError
from policyloop.robot.transport.shared import Inbox, Outbox

Buffer = bytes | memoryview

DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        "bool",
        *("uint8", "uint16", "uint32", "uint64"),
        *("int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64"),
    )
}
_NAMES = {dtype.newbyteorder(order): name for name, dtype in DTYPES.items() for order in ("<", ">")}


class ArrayWriter:
    """Collects the frames that follow a header. Contiguous little-endian arrays are not copied."""

    def __init__(self, outbox: Outbox | None = None, jpeg_quality: int | None = None) -> None:
        self.frames: list[Buffer] = []
        self._outbox = outbox
        self._jpeg_quality = jpeg_quality
        self._size_bytes = 0

    def add(self, array: Array) -> ArrayRef:
        array = np.asarray(array)
        name = _NAMES.get(array.dtype)
        if name is None:
            raise _unknown_dtype(array.dtype)
        if array.ndim > MAX_DIMENSIONS:
            raise WireError(f"an array has {array.ndim} dimensions and the limit is {MAX_DIMENSIONS}")
        self._size_bytes = _within_limit(self._size_bytes + array.nbytes)
        data = np.ascontiguousarray(array, DTYPES[name]).data.cast("B") if array.size else memoryview(b"")
        if self._outbox and data and (offset := self._outbox.put(data)) is not None:
            return ArrayRef(name, array.shape, shared=offset)
        self.frames.append(data)
        return ArrayRef(name, array.shape, len(self.frames))

    def add_image(self, image: Image) -> ArrayRef:
        if self._jpeg_quality is None or image.dtype != np.uint8 or image.shape[2:] != (3,):
            return self.add(image)
        self.frames.append(jpeg.compress(image, self._jpeg_quality))
        return ArrayRef("uint8", image.shape, len(self.frames), jpeg=True)


class ArrayReader:
    """Gives the arrays of one received message. Those in frames are views of them."""

    def __init__(self, frames: Sequence[Buffer], inbox: Inbox | None = None) -> None:
        self.size_bytes = 0
        self._frames = frames
        self._inbox = inbox
        self._taken: set[int] = set()

    def take(self, ref: ArrayRef, *, is_image: bool = False) -> Array:
        dtype = DTYPES.get(ref.dtype)
        if dtype is None:
            raise _unknown_dtype(ref.dtype)
        size = math.prod(ref.shape) * dtype.itemsize
        # An empty array matches an empty frame whatever its other dimensions, so they need their own bound.
        if not size and math.prod(filter(None, ref.shape)) > MAX_MESSAGE_BYTES:
            raise WireError(f"the shape {list(ref.shape)} is too large")
        self.size_bytes = _within_limit(self.size_bytes + size)
        if ref.jpeg:
            if not is_image:
                raise WireError("only a camera's image may be a JPEG")
            return jpeg.expand(self._frame(ref.frame), ref.shape)
        data = self._frame(ref.frame) if ref.shared is None else self._shared(ref.shared, size)
        if size != len(data):
            raise WireError(f"{len(data)} bytes are not a {ref.dtype} array of shape {list(ref.shape)}")
        array: Array = np.ndarray(ref.shape, dtype, data)
        # ZeroMQ packs small frames at any offset, and other libraries assume that numbers are aligned.
        return array if array.flags.aligned else array.copy()

    def take_images(self, refs: Mapping[str, ArrayRef]) -> dict[str, Array]:
        return {name: self.take(ref, is_image=True) for name, ref in refs.items()}

    def _frame(self, number: int) -> Buffer:
        if not 1 <= number < len(self._frames) or number in self._taken:
            raise WireError(f"frame {number} is missing, or more than one array names it")
        self._taken.add(number)
        return self._frames[number]

    def _shared(self, offset: int, size: int) -> Buffer:
        if self._inbox is None:
            raise WireError("an array is in shared memory, which this connection does not have")
        return self._inbox.read(offset, size)


def _within_limit(size_bytes: int) -> int:
    if size_bytes > MAX_MESSAGE_BYTES:
        raise WireError(f"the arrays have {size_bytes} bytes or more and the limit is {MAX_MESSAGE_BYTES}")
    return size_bytes


def _unknown_dtype(dtype: object) -> WireError:
    return WireError(f"the dtype '{dtype}' is not one of {', '.join(DTYPES)}")
