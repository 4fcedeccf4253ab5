"""MessagePack with arrays in it, in the three forms that other projects use, and taking values out of it.

All three are decoded here from their dtype, shape and bytes. The `msgpack-numpy` package would unpickle an
array of objects, which lets a peer run code.
"""

import io
import math
import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import msgspec
import numpy as np

from policyloop.robot.spec import Array
from policyloop.robot.transport.codec import check_bounds
from policyloop.robot.transport.messages import MAX_DIMENSIONS, MAX_MESSAGE_BYTES, WireError

_PLAIN_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_NPY_HEADER = re.compile(
    rb"\{'descr': '([<>|]\w{2})', 'fortran_order': (True|False), 'shape': \(([0-9, ]{0,99})\), \} *\n"
)


class Form(Enum):
    """How an array is written."""

    PI = auto()
    """openpi and StarVLA."""
    NPY = auto()
    """GR00T N1.5 and N1.6: a whole .npy file."""
    ND = auto()
    """GR00T N1.7: that of `msgpack-numpy`."""


def pack(message: object, form: Form) -> bytes:
    def plain(value: object) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and _PLAIN_DTYPE.fullmatch(value.dtype.str):
            return _written(value, form)
        raise WireError(f"a {getattr(value, 'dtype', type(value).__name__)} cannot be sent")

    return msgspec.msgpack.encode(message, enc_hook=plain)


def unpack(message: bytes, on_array: Callable[[Form], None] = lambda form: None) -> Any:
    """Arrays of any form become arrays, and `on_array` hears the form of each."""

    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return [restore(item) for item in value]
        if not isinstance(value, dict):
            return value
        if b"__npgeneric__" in value:
            return value.get(b"data")
        if (found := _read(value)) is None:
            return {key: restore(item) for key, item in value.items()}
        on_array(found[0])
        return found[1]

    check_bounds(message)
    try:
        tree = msgspec.msgpack.decode(message)
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise WireError(f"the message is not MessagePack ({error})") from error
    return restore(tree)


def _written(array: Array, form: Form) -> dict[Any, Any]:
    if form is Form.NPY:
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        return {"__ndarray_class__": True, "as_npy": file.getvalue()}
    dtype, shape, data = array.dtype.str, array.shape, array.tobytes()
    if form is Form.PI:
        return {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}
    return {b"nd": True, b"type": dtype, b"kind": b"", b"shape": shape, b"data": data}


def _read(value: dict[Any, Any]) -> tuple[Form, Array] | None:
    if b"__ndarray__" in value:
        return Form.PI, plain_array(value.get(b"dtype"), value.get(b"shape"), value.get(b"data"))
    if "__ndarray_class__" in value:
        return Form.NPY, _npy(value.get("as_npy"))
    if b"nd" not in value:
        return None
    if value.get(b"kind"):
        raise WireError("an array holds objects or records, and only plain numbers are read")
    return Form.ND, plain_array(value.get(b"type"), value.get(b"shape", []), value.get(b"data"))


def _npy(file: object) -> Array:
    """NumPy's own loader would allocate whatever size the header claims."""
    if not isinstance(file, bytes) or file[:8] not in (b"\x93NUMPY\1\0", b"\x93NUMPY\2\0"):
        raise WireError("as_npy is not a .npy file")
    start = 8 + 2 * file[6]
    end = start + int.from_bytes(file[8:start], "little")
    if not (header := _NPY_HEADER.fullmatch(file[start:end])):
        raise WireError("as_npy does not hold an array of plain numbers")
    dtype, shape = header[1].decode(), [int(side) for side in re.findall(rb"[0-9]+", header[3])]
    if header[2] == b"True":
        return plain_array(dtype, shape[::-1], file[end:]).T
    return plain_array(dtype, shape, file[end:])


def plain_array(dtype: object, shape: object, data: object) -> Array:
    if not isinstance(dtype, str) or not _PLAIN_DTYPE.fullmatch(dtype):
        raise WireError(f"the dtype {dtype!r:.40} is not one of plain numbers")
    if (
        not isinstance(shape, list)
        or len(shape) > MAX_DIMENSIONS
        or not all(type(side) is int and side >= 0 for side in shape)
        or math.prod(filter(None, shape)) > MAX_MESSAGE_BYTES
    ):
        raise WireError(f"{shape!r:.80} is not a usable shape")
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise WireError(f"the data is not a {dtype} array of shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape).astype(np.dtype(dtype).newbyteorder("="))


def entry(message: object, *keys: str) -> Any:
    """The value under the first of `keys` that `message` has."""
    wanted = " or ".join(f"'{key}'" for key in keys)
    if not isinstance(message, dict):
        raise WireError(f"a map with {wanted} was expected, not a {type(message).__name__}")
    for key in keys:
        if key in message:
            return message[key]
    raise WireError(f"there is no {wanted}, only {list(message)!r:.300}")


def numbers(value: object, what: str) -> Array:
    """An array or nested lists, as finite float64."""
    try:
        array = np.asarray(value) if is_numbers(value) else None
    except ValueError:  # The lists are ragged.
        array = None
    if array is None or array.dtype.kind not in "iuf":
        raise WireError(f"'{what}' is not an array of numbers")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise WireError(f"'{what}' holds {array[tuple(place)]} at {place}")
    return array.astype(np.float64)


def as_chunk(value: object, what: str, width: int) -> Array:
    """One or more actions of `width` values. A batch of one is unwrapped, and a vector is one action."""
    array = numbers(value, what)
    chunk = array[0] if array.ndim == 3 and len(array) == 1 else np.atleast_2d(array)
    if chunk.shape[1:] != (width,) or not len(chunk):
        raise WireError(f"'{what}' has the shape {array.shape}, not one or more actions of {width} values")
    return chunk


def is_numbers(value: object) -> bool:
    """Among text, NumPy would widen every item to the longest."""
    if isinstance(value, list):
        return all(map(is_numbers, value))
    return isinstance(value, int | float | np.ndarray)
