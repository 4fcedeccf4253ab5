"""What all live views share: a drawing process, and a queue to it for which the loop never waits."""

import logging
import os
import pickle
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Any

from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError
from policyloop.robot.priority import give_way
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.subscriber import Subscriber

log = logging.getLogger(__name__)
_START_S, _FINISH_S = 120.0, 60.0
_NICENESS = 10


class View(Subscriber, ABC):
    """If its process falls behind, the oldest messages are dropped. If it ends, the rollout goes on."""

    _child: ChildProcess | None = None

    @abstractmethod
    def attach(self, loop: ControlLoop) -> None:
        """Open the view, before anything moves. Loops that take turns on one robot each call it."""

    def close(self) -> None:
        """Wait until it has been given what is queued, which a recording needs."""
        if self._child is not None:
            self._is_closing = True
            self._news.set()
            self._sender.join(_FINISH_S)
            if self._sender.is_alive():
                self._child.process.kill()
                self._sender.join()
            self._child.stop(_FINISH_S)
            self._child = None

    def _start(self, module: str, setup: object, backlog: int, python: str = sys.executable) -> None:
        """`module` reads `setup` and the later messages with a `Drawing`."""
        # Rerun sends no usage data where CI is set. It has no other switch but its user's own settings.
        child = ChildProcess(module, python=python, env=os.environ | {"CI": "1"})
        try:
            child.send(pickle.dumps(setup))
            child.receive(_START_S)
        except BaseException as error:
            child.stop()
            if isinstance(error, EOFError | TimeoutError):
                raise ConfigError(
                    "The view could not open. It needs a screen, and a graphics driver."
                ) from None
            raise
        self._queue: deque[object] = deque(maxlen=backlog)
        self._news, self._is_closing, self._dropped = threading.Event(), False, 0
        self._child, self._sender = child, threading.Thread(target=self._forward, args=[child], daemon=True)
        self._sender.start()

    @property
    def _is_open(self) -> bool:
        return self._child is not None and self._sender.is_alive()

    def _post(self, message: object) -> None:
        self._dropped += len(self._queue) == self._queue.maxlen
        self._queue.append(message)
        self._news.set()

    def _forward(self, child: ChildProcess) -> None:
        try:
            while self._queue or not self._is_closing:
                self._news.clear()
                while self._queue:
                    _send(child, self._queue.popleft())
                if not self._is_closing:
                    self._news.wait()
        except OSError:
            log.warning("The view has closed. The rollout goes on without it.")


def _send(child: ChildProcess, message: object) -> None:
    """Images go straight from their arrays, since copying them would hold the interpreter's lock."""
    arrays: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
    child.connection.send((body, len(arrays)))
    for array in arrays:
        child.connection.send_bytes(array.raw())


class Drawing:
    """The drawing process's end."""

    def __init__(self) -> None:
        self._parent = ParentProcess()
        self.setup: Any = pickle.loads(self._parent.receive())

    def messages(self) -> Iterator[Any]:
        """Say that the view is open, and give each message until the rollout is over."""
        self._parent.send(b"")
        give_way(_NICENESS)
        connection = self._parent.connection
        try:
            while True:
                body, arrays = connection.recv()
                yield pickle.loads(body, buffers=[connection.recv_bytes() for _ in range(arrays)])
        except (EOFError, OSError):
            return
