"""Whatever another project's server does, the user is told, and nothing of a bad reply is executed."""

import itertools
import socket
import threading
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest

from policyloop import ConfigError, run_episode
from policyloop.policies.remote.groot import GrootPolicy
from policyloop.policies.remote.openpi import OpenPiPolicy
from policyloop.policies.remote.starvla import StarVlaPolicy
from policyloop.robot.errors import PolicyFault
from policyloop.robot.transport.foreign.peer import Timeouts
from tests.commands import policyloop
from tests.fakes import PointRobot
from tests.peers import DIE, HANG, groot_peer, websocket_peer

GOOD = np.full((4, 3), 0.25)
PROJECTS = {
    "openpi": (OpenPiPolicy, websocket_peer, lambda rows: {"actions": rows}, "Traceback\nOut of memory"),
    "starvla": (
        StarVlaPolicy,
        websocket_peer,
        lambda rows: {"ok": True, "data": {"actions": rows[None]}},
        {"ok": False, "error": {"message": "Out of memory"}},
    ),
    "groot": (
        GrootPolicy,
        groot_peer,
        lambda rows: [{"arm": rows[None, :, :2], "gripper": rows[None, :, 2:]}, {}],
        {"error": "Out of memory"},
    ),
}


@contextmanager
def answering(project, replies, request_timeout_s=60):
    client, peer, wrap, error = PROJECTS[project]

    def answer(_):
        reply = next(replies)
        return wrap(reply) if isinstance(reply, np.ndarray) else error if reply == "error" else reply

    with peer(answer) as (address, _):
        policy = client(address, timeouts=Timeouts(60, 60, request_timeout_s))
        with closing(policy.server):
            yield policy


FAULTS = {
    r"did not answer in .* raise link.request_timeout_s": HANG,
    "may have died": DIE,
    r"answered with an error: (.*\n)?Out of memory": "error",
    "has the shape": np.ones((4, 32)),
    "one or more actions": np.ones((0, 3)),
    "holds nan": np.array([[0.9, 0.9, 0.9], [0.9, 0.9, np.nan]]),
    "holds inf": np.full((4, 3), np.inf),
    "not an array of numbers": np.ones((4, 3), bool),
    "not MessagePack": b"\x80\x04pickle",
    "there is no": {"ok": True, "data": {"normalized_actions": [[0.9] * 3]}},
}


@pytest.mark.parametrize("project", PROJECTS)
@pytest.mark.parametrize(
    "cause", [pytest.param(cause, marks=[pytest.mark.slow] * (bad is HANG)) for cause, bad in FAULTS.items()]
)
def test_a_failure_during_an_episode_is_explained_and_not_executed(project, cause):
    robot, bad = PointRobot(), FAULTS[cause]
    replies = itertools.chain([GOOD, GOOD], itertools.repeat(bad))
    with (
        answering(project, replies, 2 if bad is HANG else 60) as policy,
        pytest.raises(PolicyFault, match=f"server at .*127.0.0.1.*{cause}"),
    ):
        run_episode(robot, policy, strategy="sync", max_ticks=20)
    assert set(np.ravel(robot.commands)) - {0} == {0.25}


@pytest.mark.parametrize("project", PROJECTS)
def test_float64_and_any_chunk_length_play(project):
    chunks = itertools.cycle(np.full((rows, 3), 0.1, np.float64) for rows in (50, 1, 7, 300))
    with answering(project, chunks) as policy:
        result = run_episode(robot := PointRobot(), policy, strategy="sync", horizon=5, max_ticks=20)
    assert result.ticks == 20 and robot.commands[-1].tolist() == [0.1] * 3


@pytest.mark.parametrize("client", [OpenPiPolicy, GrootPolicy])
@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_bad_input(client, listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(ConfigError, match=r"cannot be reached|link.connect_timeout_s"):
            client(f"127.0.0.1:{port.getsockname()[1]}", timeouts=Timeouts(connect_timeout_s=0.2))


def test_a_server_that_stops_reading_cannot_block_a_large_request():
    thaw = threading.Event()
    with websocket_peer(lambda _: thaw.wait() and HANG, max_queue=1) as (address, _):
        server = OpenPiPolicy(address).server
        for _ in range(4):  # Its queue fills, and then it leaves the socket unread.
            with server.inferring():
                server._connection.send(b"\x80")
        with pytest.raises(PolicyFault, match="did not answer"), server.inferring():
            server.call({"image": np.zeros(30_000_000, np.uint8)}, 0.3)
        thaw.set()


def test_neither_a_proxy_nor_a_redirect_is_followed(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        there = f"127.0.0.1:{elsewhere.getsockname()[1]}"
        for name in ("http_proxy", "https_proxy", "ws_proxy"):
            monkeypatch.setenv(name, f"http://{there}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)

        def redirect(client, _):
            response = client.respond(302, "")
            response.headers["Location"] = f"ws://{there}"
            return response

        with (
            websocket_peer(None, process_request=redirect) as (address, _),
            pytest.raises(ConfigError, match="302, and redirects are not followed"),
        ):
            OpenPiPolicy(address)
        elsewhere.setblocking(False)
        with suppress(BlockingIOError):
            pytest.fail(f"It connected: {elsewhere.accept()}")


@pytest.mark.slow
def test_the_command_sends_the_key_and_neither_stores_nor_prints_it(tmp_path, monkeypatch):
    monkeypatch.setenv("POLICYLOOP_API_KEY", "s3cret")
    headers = []

    def answer(observation):
        return "No quota for s3cret" if len(requests) > 2 else {"actions": observation["state"][None]}

    def note(_, request):
        headers.append(request.headers["Authorization"])

    with websocket_peer(answer, process_request=note) as (address, requests):
        keys = ("policy=openpi", f"policy.address={address}", "link.request_timeout_s=60", "record=false")
        done = policyloop("eval", *keys, f"out={tmp_path}", status=1)
    assert headers == ["Api-Key s3cret"] and "No quota for ***" in done.stderr
    stored = {file.name: file.read_text() for file in tmp_path.iterdir() if file.is_file()}
    assert address in stored["config.yaml"] and "s3cret" not in f"{stored}{done.stdout}{done.stderr}"
