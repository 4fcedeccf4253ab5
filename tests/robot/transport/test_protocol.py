"""Peers written from docs/protocol.md alone: raw sockets, plain maps and packed bytes."""

import struct

import pytest
import zmq
from msgspec import msgpack

from policyloop import ConfigError, PolicyFault
from tests.robot.transport.support import PATIENCE_S, make_request, plan

SPEC = {"name": "foreign", "rate_hz": 30, "state": [], "action": [{"name": "a"}], "chunk_rows": 2}


def header(kind, message_id, **fields):
    return msgpack.encode({"policyloop": 1, "type": kind, "id": message_id, **fields})


def array(dtype, shape, frame):
    return {"dtype": dtype, "shape": shape, "frame": frame}


def plan_message(message_id, tick, **fields):
    history = [
        {"tick": tick - 2, "state": array("float32", [2], 2)},
        {
            "tick": tick,
            "state": array("float32", [2], 3),
            "images": {"front": array("uint8", [160, 200, 3], 4)},
        },
    ]
    fields = {"deadline_s": 30, "tick": tick, "state": array("float32", [2], 1), "history": history, **fields}
    return [header("plan", message_id, **fields), *[struct.pack("<2f", 0.5, -1)] * 3, b"\1\2\3" * 160 * 200]


def read(socket):
    head, *frames = socket.recv_multipart()
    return msgpack.decode(head), frames


def ask(socket, *frames):
    socket.send_multipart(frames)
    return read(socket)[0]


@pytest.fixture
def dealer(raw_socket, address):
    socket = raw_socket(zmq.DEALER)
    socket.connect(address)
    return socket


@pytest.fixture
def router(raw_socket):
    socket = raw_socket(zmq.ROUTER)
    socket.bind("tcp://127.0.0.1:*")
    return socket


@pytest.fixture
def foreign_client(router, connect, background):
    connecting = background(connect, router.last_endpoint.decode())
    route, hello = router.recv_multipart()
    router.send_multipart([route, header("welcome", msgpack.decode(hello)["id"], spec=SPEC, later="ignored")])
    return connecting.result(PATIENCE_S), route


def test_a_client_written_from_the_manual(dealer, policy):
    assert ask(dealer, *plan_message(1, 0))["code"] == "no_session"
    welcome = ask(dealer, header("hello", 2, later={"fields": "are ignored"}))
    assert (welcome["policyloop"], welcome["type"], welcome["id"]) == (1, "welcome", 2)
    assert [channel["name"] for channel in welcome["spec"]["action"]] == ["elbow", "grip"]
    assert welcome["spec"]["cameras"] == [{"name": "front", "height": 160, "width": 200, "padded": False}]
    assert ask(dealer, header("reset", 3, seed=9)) == {"policyloop": 1, "type": "done", "id": 3}

    dealer.send_multipart(plan_message(4, 12, seed=9))
    chunk, frames = read(dealer)
    assert (chunk["type"], chunk["id"], chunk["actions"]) == ("chunk", 4, array("int64", [1, 2], 1))
    assert struct.unpack("<2q", frames[0]) == (12, 1)
    assert policy.requests[0].state.tolist() == [0.5, -1]
    assert policy.requests[0].images["front"][159, 199].tolist() == [1, 2, 3]

    dealer.send(header("bye", 5))
    report = ask(dealer, header("status", 6))
    assert [report[key] for key in ("policy", "clients", "queued", "busy_s", "served")] == [
        "probe",
        0,
        0,
        None,
        1,
    ]


def test_expired_and_cancelled_plans_are_answered_in_turn_and_never_run(dealer, policy):
    ask(dealer, header("hello", 0))
    dealer.send_multipart(plan_message(1, 1, instruction="wait"))
    dealer.send_multipart(plan_message(2, 2, deadline_s=0))
    dealer.send_multipart(plan_message(3, 3))
    dealer.send(header("cancel", 3))
    assert ask(dealer, header("status", 4))["type"] == "report"
    policy.release.set()
    answers = [read(dealer)[0] for _ in range(3)]
    assert [(each["id"], each.get("code")) for each in answers] == [
        (1, None),
        (2, "expired"),
        (3, "cancelled"),
    ]
    assert policy.ticks == [1]


