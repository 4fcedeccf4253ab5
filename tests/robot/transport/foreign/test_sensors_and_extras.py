"""Sensors and extra values, through other projects' protocols in both directions."""

from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from policyloop import ConfigError, Sensor, run_episode
from policyloop.policies.remote.groot import GrootPolicy
from policyloop.policies.remote.openpi import OpenPiPolicy
from policyloop.robot.config.compose import build, compose
from policyloop.robot.policy import Frame, Request
from policyloop.robot.transport.foreign.groot import Generation, GrootServer
from policyloop.robot.transport.foreign.openpi import OpenPiServer
from tests.fakes import SPEC, Planned, PointRobot
from tests.peers import hosting, websocket_peer
from tests.robot.transport.foreign.test_servers import EYE, STATE, ask_openpi

SENSORS = (
    Sensor("eye", "depth", (8, 8), unit="m"),
    Sensor("wrist", "force", (3,)),
    Sensor("pad", "touch", (2, 2), "bool"),
)
ROBOT = msgspec.structs.replace(SPEC, sensors=SENSORS)
READINGS = {
    "eye": np.linspace(0, 2, 64, dtype=np.float32).reshape(8, 8),
    "wrist": np.float32([1, -2, 3]),
    "pad": np.eye(2, dtype=bool),
}
REQUEST = Request(tick=0, state=STATE, history=(Frame(0, STATE, {"eye": EYE}, READINGS),), instruction="go")
EXTRAS = {"progress": 0.25, "subtask": "lift", "value": np.array([1.0, 2.0])}
ACTIONS = {"actions": np.zeros((4, 3))}


class Feeling(PointRobot):
    def observe(self):
        return replace(super().observe(), sensors=READINGS)


def talkative():
    return Planned(lambda request: ACTIONS | EXTRAS, ROBOT, rows=4)


@pytest.mark.parametrize(
    ("server", "client", "arguments"),
    [
        (OpenPiServer, OpenPiPolicy, ()),
        (OpenPiServer, lambda address: OpenPiPolicy(address, "flat"), ()),
        (GrootServer, GrootPolicy, (Generation.N1_5,)),
        (GrootServer, GrootPolicy, (Generation.N1_7,)),
    ],
)
def test_both_cross_our_servers(server, client, arguments, caplog):
    with hosting(server, policy := talkative(), *arguments) as at, closing((remote := client(at)).server):
        reply = remote.adapted_to(ROBOT).plan(REQUEST)
    for name, reading in READINGS.items():
        np.testing.assert_array_equal(policy.requests[-1].sensors[name], reading, strict=True)
    if Generation.N1_5 in arguments:
        assert reply.shape == (4, 3) and "'progress', 'subtask', 'value'] are not sent" in caplog.text
    else:
        np.testing.assert_equal(reply, ACTIONS | EXTRAS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wrist": None}, "reads the sensors ['wrist']"),
        ({"wrist": np.zeros(4)}, "'wrist' has the shape (4,), not (3,)"),
        ({"wrist": "hard"}, "not an array of numbers"),
        ({"eye": np.full((8, 8), 842, np.uint16)}, "floats in metres"),
    ],
)
def test_a_client_is_told_of_a_bad_sensor(changes, message):
    sensors = {name: each for name, each in (READINGS | changes).items() if each is not None}
    with hosting(OpenPiServer, talkative()) as address:
        assert message in ask_openpi(address, {"state": STATE, "images": {"eye": EYE}, "sensors": sensors})


def test_depth_is_resized_and_no_extra_looks_like_a_chunk_to_openpis_broker():
    sensors = READINGS | {"eye": READINGS["eye"].repeat(2, 0).repeat(2, 1)[..., None]}
    with hosting(OpenPiServer, policy := talkative()) as address:
        reply = ask_openpi(address, {"state": STATE, "images": {"eye": EYE}, "sensors": sensors})
    np.testing.assert_array_equal(policy.requests[0].sensors["eye"], READINGS["eye"])
    assert reply["value"] == [1, 2]


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ([], ["state", "images"]),
        (["mapping.sensors.f=wrist"], ["state", "images", "sensors"]),
        (["policy.preset=flat"], ["observation/state", "observation/eye"]),
        (
            ["policy.preset=flat", "mapping.sensors.f=wrist", "mapping.sensors.eye=eye"],
            ["observation/state", "observation/eye", "observation/f", "observation/eye_depth"],
        ),
    ],
)
def test_openpi_gets_only_the_sensors_that_the_mapping_names(keys, sent):
    with websocket_peer(lambda request: ACTIONS) as (address, requests):
        config = compose("eval", ["policy=openpi", f"policy.address={address}", *keys])
        with closing((policy := build(config.policy)).server):
            run_episode(Feeling(ROBOT), policy, strategy="sync", max_ticks=2, mapping=build(config.mapping))
    assert list(requests[-1]) == sent
    assert "sensors" not in sent or requests[-1]["sensors"]["f"].tolist() == [1, -2, 3]


def test_sensors_that_cannot_be_sent_are_refused():
    with websocket_peer(lambda request: ACTIONS) as (address, _):
        with pytest.raises(ConfigError, match="no place for the sensors"):
            OpenPiPolicy(address, "droid", sensors=["wrist"])
        policy = OpenPiPolicy(address, sensors=["wirst"])
        with closing(policy.server), pytest.raises(ConfigError, match="Did you mean 'wrist'"):
            policy.declare(ROBOT)


def test_what_else_openpi_replies_is_extras_and_what_cannot_be_recorded_stops_nothing(caplog):
    unusable = {"attention": np.zeros((99, 99)), "blob": b"x", "ragged": [[1], [1, 2]], "words": ["a", "b"]}
    reply = ACTIONS | unusable | {"plan": {"step": "lift"}, "server_timing": {"infer_ms": 3.0}, "none": None}
    with websocket_peer(lambda request: reply) as (at, _), closing((policy := OpenPiPolicy(at)).server):
        np.testing.assert_equal(policy.adapted_to(SPEC).plan(REQUEST), ACTIONS | {"plan.step": "lift"})
    assert all(f"'{name}', which is not recorded" in caplog.text for name in unusable)
