"""The client and the server together, over loopback."""

import sys

import numpy as np
import pytest

from policyloop import ConfigError, Frame, LinkFault, PolicyFault
from policyloop.robot.transport import server as server_module
from policyloop.robot.transport.inference import MAX_QUEUED_PER_CLIENT
from policyloop.robot.transport.server import PolicyServer
from tests.robot.transport.support import PATIENCE_S, SPEC, make_request, plan, until


def occupy(client, policy, tick=0):
    request_id = client.send(make_request(tick, "wait"))
    assert policy.waiting.wait(PATIENCE_S)
    return request_id


def test_a_request_arrives_whole(client, policy):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (160, 200, 3), np.uint8)
    state = rng.normal(size=2)
    sent = make_request(
        np.int64(7),
        '拿起 "cube", ${now}',
        state=state,
        history=(Frame(5, state * 2, {}), Frame(7, state, {"front": image})),
        seed=2**64 - 1,
        privileged={"cube": rng.normal(size=(2, 3)).T},
        method="rtc",
        committed=np.zeros((0, 2), np.float32),
        delay=3,
        options={"on": True, "steps": 5, "gain": np.float32(0.5), "mode": "exp", "mask": np.arange(4)},
        memory={"private": 1},
    )
    assert client.spec == SPEC
    assert client.warm_up(sent).chunk.tolist() == [[7, 1]]
    (got,) = policy.requests
    for key in (
        "tick",
        "state",
        "seed",
        "instruction",
        "privileged",
        "method",
        "committed",
        "delay",
        "options",
    ):
        np.testing.assert_equal(getattr(got, key), getattr(sent, key))
    for got_frame, sent_frame in zip(got.history, sent.history, strict=True):
        for key in ("tick", "state", "images"):
            np.testing.assert_equal(getattr(got_frame, key), getattr(sent_frame, key))
    assert [type(value) for value in got.options.values()] == [bool, int, float, str, np.ndarray]
    assert got.memory == {"plans": 1}


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "longdouble", "int8", "uint64"])
@pytest.mark.parametrize("rows", [1, 4])
def test_any_real_chunk_is_accepted(client, policy, dtype, rows):
    policy.chunk = np.arange(2 * rows).astype(dtype).reshape(2, rows).T
    np.testing.assert_array_equal(plan(client).chunk, policy.chunk)


def test_non_finite_values_pass_through(client, policy):
    policy.chunk = np.array([[np.nan, -np.inf]])
    assert plan(client).chunk.tobytes() == policy.chunk.tobytes()


@pytest.mark.parametrize(
    "chunk",
    [
        *map(np.zeros, [(), (2,), (0, 2), (5, 2), (1, 3), (1, 1, 2)]),
        np.zeros((1, 2), complex),
        "up",
        {"a": 1},
    ],
)
def test_a_bad_chunk_is_a_policy_fault(client, policy, chunk):
    policy.chunk = chunk
    with pytest.raises(PolicyFault, match=r"the chunk has the (shape|dtype)|none is .actions."):
        plan(client)
    policy.chunk = None
    assert plan(client).chunk is not None


@pytest.mark.parametrize(("instruction", "kind"), [("raise", "ValueError"), ("exit", "SystemExit")])
def test_a_policy_error_comes_back_and_the_server_carries_on(client, caplog, instruction, kind):
    with pytest.raises(PolicyFault, match=rf"(?s){kind}: the gears slipped.*Traceback.*support\.py"):
        plan(client, 0, instruction)
    assert "the gears slipped" in caplog.text
    assert plan(client, 1).chunk.tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"state": np.zeros(3)}, r"shape \(3,\), not \(2,\)"),
        ({"state": np.array([None, None])}, "dtype 'object'"),
        ({"history": ()}, "0 frames, not 2"),
        ({"history": (Frame(0, np.zeros(2), {"top": np.zeros(1)}),) * 2}, "'top' is not one of.*front"),
        ({"history": (Frame(0, np.zeros(2), {"front": np.zeros((160, 200, 3))}),) * 2}, "not uint8"),
        ({"method": "prefix"}, "plain, rtc"),
        ({"committed": np.zeros(2)}, "committed"),
        ({"options": {"steps": [1]}}, "options"),
    ],
)
def test_a_request_that_does_not_fit_never_reaches_the_model(client, policy, changes, cause):
    with pytest.raises(PolicyFault, match=cause):
        client.warm_up(make_request(**changes))
    assert not policy.requests


