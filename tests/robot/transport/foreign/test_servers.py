"""Our servers, asked as openpi's and GR00T's clients ask."""

from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest
import zmq
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from policyloop import ConfigError, run_episode
from policyloop.policies.python import FunctionPolicy
from policyloop.policies.remote.groot import GrootPolicy
from policyloop.policies.remote.openpi import OpenPiPolicy
from policyloop.robot.transport.foreign.groot import Generation, GrootServer
from policyloop.robot.transport.foreign.host import Host
from policyloop.robot.transport.foreign.openpi import OpenPiServer
from tests.fakes import SPEC, Planned, PointRobot, creeping
from tests.peers import dumps, hosting, loads

STATE = np.array([0.1, 0.2, 0.3], np.float32)
EYE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def ask_openpi(address, observation, **options):
    with connect(address, proxy=None, **options) as client:
        client.recv(30)
        client.send(dumps(observation))
        reply = client.recv(30)
        return reply if isinstance(reply, str) else loads(reply)


def ask_groot(address, request, form="nd"):
    with zmq.Context() as context, context.socket(zmq.REQ) as asker:
        asker.rcvtimeo, asker.linger = 30_000, 0
        asker.connect(address)
        asker.send(dumps(request, form))
        return loads(asker.recv(), form)


@pytest.mark.parametrize(
    ("server", "client", "arguments", "history"),
    [
        (OpenPiServer, OpenPiPolicy, (), (0,)),
        (GrootServer, GrootPolicy, (Generation.N1_6,), (-2, 0)),
        (GrootServer, GrootPolicy, (Generation.N1_7,), (-2, 0)),
    ],
)
def test_a_policy_acts_the_same_through_another_protocol(server, client, arguments, history):
    def plan(request):
        calls = request.memory["calls"] = request.memory.get("calls", 0) + 1
        seen = request.history[0].images["eye"].mean() + len(request.instruction) + calls
        return np.float32(request.rng().integers(0, 9, (4, 3)) + seen) / 256

    def commands(policy):
        run_episode(robot := PointRobot(), policy, seed=3, strategy="sync", max_ticks=12, instruction="go")
        return np.array(robot.commands)

    policy = Planned(plan, history=history, rows=4)
    with hosting(server, policy, *arguments) as address, closing((remote := client(address)).server):
        np.testing.assert_array_equal(commands(remote), commands(policy))


@pytest.mark.parametrize(
    "observation",
    [
        {"state": STATE, "images": {"top": EYE.transpose(2, 0, 1)}},
        {"observation/state": STATE.tolist(), "observation/top": EYE},
        {
            "observation/joint_position": STATE[:2],
            "observation/gripper_position": STATE[2:],
            "observation/top": EYE.repeat(2, 0).repeat(2, 1),
        },
    ],
)
def test_openpi_layouts_reach_the_policy_and_offsets_come_back_absolute(observation):
    policy = Planned(lambda request: np.full((2, 3), 0.5), relative=("b",))
    with hosting(OpenPiServer, policy, cameras={"eye": "top"}) as address:
        actions = ask_openpi(address, {**observation, "prompt": "wipe"})["actions"]
    np.testing.assert_allclose(actions, [[0.5, 0.7, 0.5]] * 2)
    (request,) = policy.requests
    assert request.instruction == "wipe" and (request.images["eye"] == EYE).all()


def test_a_function_gets_images_at_the_size_sent():
    policy = FunctionPolicy(lambda request: request.images["eye"].shape, "shape", (0,), "")
    with hosting(OpenPiServer, policy, robot=SPEC) as address:
        assert ask_openpi(address, {"state": STATE, "eye": EYE[:5]})["actions"].tolist() == [[5, 8, 3]]


