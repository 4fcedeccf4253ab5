"""Messages to frames and back: a MessagePack header, then one frame for each array."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Frame, Request
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.arrays import ArrayReader, ArrayWriter, Buffer
from policyloop.robot.transport.bounds import check_nesting
from policyloop.robot.transport.messages import VersionError, WireError

T = TypeVar("T")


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


def encode_request(request: Request, request_id: int, deadline_s: float, arrays: ArrayWriter) -> list[Buffer]:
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
            )
            for past in request.history
        ),
        seed=request.seed,
        instruction=request.instruction,
        privileged={name: arrays.add(array) for name, array in request.privileged.items()},
        method=request.method,
        committed=None if request.committed is None else arrays.add(request.committed),
        delay=request.delay,
        options={
            name: arrays.add(value) if isinstance(value, np.ndarray) else value
            for name, value in request.options.items()
        },
        realtime=request.realtime,
    )
    return encode(plan, arrays.frames)


def decode_request(plan: wire.Plan, arrays: ArrayReader, memory: dict[str, Any]) -> Request:
    return Request(
        tick=plan.tick,
        state=arrays.take(plan.state),
        history=tuple(
            Frame(past.tick, arrays.take(past.state), arrays.take_images(past.images))
            for past in plan.history
        ),
        seed=plan.seed,
        instruction=plan.instruction,
        privileged={name: arrays.take(ref) for name, ref in plan.privileged.items()},
        method=plan.method,
        committed=None if plan.committed is None else arrays.take(plan.committed),
        delay=plan.delay,
        options={
            name: arrays.take(value) if isinstance(value, wire.ArrayRef) else value
            for name, value in plan.options.items()
        },
        realtime=plan.realtime,
        memory=memory,
    )


def _decode(frames: Sequence[Buffer], decoder: msgspec.msgpack.Decoder[T]) -> T:
    _check_limit("bytes of header", len(frames[0]), wire.MAX_HEADER_BYTES)
    check_nesting(bytes(frames[0]))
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
    _check_limit("bytes of header", len(frames[0]), wire.MAX_HEADER_BYTES)
    _check_limit("arrays", len(frames) - 1, wire.MAX_ARRAYS)
    _check_limit("bytes", sum(map(len, frames)), wire.MAX_MESSAGE_BYTES)


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise WireError(f"the message has {count} {what} and the limit is {limit}")
