"""Messages to frames and back: a MessagePack header, then one frame for each array.

Only plain numbers travel, so decoding can never run code as pickle would. An array may instead lie in
shared memory, and a camera's image may be a JPEG, for slow links.
"""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import PIL.Image
from PIL.JpegImagePlugin import JpegImageFile

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Frame, Option, Request
from policyloop.robot.spec import Array, Image
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.messages import (
    MAX_ARRAYS,
    MAX_DIMENSIONS,
    MAX_HEADER_BYTES,
    MAX_MESSAGE_BYTES,
    ArrayRef,
    VersionError,
    WireError,
)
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

T = TypeVar("T")

MAX_JPEG_HEADER_BYTES = 16 << 10
"""Pillow reads a header in Python, a byte at a time, while the server's other clients wait."""
MAX_JPEG_SCANS = 8
"""Each costs a pass over the whole image, and can be ten bytes long."""

MAX_VALUES = 200_000
MAX_DEPTH = 16
MAX_HEADER_DEPTH = 128

_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
_NUMBER_BYTES = dict(zip(range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=True))
_OPENERS = bytes((*range(0x80, 0xA0), *range(0xDC, 0xE0)))
_EXTENSIONS = (*range(0xC7, 0xCA), *range(0xD4, 0xD9))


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

    def add_values(self, values: Mapping[str, Option]) -> dict[str, bool | int | float | str | ArrayRef]:
        return {
            name: self.add(each) if isinstance(each, np.ndarray) else each for name, each in values.items()
        }

    def add_image(self, image: Image) -> ArrayRef:
        if self._jpeg_quality is None or image.dtype != np.uint8 or image.shape[2:] != (3,):
            return self.add(image)
        self.frames.append(encode_jpeg(image, self._jpeg_quality))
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
            return decode_jpeg(self._frame(ref.frame), ref.shape)
        data = self._frame(ref.frame) if ref.shared is None else self._shared(ref.shared, size)
        if size != len(data):
            raise WireError(f"{len(data)} bytes are not a {ref.dtype} array of shape {list(ref.shape)}")
        array: Array = np.ndarray(ref.shape, dtype, data)
        # ZeroMQ packs small frames at any offset, and other libraries assume that numbers are aligned.
        return array if array.flags.aligned else array.copy()

    def take_values(self, values: Mapping[str, bool | int | float | str | ArrayRef]) -> dict[str, Option]:
        return {
            name: self.take(each) if isinstance(each, ArrayRef) else each for name, each in values.items()
        }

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


class _Envelope(msgspec.Struct):
    """The part of a header that every version of the protocol shares."""

    policyloop: int
    id: wire.Count


def _plain_number(value: object) -> Any:
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.integer | np.bool_ | np.str_):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not a number, a string or an array")


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_plain_number)
_ENVELOPE = msgspec.msgpack.Decoder(_Envelope)
_FROM_CLIENT: msgspec.msgpack.Decoder[wire.ClientMessage] = msgspec.msgpack.Decoder(wire.ClientMessage)
_FROM_SERVER: msgspec.msgpack.Decoder[wire.ServerMessage] = msgspec.msgpack.Decoder(wire.ServerMessage)


def encode(message: wire.Message, arrays: Sequence[Buffer] = ()) -> list[Buffer]:
    try:
        frames = [_ENCODER.encode(message), *arrays]
    except (TypeError, ValueError, OverflowError) as error:
        raise WireError(str(error)) from error
    _check_size(frames)
    return frames


def decode_from_client(frames: Sequence[Buffer]) -> wire.ClientMessage:
    return _decode(frames, _FROM_CLIENT)


def decode_from_server(frames: Sequence[Buffer]) -> wire.ServerMessage:
    return _decode(frames, _FROM_SERVER)


def encode_request(
    request: Request, request_id: int, deadline_s: float, arrays: ArrayWriter, batch: bool = False
) -> list[Buffer]:
    plan = wire.Plan(
        id=request_id,
        deadline_s=deadline_s,
        tick=request.tick,
        state=arrays.add(request.state),
        history=tuple(
            wire.PastFrame(
                past.tick,
                arrays.add(past.state),
                {name: arrays.add_image(image) for name, image in past.images.items()},
                {name: arrays.add(reading) for name, reading in past.sensors.items()},
            )
            for past in request.history
        ),
        seed=request.seed,
        instruction=request.instruction,
        privileged={name: arrays.add(array) for name, array in request.privileged.items()},
        method=request.method,
        committed=None if request.committed is None else arrays.add(request.committed),
        delay=request.delay,
        options=arrays.add_values(request.options),
        realtime=request.realtime,
        batch=batch and not request.realtime,
    )
    return encode(plan, arrays.frames)


