"""Seeded properties: what is encoded comes back bit for bit, and all else is refused with `WireError`."""

import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from policyloop import Frame, RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.codec import (
    DTYPES,
    ArrayReader,
    ArrayWriter,
    decode_from_client,
    decode_from_server,
    decode_request,
    encode,
    encode_request,
)
from policyloop.robot.transport.inference import ModelRunner, RequestQueue
from policyloop.robot.transport.messages import check_request
from policyloop.robot.transport.server import MessageHandler
from policyloop.robot.transport.shared import Outbox
from tests.fuzzing import damaged
from tests.robot.transport.support import SPEC, Probe, make_request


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


def read_plan(frames):
    message = decode_from_client(frames)
    if isinstance(message, wire.Plan):
        check_request(message, SPEC)
        decode_request(message, ArrayReader(frames), {})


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


@pytest.mark.parametrize("form", ["hello", "shared", "jpeg"])
def test_a_server_outlasts_damage_to_offers_shared_arrays_and_jpeg(form, caplog):
    caplog.set_level("ERROR")
    outbox, rng, refused = Outbox(5555), random.Random(0), 0
    robot = RobotSpec(name="arm", rate_hz=30, state=SPEC.state, action=SPEC.action, cameras=SPEC.cameras)
    hello = encode(wire.Hello(robot=robot, shared=outbox.offer))
    seen = Frame(0, np.zeros(2), {"front": np.zeros((160, 200, 3), np.uint8)})
    arrays = ArrayWriter(outbox, 50 if form == "jpeg" else None)
    plan = encode_request(make_request(history=(seen, seen)), 1, 1.0, arrays)
    service = MessageHandler(Probe(), RequestQueue(lambda *_: None), ModelRunner(), 5555)
    assert service.handle(b"", hello).shared and service.handle(b"", plan) is None
    for _ in range(trials := 1500):
        if answer := service.handle(b"", damaged(hello if form == "hello" else plan, rng)):
            refused += isinstance(decode_from_server(encode(answer)), wire.Error)
    service.close()
    outbox.close()
    assert trials / 2 < refused < trials and not caplog.records