def test_openpi_clients_are_told_what_is_wrong_and_the_server_goes_on():
    policy = Planned(lambda request: [request.state * {"": 1, "nan": np.nan}[request.instruction]])
    good = {"state": STATE, "images": {"eye": EYE}}
    with hosting(OpenPiServer, policy) as address:
        for cause, message in {
            "not MessagePack": b"\x01\x02",
            "not text": "hello",
            "for the joints ['a', 'b', 'grip']": {**good, "state": STATE[:2]},
            "no 'eye' or 'observation/eye', only ['top']": {**good, "images": {"top": EYE}},
            "is float64 (8, 8, 3), not uint8": {**good, "images": {"eye": EYE / 255}},
            "holds nan": {**good, "prompt": "nan"},
            "KeyError: 'other'": {**good, "prompt": "other"},
        }.items():
            assert cause in ask_openpi(address, message)
        assert ask_openpi(address, good)["actions"].tolist() == [STATE.tolist()]
        with pytest.raises(InvalidStatus, match="403"):
            ask_openpi(address, good, origin="http://localhost")


def test_groot_answers_each_generation_in_its_own_form():
    states = np.stack([STATE, -STATE])[:, None]
    video, parts = np.stack([EYE, EYE])[:, None], {"single_arm": states[..., :2], "gripper": states[..., 2:]}
    nested = {"video": {"eye": video}, "state": parts, "language": {"task": [["one"], ["two"]]}}
    flat = {"video.eye": video[0], **{f"state.{key}": part[0] for key, part in parts.items()}}
    policy = creeping(rows=4)
    with hosting(GrootServer, policy) as address:
        assert "Unknown endpoint: kill" in ask_groot(address, {"endpoint": "kill"})["error"]
        assert "MessagePack" in ask_groot(address, b"PK\x03\x04")["error"]
        for form in ("nd", "npy"):
            actions, _ = ask_groot(address, {"data": {"observation": nested, "options": None}}, form)
            assert actions["single_arm"].shape == (2, 4, 2) and actions["gripper"].dtype == np.float32
            np.testing.assert_allclose(actions["gripper"][:, 0, 0], [0.31, -0.29], atol=1e-6)
        old = ask_groot(address, {"data": {**flat, "annotation.human.task_description": ["three"]}}, "npy")
        assert old["action.single_arm"].shape == (4, 2)
    assert [request.instruction for request in policy.requests[2:]] == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("server", "client", "arguments"),
    [(OpenPiServer, OpenPiPolicy, ()), (GrootServer, GrootPolicy, (Generation.N1_5,))],
)
def test_a_key_is_required_if_the_server_has_one(server, client, arguments, monkeypatch):
    monkeypatch.setenv("POLICYLOOP_API_KEY", "right")
    with hosting(server, creeping(), *arguments) as address:
        with closing((policy := client(address)).server):
            assert run_episode(PointRobot(), policy, max_ticks=3).ticks == 3
        monkeypatch.setenv("POLICYLOOP_API_KEY", "wrong")
        with pytest.raises(ConfigError, match=r"HTTP 401|Invalid API token"):
            client(address)


@pytest.mark.parametrize("server", [OpenPiServer, GrootServer])
def test_an_open_or_taken_address_is_refused(server):
    with pytest.raises(ConfigError, match="insecure=true"):
        server(Host(creeping()), "0.0.0.0:*")
    with hosting(server, creeping()) as address, pytest.raises(ConfigError, match="already in use"):
        server(Host(creeping()), urlsplit(address).netloc)


def test_a_policy_that_needs_the_simulators_state_is_refused():
    with pytest.raises(ConfigError, match="true state"):
        Host(creeping(privileged=True))


def test_the_servers_instruction_is_used_only_when_a_client_sends_none():
    heard = []

    def plan(request):
        heard.append(request.instruction)
        return request.state[None]

    policy, keys = FunctionPolicy(plan, "plan", (0,), ""), {"robot": SPEC, "instruction": "default"}
    with hosting(OpenPiServer, policy, **keys) as address:
        for prompt in ({}, {"prompt": ""}, {"prompt": None}, {"prompt": "wipe"}):
            ask_openpi(address, {"state": STATE, "images": {"eye": EYE}, **prompt})
    state = {"single_arm": STATE[None, None, :2], "gripper": STATE[None, None, 2:]}
    with hosting(GrootServer, policy, **keys) as address:
        for language in ({}, {"task": [[""]]}, {"task": [[""]], "annotation.task": [["wipe"]]}):
            observation = {"video": {"eye": EYE[None, None]}, "state": state, "language": language}
            ask_groot(address, {"data": {"observation": observation}})
    assert heard == [*["default"] * 3, "wipe", *["default"] * 2, "wipe"]
