"""Seeded properties: what is encoded comes back bit for bit, and all else is refused with `WireError`."""

import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from msgspec import msgpack

from robot.transport import messages as wire
from robot.transport.arrays import DTYPES, ArrayReader, ArrayWriter
from robot.transport.codec import (
    decode_from_client,
    decode_from_server,
    decode_request,
    encode,
    encode_request,
)
from robot.transport.shapes import check_request
from tests.robot.transport.support import SPEC, make_request

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**63,
    2**64 - 1,
    0.5,
    float("nan"),
    "",
    "O",
    b"x",
    [],
    [0] * 9,
    {},
    {1: 2},
]


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    arrays.arrays(st.sampled_from(list(DTYPES)), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0)),
    st.booleans(),
)
def test_arrays_come_back_bit_for_bit(array, awkward):
    sent = array.T.byteswap().view(array.dtype.newbyteorder()) if awkward else array
    frames = encode_request(make_request(options={"x": sent}), 1, 1.0, ArrayWriter())
    misaligned = [memoryview(b"\0" + bytes(frame))[1:] for frame in frames]
    got = decode_request(decode_from_client(misaligned), ArrayReader(misaligned), {}).options["x"]
    expected = array.T if awkward else array
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    assert got.flags.aligned


def test_images_are_not_copied():
    image = np.zeros((48, 64, 3), np.uint8)
    writer = ArrayWriter()
    ref = writer.add(image)
    assert np.shares_memory(ArrayReader([b"", *writer.frames]).take(ref), image)


def test_an_oversized_request_is_not_sent():
    with pytest.raises(wire.WireError, match="the limit is"):
        encode_request(
            make_request(options={"x": np.empty(wire.MAX_MESSAGE_BYTES, np.uint8)}), 1, 1.0, ArrayWriter()
        )


def with_one_odd_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_one_odd_value(value[key], rng)
    return value


def damaged(frames, rng):
    frames = [bytearray(frame) for frame in frames]
    match rng.randrange(4):
        case 0:
            frames[0][rng.randrange(len(frames[0]))] = rng.randrange(256)
        case 1:
            frame = rng.choice(frames)
            del frame[rng.randrange(len(frame)) :]
        case 2:
            rng.shuffle(frames)
        case 3:
            frames[0] = msgpack.encode(with_one_odd_value(msgpack.decode(frames[0]), rng))
    return [bytes(frame) for frame in frames]


def read_plan(frames):
    message = decode_from_client(frames)
    if isinstance(message, wire.Plan):
        check_request(decode_request(message, ArrayReader(frames), {}), SPEC)


def read_chunk(frames):
    message = decode_from_server(frames)
    if isinstance(message, wire.Chunk):
        ArrayReader(frames).take(message.actions)


@pytest.mark.parametrize(
    ("read", "frames"),
    [
        (
            read_plan,
            encode_request(
                make_request(committed=np.ones((2, 2)), options={"x": np.ones(1)}), 1, 1.0, ArrayWriter()
            ),
        ),
        (read_chunk, encode(wire.Chunk(actions=wire.ArrayRef("float32", (1, 2), 1)), [bytes(8)])),
        (decode_from_server, encode(wire.Welcome(spec=SPEC))),
    ],
    ids=["plan", "chunk", "welcome"],
)
def test_damaged_messages_are_read_or_refused(read, frames):
    rng = random.Random(0)
    trials, refused = 4000, 0
    for _ in range(trials):
        try:
            read(damaged(frames, rng))
        except wire.WireError as error:
            encode(wire.Error(id=error.request_id, code=error.code, message=str(error)))
            refused += 1
    assert trials / 2 < refused < trials