def decode_request(plan: wire.Plan, arrays: ArrayReader, memory: dict[str, Any]) -> Request:
    return Request(
        tick=plan.tick,
        state=arrays.take(plan.state),
        history=tuple(
            Frame(
                past.tick,
                arrays.take(past.state),
                arrays.take_images(past.images),
                {name: arrays.take(ref) for name, ref in past.sensors.items()},
            )
            for past in plan.history
        ),
        seed=plan.seed,
        instruction=plan.instruction,
        privileged={name: arrays.take(ref) for name, ref in plan.privileged.items()},
        method=plan.method,
        committed=None if plan.committed is None else arrays.take(plan.committed),
        delay=plan.delay,
        options=arrays.take_values(plan.options),
        realtime=plan.realtime,
        memory=memory,
    )


def _decode(frames: Sequence[Buffer], decoder: msgspec.msgpack.Decoder[T]) -> T:
    _check_limit("bytes of header", len(frames[0]), MAX_HEADER_BYTES)
    header = bytes(frames[0])
    # A usual header has too few bytes that could open a list or a map, and is spared the walk.
    if len(header) - len(header.translate(None, _OPENERS)) >= MAX_HEADER_DEPTH:
        check_bounds(header, MAX_HEADER_DEPTH)
    envelope = _parse(frames[0], _ENVELOPE)
    try:
        if envelope.policyloop != wire.VERSION:
            raise VersionError(
                f"the message is in protocol version {envelope.policyloop} "
                f"and its receiver speaks version {wire.VERSION}"
            )
        _check_size(frames)
        return _parse(frames[0], decoder)
    except WireError as error:
        error.request_id = envelope.id
        raise


def _parse(header: Buffer, decoder: msgspec.msgpack.Decoder[T]) -> T:
    try:
        return decoder.decode(header)
    except (msgspec.DecodeError, UnicodeError, OverflowError, RecursionError, ConfigError) as error:
        raise WireError(f"bad header: {error}") from error


def _check_size(frames: Sequence[Buffer]) -> None:
    _check_limit("bytes of header", len(frames[0]), MAX_HEADER_BYTES)
    _check_limit("arrays", len(frames) - 1, MAX_ARRAYS)
    _check_limit("bytes", sum(map(len, frames)), MAX_MESSAGE_BYTES)


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise WireError(f"the message has {count} {what} and the limit is {limit}")


def encode_jpeg(image: Image, quality: int) -> memoryview:
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, "JPEG", quality=quality)
    return file.getbuffer()


def decode_jpeg(data: bytes | memoryview, shape: tuple[int, ...]) -> Image:
    """The size in the JPEG's own header is checked first, so a small frame cannot claim much memory."""
    too_long = len(data) > MAX_JPEG_HEADER_BYTES + 4 * math.prod(shape)
    if too_long or bytes(data).count(b"\xff\xda") > MAX_JPEG_SCANS:
        raise WireError(f"a JPEG has over {MAX_JPEG_SCANS} scans, or over four times the bytes of its pixels")
    try:
        picture = JpegImageFile(file := io.BytesIO(data[:MAX_JPEG_HEADER_BYTES]))
        found = picture.height, picture.width, len(picture.getbands())
        if found == shape and picture.mode == "RGB" and not picture.info.get("progressive"):
            file.seek(0, io.SEEK_END)
            file.write(data[MAX_JPEG_HEADER_BYTES:])
            return np.array(picture)
    except (OSError, SyntaxError, ValueError) as error:
        raise WireError(f"a JPEG cannot be decoded: {error}") from error
    raise WireError(f"a JPEG is not a baseline RGB image of shape {list(shape)}")


def check_bounds(message: bytes, max_depth: int = MAX_DEPTH) -> None:
    """Limit a MessagePack message before it is decoded, since one byte can become a whole list."""
    if len(message) > MAX_MESSAGE_BYTES:
        raise WireError(f"the message has {len(message)} bytes and the limit is {MAX_MESSAGE_BYTES}")
    position, values, unread = 0, 1, [1]
    while unread:
        if position >= len(message):
            raise WireError("the message is cut short, or is not MessagePack")
        position, children = _skip(message, position)
        values += children
        if values > MAX_VALUES:
            raise WireError(f"the message has more than {MAX_VALUES} values")
        unread[-1] -= 1
        unread.append(children)
        if len(unread) > max_depth:
            raise WireError(f"the message is nested more than {max_depth} deep")
        while unread and not unread[-1]:
            unread.pop()


def _skip(message: bytes, position: int) -> tuple[int, int]:
    """Where the next value starts, and how many values this one contains."""
    tag, start = message[position], position + 1
    if tag in _EXTENSIONS:
        raise WireError("the message uses a MessagePack extension")
    if 0x80 <= tag < 0xA0:
        return start, (tag & 0xF) * (2 if tag < 0x90 else 1)
    if 0xA0 <= tag < 0xC0:
        return start + (tag & 0x1F), 0
    if tag not in _LENGTH_BYTES:
        return start + _NUMBER_BYTES.get(tag, 0), 0
    end = start + _LENGTH_BYTES[tag]
    length = int.from_bytes(message[start:end])
    return (end + length, 0) if tag < 0xDC else (end, length * (2 if tag >= 0xDE else 1))
