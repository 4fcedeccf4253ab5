"""Child processes: starting one, talking to it, and making sure that it ends with its parent.

A child is a module that runs as `python -P -m`, so the current folder shadows nothing. The rest of its
parent's path comes last on its own. It has a socket to its parent. The system closes the other end
however the parent ends, which the child notices.
"""

import os
import secrets
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import zmq

from policyloop.released import add_user_folder

_DESCRIPTOR = "POLICYLOOP_PARENT"
_PATH = "POLICYLOOP_PARENT_PATH"
_Start = Callable[..., subprocess.Popen[Any]]
_Started = tuple[subprocess.Popen[bytes], socket.socket]


class ChildProcess:
    """Starts `module` out of reach of Ctrl-C, since the parent needs it while it stops the arm."""

    def __init__(
        self,
        module: str,
        *arguments: str | Path,
        python: str = sys.executable,
        cwd: Path | None = None,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        # Another environment must not get the packages of this one.
        path = [os.path.realpath(folder) for folder in sys.path] if python == sys.executable else []
        start = partial(
            subprocess.Popen, [python, "-P", "-m", module, *arguments], stdin=subprocess.DEVNULL, cwd=cwd
        )
        self.process, ours = _start_connected(start, {**env, _PATH: os.pathsep.join(path)})
        self.connection = Connection(ours.detach())

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # If the child has ended, the next `receive` says so.
            self.connection.send_bytes(message)

    def receive(self, timeout_s: float | None = None) -> bytes:
        """The next message. Raises `TimeoutError`, or `EOFError` once the child has ended."""
        try:
            if self.connection.poll(timeout_s):
                return self.connection.recv_bytes()
        except OSError as error:  # It ended with a message unread or half written.
            raise EOFError from error
        raise TimeoutError

    def stop(self, grace_s: float = 0.0) -> None:
        """Close the connection, and kill the child unless that ends it within `grace_s`."""
        self.connection.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_s)
        finally:
            self.process.kill()
            self.process.wait()


class ParentProcess:
    """A child's connection to the `ChildProcess` that started it."""

    def __init__(self) -> None:
        self.connection = Connection(_connect_to_parent(os.environ.pop(_DESCRIPTOR)))
        own = {"", *map(os.path.realpath, sys.path)}
        for folder in os.environ.pop(_PATH, "").split(os.pathsep):
            if folder not in own:  # Such as a script's folder, whose modules a `_target_` may name.
                add_user_folder(folder)

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # If the parent has ended, the next `receive` says so.
            self.connection.send_bytes(message)

    def receive(self) -> bytes:
        """The next message. Ends this process at once if the parent has ended or called `stop`."""
        return self._receive_or_exit(lambda: None)

    def watch(
        self,
        on_message: Callable[[bytes], object] = lambda _: None,
        on_exit: Callable[[], object] = lambda: None,
    ) -> None:
        """Receive on a thread from now on, so that this process ends with its parent even while busy."""

        def run() -> None:
            try:
                while True:
                    on_message(self._receive_or_exit(on_exit))
            except Exception:  # noqa: BLE001 - the parent reports the exit status
                traceback.print_exc()
            finally:
                os._exit(1)

        threading.Thread(target=run, daemon=True).start()

    def _receive_or_exit(self, on_exit: Callable[[], object]) -> bytes:
        try:
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            on_exit()
            with suppress(OSError):  # Whoever read the output may have ended too.
                sys.stdout.flush()
            os._exit(0)


def connect_private(zmq_socket: zmq.Socket[Any], endpoint: str) -> None:
    """Connect to what `bind_private` returned in another process."""
    address = endpoint
    if endpoint.startswith("tcp://"):
        address, secret = endpoint.split(" ")
        zmq_socket.curve_publickey, zmq_socket.curve_secretkey = zmq.curve_keypair()
        zmq_socket.curve_serverkey = secret.encode()
    zmq_socket.connect(address)


if sys.platform == "win32":

    def bind_private(zmq_socket: zmq.Socket[Any], folder: Path) -> str:
        """Listen on loopback. CURVE admits only a peer that knows the key, which the endpoint holds."""
        key, zmq_socket.curve_secretkey = zmq.curve_keypair()
        zmq_socket.curve_server = True
        zmq_socket.bind("tcp://127.0.0.1:*")
        return f"{zmq_socket.getsockopt_string(zmq.LAST_ENDPOINT)} {key.decode()}"

    def _start_connected(start: _Start, env: dict[str, str]) -> _Started:
        """An inherited socket is not reliable here, so the child calls back with a secret."""
        secret = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            env[_DESCRIPTOR] = f"{listener.getsockname()[1]} {secret}"
            process = start(env=env, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP)
            listener.settimeout(0.1)
            while process.poll() is None:
                with suppress(OSError), listener.accept()[0] as caller:
                    caller.settimeout(5)
                    if secrets.compare_digest(caller.recv(len(secret)), secret.encode()):
                        caller.settimeout(None)
                        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        return process, socket.socket(fileno=caller.detach())
        ours, theirs = socket.socketpair()  # The first `receive` then says that it has ended.
        theirs.close()
        return process, ours

    def _connect_to_parent(address: str) -> int:
        port, secret = address.split()
        parent = socket.create_connection(("127.0.0.1", int(port)))
        parent.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        parent.sendall(secret.encode())
        return parent.detach()

else:

    def bind_private(zmq_socket: zmq.Socket[Any], folder: Path) -> str:
        """Listen in `folder`, which only this user may enter. Returns the endpoint for `connect_private`."""
        zmq_socket.bind(endpoint := f"ipc://{folder}/socket")
        return endpoint

    def _start_connected(start: _Start, env: dict[str, str]) -> _Started:
        ours, theirs = socket.socketpair()
        with theirs:
            env[_DESCRIPTOR] = str(theirs.fileno())
            return start(env=env, pass_fds=[theirs.fileno()], start_new_session=True), ours

    _connect_to_parent = int
