"""The public API, the commands' keys and the protocol's bytes may grow, and may not change."""

import numpy as np
import pytest
from msgspec import msgpack

from policyloop import Camera, Channel, PolicySpec, RobotSpec
from policyloop.robot.transport import messages as wire
from policyloop.robot.transport.codec import (
    ArrayReader,
    ArrayWriter,
    decode_from_client,
    decode_from_server,
    encode,
)
from tests.compatibility.surface import PINS, as_named_today, pinned, surface

WIRE = PINS.with_name("protocol_1.txt")
"""Each message's header in hexadecimal. It is never rewritten."""
JOINTS, CAMERAS = (Channel("elbow", "deg", -90.0, 90.0, 1.0, 2.0),), (Camera("front", 2, 4),)
ROBOT = RobotSpec(name="arm", rate_hz=30.0, state=JOINTS, action=JOINTS, cameras=CAMERAS)
SPEC = PolicySpec.for_robot(ROBOT, name="p", chunk_rows=8, history=(-1, 0), methods=("rtc",), fingerprint="f")
STATE = wire.ArrayRef("float32", (1,), 1)
PAST = (
    wire.PastFrame(2, STATE, {"front": wire.ArrayRef("uint8", (2, 4, 3), 2, jpeg=True)}),
    wire.PastFrame(3, STATE, {"front": wire.ArrayRef("uint8", (2, 4, 3), shared=32)}),
)
MESSAGES = {
    "hello": wire.Hello(id=1, token="t", robot=ROBOT, shared=wire.Offer(7, 8, "0" * 32, 5555)),
    "plan": wire.Plan(
        id=2, deadline_s=0.5, tick=3, state=STATE, history=PAST, seed=4, instruction="抓", method="rtc",
        privileged={"cube": STATE}, committed=STATE, delay=5, options={"mask": "exp"}, realtime=True,
    ),
    "reset": wire.Reset(id=3, seed=4),
    "cancel": wire.Cancel(id=2),
    "status": wire.Status(id=4),
    "bye": wire.Bye(id=5),
    "welcome": wire.Welcome(id=1, spec=SPEC, resumed=True, shared=True, jpeg=True),
    "chunk": wire.Chunk(id=2, actions=STATE, queue_s=0.25, model_s=0.5),
    "done": wire.Done(id=3),
    "report": wire.Report(id=4, policy="p", clients=1, queued=2, busy_s=0.5, served=3),
    "error": wire.Error(id=2, code="policy", message="m", traceback="t"),
}  # fmt: skip


def test_no_name_signature_or_key_is_gone_or_changed():
    gone = sorted(set(map(as_named_today, pinned())) - surface())
    assert not gone, "This breaks users' programs. See docs/compatibility.md."


def within(old, new):
    """Whether `new` is `old`, but for further fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(within, old, new))
    return type(old) is type(new) and old == new


@pytest.mark.parametrize("name", MESSAGES)
def test_an_old_peers_bytes_are_read_and_it_can_read_ours(name):
    old, message = bytes.fromhex(dict(map(str.split, WIRE.read_text().splitlines()))[name]), MESSAGES[name]
    decode = decode_from_client if isinstance(message, wire.ClientMessage) else decode_from_server
    assert decode([old]) == message
    assert within(msgpack.decode(old), msgpack.decode(encode(message)[0]))


def test_arrays_are_little_endian_rows():
    writer, array = ArrayWriter(), np.array([[1, 3], [2, 4]], ">i2").T
    ref = writer.add(array)
    assert (ref, bytes(writer.frames[0]).hex()) == (wire.ArrayRef("int16", (2, 2), 1), "0100020003000400")
    assert np.array_equal(ArrayReader([b"", *writer.frames]).take(ref), array)
