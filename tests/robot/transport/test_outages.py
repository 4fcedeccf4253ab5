"""Servers that die, freeze, hang or come back as something else."""

import os
import signal
import time

import numpy as np
import pytest

from policyloop import LinkFault
from tests.robot.transport.support import PATIENCE_S, make_request, plan, until


def kill(process):
    process.kill()
    process.wait()


def first_chunk(client, tick=0):
    return until(lambda: [reply.chunk for reply in [plan(client, tick)] if reply.chunk is not None])[0]


def tick_until_fault(client, instruction="", *, every_tick=lambda request_id: None):
    """Drive the client as the wall-clock loop does, and give the fault that ends it."""
    deadline = time.monotonic() + PATIENCE_S
    with pytest.raises(LinkFault) as fault:
        while time.monotonic() < deadline:
            every_tick(client.send(make_request(0, instruction)))
            while reply := client.receive(0):
                assert reply.chunk is None
            time.sleep(0.02)
    return str(fault.value)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_restart_loses_each_request_once_and_delivers_none_late(
    start_server, connect, socket_file, transport
):
    process, address = start_server("localhost:0" if transport == "tcp" else f"ipc://{socket_file}")
    client = connect(address)
    ids = [client.send(make_request(0, "wait"))]
    until(lambda: client.status().busy_s)
    kill(process)
    ids += [client.send(make_request(tick)) for tick in range(1, 100)]
    replies = [client.receive(PATIENCE_S) for _ in ids]
    assert sorted(reply.request_id for reply in replies) == ids
    assert all(reply.chunk is None for reply in replies)
    start_server(address)
    assert first_chunk(client, 100).tolist() == [[100, 1]]
    assert client.status().served == 1
    assert client.receive(0) is None


def test_a_restart_between_episodes_goes_unnoticed(start_server, connect, socket_file, caplog):
    process, address = start_server(f"ipc://{socket_file}")
    client = connect(address)
    kill(process)
    start_server(address)
    client.reset(seed=0)
    assert plan(client, 4).chunk.tolist() == [[4, 1]]
    assert "without its memory" in caplog.text


def test_another_policy_is_refused_before_it_plans(start_server, connect, socket_file):
    process, address = start_server(f"ipc://{socket_file}")
    client = connect(address)
    kill(process)
    start_server(address, fingerprint="second")
    assert "fingerprint was 'first' and is now 'second'" in tick_until_fault(client)
    assert connect(address).status().served == 0
    with pytest.raises(LinkFault, match="different policy"):
        client.receive(0)


def test_a_dead_server_ends_in_a_fault(start_server, connect, socket_file):
    process, address = start_server(f"ipc://{socket_file}")
    ticking, resetting = (connect(address, reconnect_timeout_s=0.2) for _ in range(2))
    kill(process)
    assert "it is gone" in tick_until_fault(ticking)
    with pytest.raises(LinkFault, match="it is gone"):
        resetting.reset(seed=0)


def test_a_frozen_server_ends_in_a_fault(start_server, connect):
    process, address = start_server()
    client = connect(address, request_timeout_s=0.2, reconnect_timeout_s=0.2)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    assert "frozen" in tick_until_fault(client)


@pytest.mark.parametrize("instruction", ["wait", "slow"])
def test_a_hung_or_slow_model_ends_in_a_fault(connect, address, instruction):
    client = connect(address, request_timeout_s=0.1, reconnect_timeout_s=0.5)
    with pytest.raises(LinkFault, match="model is hung, overloaded or slower than request_timeout_s"):
        until(lambda: plan(client, 0, instruction) is None)


@pytest.mark.parametrize("way", ["cancel", "reset"])
def test_giving_up_every_request_does_not_hide_a_hung_model(connect, address, policy, way):
    connect(address).send(make_request(0, "wait"))
    assert policy.waiting.wait(PATIENCE_S)
    client = connect(address, request_timeout_s=0.3, reconnect_timeout_s=0.5)
    assert "model is hung" in tick_until_fault(client, every_tick=getattr(client, way))


def test_a_late_reply_is_dropped_and_memory_survives(connect, address, policy):
    client = connect(address, request_timeout_s=0.5)
    client.warm_up(make_request(0))
    lost = plan(client, 1, "wait")
    assert lost.chunk is None
    assert lost.round_trip_s >= 0.5
    policy.release.set()
    assert client.warm_up(make_request(2)).chunk.tolist() == [[2, len(policy.requests)]]
    assert client.receive(0) is None


def test_ctrl_c_ends_a_server_whose_model_is_busy(start_server, connect, socket_file):
    process, address = start_server(f"ipc://{socket_file}")
    client = connect(address)
    client.send(make_request(0, "wait"))
    until(lambda: client.status().busy_s)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 130
    assert not socket_file.exists()


def test_neither_sending_nor_closing_waits_for_a_frozen_server(background, start_server, connect):
    process, address = start_server()
    client = connect(address)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    bulky = make_request(options={"ballast": np.zeros(2**20)})  # A few of these fill the kernel's buffers.

    def flood_and_leave():
        for _ in range(20):
            client.send(bulky)
        client.close()

    background(flood_and_leave).result(PATIENCE_S)
