"""The server's process, as the loop sees it. Once it has started, nothing here waits."""

import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import zmq

from policyloop.robot.console.wire import Answer, Launch, Request
from policyloop.robot.errors import ConfigError, Fault, StopReason
from policyloop.robot.spec import Image

_MOST_A_TICK = 32
_START_S = 120.0
_DECODER: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)


class ServerFault(Fault):
    """The console's server is gone, and with it the stop button."""

    reason = StopReason.INTERRUPTED


class Channel:
    def __init__(self, process: subprocess.Popen[bytes], pair: zmq.Socket[bytes], link: str) -> None:
        self.link = link
        self._process, self._pair = process, pair

    def receive(self) -> Iterator[Request]:
        if (status := self._process.poll()) is not None:
            raise ServerFault(f"The console's server ended with status {status}, so the arm was held.")
        for _ in range(_MOST_A_TICK):
            try:
                yield _DECODER.decode(self._pair.recv(zmq.NOBLOCK))
            except zmq.Again:
                return

    def answer(self, answer: Answer, images: Sequence[Image] = ()) -> None:
        frames = [msgspec.msgpack.encode(answer), *(image.tobytes() for image in images)]
        with suppress(zmq.Again):  # A server this far behind has stopped waiting for it.
            self._pair.send_multipart(frames, zmq.NOBLOCK, copy=False)


@contextmanager
def listen(port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"Cannot listen on port {port}: {cause}. Choose another console.port.") from error
    with listener:
        yield listener


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="policyloop-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def open_channel(
    listener: socket.socket, scratch: Path, stop_file: Path, runs: Path, heartbeat_s: float
) -> Iterator[Channel]:
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    launch = Launch(token, listener.fileno(), str(scratch), str(stop_file), str(runs), heartbeat_s)
    with ExitStack() as stack:
        pair: zmq.Socket[bytes] = stack.enter_context(zmq.Context.instance().socket(zmq.PAIR))
        pair.linger = 0
        pair.bind(launch.endpoint)
        process = stack.enter_context(_server(launch))
        yield Channel(process, pair, f"http://127.0.0.1:{port}/#token={token}")


@contextmanager
def _server(launch: Launch) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, Ctrl-C does not take the stop button away while the arm is being parked.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "policyloop.robot.console.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[launch.listener],
        start_new_session=True,
        bufsize=0,
    ) as process:
        assert process.stdin is not None and process.stdout is not None
        try:
            process.stdin.write(msgspec.json.encode(launch) + b"\n")
            if not select.select([process.stdout], [], [], _START_S)[0] or not process.stdout.readline():
                raise ServerFault("The console's server did not start.")
            yield process
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
