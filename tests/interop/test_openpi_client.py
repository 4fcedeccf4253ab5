"""The real `openpi-client` package, and the real `msgpack-numpy` that GR00T N1.7 encodes with."""

import subprocess
import sys

import msgpack_numpy
import numpy as np
import pytest
import zmq
from openpi_client import image_tools
from openpi_client import msgpack_numpy as openpi_codec
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from policyloop import Camera, Request
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.robot.images import fit
from policyloop.robot.policy import Frame
from policyloop.robot.transport.foreign.packing import Form, pack, unpack
from tests.commands import served
from tests.test_examples import EXAMPLES

STATE = np.array([0, -0.5, 0.5, 1, 0, 0.5], np.float32)
IMAGES = dict(
    zip(("front", "wrist"), np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8), strict=True)
)


@pytest.fixture(scope="module")
def local_plan():
    return FlowPolicy(task="pick_place").plan(
        Request(tick=0, state=STATE, history=(Frame(0, STATE, IMAGES),))
    )


def test_openpis_client_gets_the_shipped_policys_actions(local_plan, monkeypatch):
    monkeypatch.setenv("POLICYLOOP_API_KEY", "key")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with served("protocol=openpi") as (_, address):
        client = WebsocketClientPolicy(address, api_key="key")
        images = {name: image.transpose(2, 0, 1) for name, image in IMAGES.items()}
        reply = client.infer({"state": STATE, "images": images, "prompt": "Put the cube on the pad"})
        np.testing.assert_array_equal(reply["actions"], local_plan)
        assert client.get_server_metadata()["policyloop"]["rate_hz"] == 30
        with pytest.raises(RuntimeError, match="no 'front'"):
            client.infer({"state": STATE, "images": {}})


def test_groots_encoder_gets_the_shipped_policys_actions(local_plan):
    observation = {
        "video": {name: image[None, None] for name, image in IMAGES.items()},
        "state": {"single_arm": STATE[None, None, :5], "gripper": STATE[None, None, 5:]},
        "language": {"annotation.human.task_description": [["Put the cube on the pad"]]},
    }
    with served("protocol=groot") as (_, address), zmq.Context() as context, context.socket(zmq.REQ) as asker:
        asker.rcvtimeo, asker.linger = 60_000, 0
        asker.connect(address)
        asker.send(msgpack_numpy.packb({"endpoint": "get_action", "data": {"observation": observation}}))
        actions, _ = msgpack_numpy.unpackb(asker.recv())
    np.testing.assert_array_equal(np.hstack([actions["single_arm"][0], actions["gripper"][0]]), local_plan)


@pytest.mark.parametrize("project", ["openpi", "groot"])
def test_the_example_clients_get_a_chunk(project, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    wave = ("policy=python", f"policy.target={EXAMPLES}/function_policy.py:wave")
    with served(f"protocol={project}", *wave) as (_, address):
        command = [sys.executable, EXAMPLES / "other_clients.py", project, address]
        printed = subprocess.check_output(command, text=True, timeout=300)
    assert printed == "16 rows. The first: 0.0 -0.5 0.5 1.0 0.0 0.5\n"


@pytest.mark.parametrize(("codec", "form"), [(openpi_codec, Form.PI), (msgpack_numpy, Form.ND)])
def test_our_bytes_are_theirs(codec, form):
    message = {"state": STATE, "images": IMAGES, "prompt": "é", "wide": STATE.astype(float)[::2]}
    assert pack(message, form) == codec.packb(message)
    assert unpack(codec.packb([np.float32(0.5), np.int64(3)])) == [0.5, 3]


@pytest.mark.parametrize("size", [(480, 640), (720, 1280), (96, 96), (333, 101), (224, 224), (225, 224)])
def test_our_resize_is_openpis(size):
    image = np.random.default_rng(1).integers(0, 256, (*size, 3), np.uint8)
    ours = fit(image, Camera("any", 224, 224, padded=True))
    np.testing.assert_array_equal(ours, image_tools.resize_with_pad(image, 224, 224))
