"""A server process with little memory to spare refuses what passes each limit, and goes on serving others."""

import io
import os
import re
import resource
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import zmq
from msgspec import msgpack
from msgspec.structs import replace

from policyloop import AdaptivePolicy, Channel, ConfigError, PolicySpec, RobotSpec
from policyloop.robot.transport import inference
from policyloop.robot.transport.codec import MAX_HEADER_DEPTH
from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES
from policyloop.robot.transport.server import MAX_CLIENTS, serving
from policyloop.robot.transport.shared import Outbox, port_of
from tests.robot.transport.support import PATIENCE_S, SPEC, Probe, plan
from tests.robot.transport.test_protocol import array, ask, header, plan_message, read

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It caps and watches another process.")
SPARE_BYTES = 320 << 20


@pytest.fixture
def capped(start_server, connect):
    """The server, its address, and a client that must be served whatever the others do."""
    server, address = start_server()
    plan(bystander := connect(address))
    used = 1024 * int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (used + SPARE_BYTES,) * 2)
    yield server, address, bystander
    assert plan(bystander, 5).chunk[0, 0] == 5


@pytest.fixture
def greet(capped, raw_socket):
    def greet(**fields):
        socket = raw_socket(zmq.DEALER)
        socket.connect(capped[1])
        return socket, ask(socket, header("hello", 0, **fields))

    return greet


def processor_s(server):
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def jpeg_of(width, height):
    file = io.BytesIO()
    PIL.Image.new("RGB", (width, height)).save(file, "JPEG")
    return file.getvalue()


def with_jpeg(data, shape=(160, 200, 3)):
    head, *frames = plan_message(7, 0)
    fields = msgpack.decode(head)
    fields["history"][1]["images"]["front"] |= {"jpeg": True, "shape": shape}
    return [msgpack.encode(fields), *frames[:-1], data]


def nested(depth):
    """A status whose one unknown field lies in so many maps and lists, with itself."""
    return [b"\x84" + header("status", 7)[1:] + b"\xa1x" + b"\x91" * (depth - 2) + b"\x00"]


def excesses():
    good, half = jpeg_of(200, 160), np.zeros(MAX_MESSAGE_BYTES // 2, np.uint8)
    enormous = good.replace(b"\x08\x00\xa0\x00\xc8", b"\x08\xea\x60\xea\x60")  # 60,000 pixels square.
    scan = good[good.index(b"\xff\xda") :][:14]
    large = {"x": array("uint8", [6000, 7000, 3], 5) | {"jpeg": True}}
    return [
        ("bytes and the limit", [header("status", 7), half, half]),
        ("bytes of header", [header("status", 7, padding="x" * 2**20)]),
        ("arrays and the limit", [header("status", 7), *[b""] * 1025]),
        ("nested more than 128", nested(MAX_HEADER_DEPTH + 1)),
        ("nested more than 128", nested(1_000_000)),
        ("length <= 8", plan_message(7, 0, committed=array("int8", [1] * 9, 5))),
        ("length <= 1024", plan_message(7, 0, options={str(n): n for n in range(1025)})),
        ("or more and the limit", [*plan_message(7, 0, options={"x": array("int8", [2**40], 5)}), b""]),
        ("not uint8 (160, 200, 3)", with_jpeg(enormous, (60000, 60000, 3))),
        ("not a baseline RGB image", with_jpeg(enormous)),
        ("only a camera's image", [*plan_message(7, 0, privileged=large), good]),
        ("cannot be decoded", with_jpeg(good[:20] + bytes(300_000) + good[20:])),
        ("four times", with_jpeg(good[:20] + bytes(20 << 20) + good[20:])),
        ("scans", with_jpeg(good[:-2] + scan * 10_000 + good[-2:])),
    ]


def test_a_message_past_a_limit_is_refused_with_little_work(capped, greet):
    (server, _, bystander), (socket, _) = capped, greet()
    assert ask(socket, *with_jpeg(jpeg_of(200, 160)))["type"] == "chunk"
    assert ask(socket, *nested(MAX_HEADER_DEPTH))["type"] == "report"
    for cause, frames in excesses():
        before_s = processor_s(server)
        answer = ask(socket, *frames)
        assert answer["code"] == "malformed" and cause in answer["message"], cause
        assert processor_s(server) - before_s < 2, cause
        assert plan(bystander).chunk is not None

    with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as closings:
        socket.send(np.zeros(4 * MAX_MESSAGE_BYTES, np.uint8), copy=False)
        assert closings.poll(1000 * PATIENCE_S) and not socket.poll(0)
        socket.disable_monitor()


def test_clients_and_waiting_plans_are_bounded(capped, greet):
    _, address, bystander = capped
    outbox = Outbox(port_of(address))
    os.truncate(outbox.offer.descriptor, size := 100 << 20)
    socket, welcome = greet(shared=outbox.offer)
    assert welcome["shared"]
    for cause, options in {
        "filled the queue": {},
        "no memory": {"x": {"dtype": "uint8", "shape": [size], "shared": 0}},
    }.items():
        for number in range(count := 6 if options else 30):
            socket.send_multipart(plan_message(number, 0, instruction="slow", options=options))
        socket.send(header("reset", count))
        answers = [read(socket)[0] for _ in range(count + 1)]
        assert sorted(answer["id"] for answer in answers) == list(range(count + 1))
        assert any(answer.get("code") == "dropped" and cause in answer["message"] for answer in answers)
        assert plan(bystander).chunk is not None

    answers = [greet()[1] for _ in range(MAX_CLIENTS - 1)]
    assert [answer.get("code") for answer in answers] == [None] * (MAX_CLIENTS - 2) + ["full"]
    outbox.close()  # Not sooner, or the server would forget that client.


@pytest.mark.parametrize(("limit", "value"), [("MAX_QUEUED", 3), ("MAX_QUEUED_BYTES", 30)])
def test_a_full_queue_drops_from_the_client_that_fills_it(monkeypatch, limit, value):
    monkeypatch.setattr(inference, limit, value)
    dropped = []
    queue = inference.RequestQueue(
        lambda route, frames: dropped.append((route, msgpack.decode(frames[0])["id"]))
    )
    for number, route in enumerate([b"modest", *[b"greedy"] * 4]):
        queue.submit(inference.QueuedRequest(route, number, Probe(), None, 10, 0, 1))
    assert dropped == [(b"greedy", 1), (b"greedy", 2)]


class Adapting(AdaptivePolicy):
    name = "adapting"

    def declare(self, robot):
        state = robot.state * (100_000 if robot.name == "vast" else 1)
        state = tuple(replace(channel, name=str(number)) for number, channel in enumerate(state))
        return PolicySpec.for_robot(robot, name=self.name, chunk_rows=4 // len(robot.cameras), state=state)

    def plan(self, request):
        return np.zeros((1, 1))


def test_a_robot_that_breaks_the_policy_does_not_end_the_server(connect):
    joints = (Channel("a"),)
    robot = RobotSpec(name="arm", rate_hz=30, state=joints, action=joints, cameras=SPEC.cameras)
    with serving(Adapting()) as address:
        for cause, changes in {"ZeroDivision": {"cameras": ()}, "of header": {"name": "vast"}}.items():
            with pytest.raises(ConfigError, match=cause):
                connect(address).meet(replace(robot, **changes))
        (client := connect(address)).meet(robot)
        assert client.spec.chunk_rows == 4