BAD_MESSAGES = {
    "empty": ([b""], 0),
    "not msgpack": ([b"\xc1"], 0),
    "not a map": ([msgpack.encode([1, 2])], 0),
    "deep": ([b"\x81\xa1x" + b"\x91" * 200_000 + b"\x00"], 0),
    "long header": ([header("hello", 7, padding="x" * 2**20)], 0),
    "many frames": ([header("status", 7), *[b""] * 1025], 7),
    "unknown type": ([header("dance", 7)], 7),
    "missing field": ([header("plan", 7)], 7),
    "missing frame": (plan_message(7, 0)[:-1], 7),
    "shared frame": (plan_message(7, 0, state=array("float32", [2], 2)), 7),
    "header as array": (plan_message(7, 0, state=array("float32", [2], 0)), 7),
    "wrong size": (plan_message(7, 0, state=array("float64", [2], 1)), 7),
    "object dtype": (plan_message(7, 0, state=array("object", [1], 1)), 7),
    "negative shape": (plan_message(7, 0, state=array("float32", [-1], 1)), 7),
    "huge and empty": ([*plan_message(7, 0, privileged={"x": array("int8", [0, 2**62, 4], 5)}), b""], 7),
    "endless deadline": (plan_message(7, 0, deadline_s=float("nan")), 7),
}


def test_bad_messages_get_an_error_and_the_server_carries_on(dealer):
    ask(dealer, header("hello", 0))
    for name, (frames, message_id) in BAD_MESSAGES.items():
        answer = ask(dealer, *frames)
        assert (answer["type"], answer["code"], answer["id"]) == ("error", "malformed", message_id), name
    assert ask(dealer, header("hello", 8, policyloop=2))["code"] == "version"
    assert ask(dealer, *plan_message(9, 0))["type"] == "chunk"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (header("welcome", 0, policyloop=2), "version 2.*version 1"),
        (b'{"error": "unknown endpoint"}', "not a policyloop server"),
        (header("welcome", 0, spec={**SPEC, "chunk_rows": 0}), "chunk_rows"),
        (header("done", 0), "did not answer hello"),
    ],
)
def test_the_client_refuses_other_servers(router, connect, background, answer, cause):
    connecting = background(connect, router.last_endpoint.decode())
    router.send_multipart([router.recv_multipart()[0], answer])
    with pytest.raises(ConfigError, match=cause):
        connecting.result(PATIENCE_S)


def test_the_client_takes_replies_in_any_order_and_drops_strays(router, foreign_client):
    client, route = foreign_client
    first, second = client.send(make_request()), client.send(make_request())
    for value, message_id in enumerate([99, second, second, first, first]):
        chunk = header("chunk", message_id, actions=array("float64", [1, 1], 1))
        router.send_multipart([route, chunk, struct.pack("<d", value)])
    replies = [client.receive(PATIENCE_S), client.receive(PATIENCE_S)]
    assert [(reply.request_id, reply.chunk.item()) for reply in replies] == [(second, 1), (first, 3)]
    assert client.receive(0.05) is None


@pytest.mark.parametrize(
    "actions",
    [
        array("int8", [4, 1], 1),
        array("int8", [2, 2], 1),
        array("int8", [1, 1], 1),
        array("float32", [1, 1], 2),
    ],
)
def test_the_client_checks_chunks(router, foreign_client, actions):
    client, route = foreign_client
    router.send_multipart([route, header("chunk", client.send(make_request()), actions=actions), bytes(4)])
    with pytest.raises(PolicyFault, match="cannot be executed"):
        client.receive(PATIENCE_S)


def test_an_unreadable_reply_loses_the_request(router, foreign_client):
    client, route = foreign_client
    router.send_multipart([route, b"\xc1"])
    assert plan(client).chunk is None
