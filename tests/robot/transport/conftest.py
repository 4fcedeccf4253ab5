import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq

from policyloop.robot.transport.client import PolicyClient
from policyloop.robot.transport.server import serving
from tests.robot.transport.support import PATIENCE_S, Probe


@pytest.fixture
def policy():
    return Probe()


@pytest.fixture
def address(policy):
    with serving(policy) as address:
        yield address
        policy.release.set()


@pytest.fixture
def connect():
    """Makes clients whose timeouts are generous unless a test says otherwise."""
    clients = []

    def connect(address, **timeouts):
        patient = dict.fromkeys(("connect_timeout_s", "request_timeout_s", "reconnect_timeout_s"), PATIENCE_S)
        clients.append(PolicyClient(address, **{**patient, **timeouts}))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def client(connect, address):
    return connect(address)


@pytest.fixture
def socket_file():
    """Not under tmp_path, which can be longer than a socket's path may be."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "policy"


@pytest.fixture
def start_server():
    """Starts server processes, and gives each with its address."""
    processes = []

    def start(bind="127.0.0.1:*", fingerprint="first"):
        command = [sys.executable, "-P", str(Path(__file__).with_name("support.py")), bind, fingerprint]
        # A runner started in the background ignores Ctrl-C, and its children would inherit that.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        signal.signal(signal.SIGINT, handler)
        return processes[-1], processes[-1].stdout.readline().strip()

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def raw_socket():
    with zmq.Context() as context:
        sockets = []

        def make(kind):
            sockets.append(context.socket(kind))
            sockets[-1].linger = 0
            sockets[-1].rcvtimeo = int(PATIENCE_S * 1000)
            return sockets[-1]

        yield make
        for socket in sockets:
            socket.close()


@pytest.fixture
def background():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit
