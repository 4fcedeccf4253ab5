"""Arrays as raw frames. Only plain numbers travel, so decoding can never run code as pickle would."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from robot.spec import Array
from robot.transport.messages import MAX_DIMENSIONS, MAX_MESSAGE_BYTES, ArrayRef, WireError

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

    def __init__(self) -> None:
        self.frames: list[Buffer] = []

    def add(self, array: Array) -> ArrayRef:
        array = np.asarray(array)
        name = _NAMES.get(array.dtype)
        if name is None:
            raise _unknown_dtype(array.dtype)
        if array.ndim > MAX_DIMENSIONS:
            raise WireError(f"an array has {array.ndim} dimensions and the limit is {MAX_DIMENSIONS}")
        self.frames.append(np.ascontiguousarray(array, DTYPES[name]).reshape(-1).view(np.uint8).data)
        return ArrayRef(name, array.shape, len(self.frames))

    def add_all(self, arrays: Mapping[str, Array]) -> dict[str, ArrayRef]:
        return {name: self.add(array) for name, array in arrays.items()}


class ArrayReader:
    """Gives the arrays of one received message, as views of its frames."""

    def __init__(self, frames: Sequence[Buffer]) -> None:
        self._frames = frames
        self._taken: set[int] = set()

    def take(self, ref: ArrayRef) -> Array:
        dtype = DTYPES.get(ref.dtype)
        if dtype is None:
            raise _unknown_dtype(ref.dtype)
        if not 1 <= ref.frame < len(self._frames) or ref.frame in self._taken:
            raise WireError(f"frame {ref.frame} is missing, or more than one array names it")
        self._taken.add(ref.frame)
        data = self._frames[ref.frame]
        # An empty array matches an empty frame whatever its other dimensions, so they need their own bound.
        if math.prod(filter(None, ref.shape)) > MAX_MESSAGE_BYTES:
            raise WireError(f"the shape {list(ref.shape)} is too large")
        if math.prod(ref.shape) * dtype.itemsize != len(data):
            raise WireError(f"{len(data)} bytes are not a {ref.dtype} array of shape {list(ref.shape)}")
        array = np.frombuffer(data, dtype).reshape(ref.shape)
        # ZeroMQ packs small frames at any offset, and other libraries assume that numbers are aligned.
        return array if array.flags.aligned else array.copy()

    def take_all(self, refs: Mapping[str, ArrayRef]) -> dict[str, Array]:
        return {name: self.take(ref) for name, ref in refs.items()}


def _unknown_dtype(dtype: object) -> WireError:
    return WireError(f"the dtype '{dtype}' is not one of {', '.join(DTYPES)}")
