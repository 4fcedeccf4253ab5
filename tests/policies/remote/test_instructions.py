"""What each server gets when there is no instruction."""

from contextlib import closing

import numpy as np
import pytest

from policyloop import PolicyFault, run_episode
from policyloop.policies.remote.groot import GrootPolicy
from policyloop.policies.remote.openpi import OpenPiPolicy
from policyloop.policies.remote.starvla import StarVlaPolicy
from tests.fakes import PointRobot
from tests.peers import groot_peer, websocket_peer

CHUNK = np.zeros((1, 2, 3))


def run_without_instruction(policy):
    with closing(policy.server):
        run_episode(PointRobot(), policy, max_ticks=6, instruction="")


def test_openpi_gets_no_prompt_so_that_its_default_applies():
    with websocket_peer(lambda _: {"actions": CHUNK}) as (address, requests):
        run_without_instruction(OpenPiPolicy(address))
    assert requests and not any("prompt" in request for request in requests)


def test_an_openpi_server_without_a_default_prompt_is_explained():
    with (
        websocket_peer(lambda _: "Traceback\nValueError: Prompt is required\n") as (address, _),
        pytest.raises(PolicyFault, match=r"(?s)Prompt is required.*Set instruction"),
    ):
        run_without_instruction(OpenPiPolicy(address))


@pytest.mark.parametrize(
    ("client", "peer", "reply"),
    [
        (StarVlaPolicy, websocket_peer, {"ok": True, "data": {"actions": CHUNK}}),
        (GrootPolicy, groot_peer, [{"arm": CHUNK[..., :2], "gripper": CHUNK[..., 2:]}, {}]),
    ],
)
def test_a_server_without_defaults_gets_the_empty_text_with_one_warning(client, peer, reply, caplog):
    with peer(lambda _: reply) as (address, _):
        run_without_instruction(client(address))
    assert caplog.text.count("gets an empty instruction") == 1