def test_clients_have_separate_memories_and_share_one_model_thread(connect, address, policy):
    first, second = connect(address), connect(address)
    assert [plan(client).chunk[0, 1] for client in (first, first, second, first)] == [1, 2, 1, 3]
    first.reset(seed=1)
    assert [plan(client).chunk[0, 1] for client in (first, second)] == [1, 2]
    assert len(policy.threads) == 1
    assert first.status().clients == 2


def test_a_busy_server_answers_hello_and_status(client, connect, address, policy):
    assert client.status().busy_s is None
    occupy(client, policy)
    client.send(make_request(1))
    assert client.receive(0) is None
    assert client.status().queued == 1
    assert connect(address).status().busy_s > 0
    policy.release.set()
    until(lambda: client.status().served == 2)
    first, second = client.receive(0), client.receive(0)
    assert 0 < first.model_s < first.round_trip_s
    assert 0 < second.queue_s < second.round_trip_s


def test_cancelled_requests_are_skipped_and_never_returned(client, policy):
    client.cancel(occupy(client, policy))
    client.cancel(client.send(make_request(1)))
    client.status()
    policy.release.set()
    assert plan(client, 2).chunk is not None
    assert policy.ticks == [0, 2]
    answered = client.send(make_request(3))
    until(lambda: client.status().served == 3 and client.status())
    client.cancel(answered)
    assert client.receive(0.05) is None


def test_nothing_leaks_across_a_reset(client, policy):
    occupy(client, policy)
    client.send(make_request(1))
    client.reset(seed=1)
    policy.release.set()
    assert plan(client, 2).chunk.tolist() == [[2, 1]]
    assert policy.ticks == [0, 2]


def test_a_full_queue_drops_its_oldest_request(client, policy):
    ids = [occupy(client, policy)]
    ids += [client.send(make_request(tick)) for tick in range(1, MAX_QUEUED_PER_CLIENT + 3)]
    assert client.status().queued == MAX_QUEUED_PER_CLIENT
    policy.release.set()
    replies = [client.receive(PATIENCE_S) for _ in ids]
    assert sorted(reply.request_id for reply in replies) == ids
    assert [reply.request_id for reply in replies if reply.chunk is None] == ids[1:3]


def test_a_full_server_refuses_clients_until_one_leaves_or_falls_silent(connect, address, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_CLIENTS", 2)
    first, second = connect(address), connect(address)
    with pytest.raises(ConfigError, match="already has"):
        connect(address)
    monkeypatch.setattr(server_module, "EVICT_AFTER_S", 0.0)
    plan(first), plan(second), plan(first)
    assert connect(address).status().clients == 2
    assert plan(first).chunk[0, 1] == 3
    assert plan(second).chunk is None


def test_an_idle_client_expires_and_can_come_back(client, connect, address, monkeypatch):
    plan(client)
    watcher = connect(address)
    with monkeypatch.context() as patch:
        patch.setattr(server_module, "EXPIRE_AFTER_S", 0.0)
        until(lambda: watcher.status().clients == 0)
    client.reset(seed=0)
    assert plan(client, 5).chunk.tolist() == [[5, 1]]


def test_warm_up_has_its_own_timeout(connect, address):
    assert connect(address, request_timeout_s=0.05).warm_up(make_request(0, "slow")).chunk is not None
    with pytest.raises(LinkFault, match="warm_up_timeout_s"):
        connect(address, warm_up_timeout_s=0.2).warm_up(make_request(0, "wait"))


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(LinkFault, match="closed"):
        client.send(make_request())


def test_bad_settings_are_refused(connect, address):
    with pytest.raises(ConfigError, match="request_timeout_s"):
        connect(address, request_timeout_s=0)
    with pytest.raises(ConfigError, match="PolicySpec"):
        PolicyServer(object(), "localhost:0")


def test_the_largest_timeouts_work(connect, address):
    client = connect(address, request_timeout_s=sys.float_info.max, connect_timeout_s=sys.float_info.max)
    assert plan(client).chunk is not None
