import socket

import pytest

from policyloop import ConfigError
from policyloop.robot.transport.server import PolicyServer
from policyloop.robot.transport.sockets import bind_endpoint, connect_endpoint
from tests.robot.transport.support import plan


@pytest.mark.parametrize(
    ("written", "endpoint"),
    [
        ("localhost:5555", "tcp://127.0.0.1:5555"),
        (" TCP://LocalHost:5555 ", "tcp://127.0.0.1:5555"),
        ("gpu-box.example:80", "tcp://gpu-box.example:80"),
        ("[::1]:5555", "tcp://[::1]:5555"),
        ("ipc:///run/My Policy", "ipc:///run/My Policy"),
    ],
)
def test_addresses_as_people_write_them(written, endpoint):
    assert connect_endpoint(written) == endpoint


@pytest.mark.parametrize(
    "written",
    [
        "",
        5555,
        "host",
        "host:",
        "host:65536",
        "host:0",
        "*:5555",
        "ws://host:80",
        "ipc://",
        "ipc://" + "x" * 200,
    ],
)
def test_a_bad_address_is_named(written):
    with pytest.raises(ConfigError) as error:
        connect_endpoint(written)
    assert f"'{written}'" in str(error.value)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.1", "[::]", "eth0", "127.0.0.1.example"])
def test_binding_beyond_loopback_needs_consent(host):
    with pytest.raises(ConfigError, match="insecure=true"):
        bind_endpoint(f"{host}:5555", insecure=False)
    assert bind_endpoint(f"{host}:5555", insecure=True) == f"tcp://{host}:5555"


def test_an_address_in_use_is_refused(policy, socket_file):
    for bind in ("localhost:0", f"ipc://{socket_file}"):
        with PolicyServer(policy, bind) as first, pytest.raises(ConfigError, match="already in use"):
            PolicyServer(policy, first.address)
    assert not socket_file.exists()


def test_a_file_in_the_way_is_kept(policy, socket_file):
    socket_file.write_text("notes")
    with pytest.raises(ConfigError, match="not a socket"):
        PolicyServer(policy, f"ipc://{socket_file}")
    assert socket_file.read_text() == "notes"


def test_localhost_reaches_a_server(connect, address):
    assert plan(connect(address.replace("tcp://127.0.0.1", "localhost")), 3).chunk.tolist() == [[3, 1]]


@pytest.mark.parametrize(
    ("listening", "cause"), [(False, "No policy server"), (True, "not a policyloop server")]
)
def test_a_missing_server_says_how_to_start_one(connect, listening, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(ConfigError, match=f"{cause}.*policyloop serve policy=") as error:
            connect(address, connect_timeout_s=1.0)
    assert address in str(error.value)
