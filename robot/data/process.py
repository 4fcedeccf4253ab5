"""The recorder's handle on its writer process."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import msgspec
import zmq

from policyloop.robot.data import messages
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.processes import ChildProcess, connect_private
from policyloop.robot.spec import Image

PATIENCE_S = 300.0
"""A writer that shows no progress for this long is taken to hang."""

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WriterProcess:
    """Used from one thread. Once the writer has failed, every call but `stop` raises `failure`."""

    def __init__(self, root: Path, setup: messages.Setup, backlog: int) -> None:
        self.stored: list[dict[str, Any]] = []
        self.failure: RecordingFault | None = None
        self.progress = messages.Progress()
        self._root = root
        self._is_ready = self._is_closed = False
        self._context = zmq.Context()
        self._orders: zmq.Socket[bytes] = self._context.socket(zmq.PAIR)
        self._orders.sndhwm, self._orders.linger, self._orders.reconnect_ivl = backlog, 0, -1
        # The writer makes this folder and removes it. It is named here, in case the writer is killed between.
        short_enough = "/tmp" if os.name == "posix" and len(os.fsencode(gettempdir())) >= 64 else gettempdir()
        self._meeting_place = Path(short_enough, f"policyloop-{secrets.token_hex(8)}")
        self.child = ChildProcess(
            "policyloop.robot.data.worker", root, self._meeting_place, env=os.environ | _ONE_THREAD
        )
        try:
            self.child.send(msgspec.json.encode(setup))
            self.wait_until(lambda: self._is_ready)
        except BaseException:
            self.stop()
            raise

    def try_send(self, order: messages.Order, images: Sequence[Image] = ()) -> bool:
        """Queue an order, or return False if the backlog is full. Large images are not copied."""
        # The order goes last, so the next one is still understood if Ctrl-C cuts this send short.
        parts: list[Any] = [*(image.data for image in images), msgspec.msgpack.encode(order)]
        try:
            self._orders.send_multipart(parts, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        return True

    def send(self, order: messages.Order, images: Sequence[Image] = ()) -> None:
        """Queue an order, waiting for room."""
        self.wait_until(lambda: self.try_send(order, images), zmq.POLLOUT)

    def poll(self) -> None:
        """Take in the writer's reports without waiting."""
        while not self.failure and not self._is_closed:
            try:
                self._take(msgspec.json.decode(self.child.receive(0), type=messages.Report))
            except TimeoutError:
                break
            except EOFError:
                self._fail(f"the writer process {_describe_exit(self.child.process.wait())}")
        if self.failure:
            raise self.failure

    def wait_until(self, is_done: Callable[[], bool], socket_event: int = 0) -> None:
        poller = zmq.Poller()
        poller.register(self.child.connection.fileno(), zmq.POLLIN)
        poller.register(self._orders, socket_event)
        self.poll()
        while not is_done():
            if not poller.poll(round(PATIENCE_S * 1000)):
                self.child.process.kill()
                self._fail(f"the writer process made no progress for {PATIENCE_S:g} s")
            self.poll()

    def finish(self) -> None:
        """Wait until the writer has carried out every order and released the folder."""
        self.send(messages.Close())
        self.wait_until(lambda: self._is_closed)

    def stop(self) -> None:
        """Hang up, which ends the writer. Killing a slow one is safe: no instant leaves a broken dataset."""
        self._context.destroy(linger=0)
        self.child.stop(1.0 if self._is_ready else 0)
        shutil.rmtree(self._meeting_place, ignore_errors=True)

    def _take(self, report: messages.Report) -> None:
        match report:
            case messages.Listening(address):
                connect_private(self._orders, address)
                self.try_send(messages.Discard())
            case messages.Ready():
                self._is_ready = True
            case messages.Stored(results):
                self.stored.extend(map(json.loads, results))
            case messages.Progress():
                self.progress = report
            case messages.Closed():
                self._is_closed = True
            case messages.Failed(message, is_bad_input=True) if not self._is_ready:
                raise ConfigError(message)
            case messages.Failed(message):
                self._fail(message)

    def _fail(self, cause: str) -> None:
        self.failure = RecordingFault(
            f"Recording into {self._root} failed: {cause.rstrip('.')}. "
            "What was stored before is safe, and resume=true continues after it."
        )


def _describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
