"""What the servo process needs of a maker's library."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array


class Feedback(NamedTuple):
    positions: Array
    """In the order and units of the backend's channels."""
    stamp: Hashable
    """It changes with each new reading, since most libraries repeat their last one in silence."""
    fault: str | None = None
    """Why the arm cannot go on, as a sentence."""
    sensors: Mapping[str, Array] = {}


class Driver(ABC):
    """It is made in the client and pickled, so only `connect` may open anything. It raises `BackendFault`."""

    title: str
    """As a sentence's subject, such as "The UR at 192.168.1.2"."""
    identity: str
    """Two drivers with the same one would command the same arm."""
    causes: str
    """What to check if it is silent."""

    @abstractmethod
    def connect(self) -> Mapping[str, str]:
        """Start reading, and change nothing on the arm. Returns what identifies it."""

    @abstractmethod
    def read(self) -> Feedback | None:
        """The newest feedback, or None before the first."""

    @abstractmethod
    def engage(self, pose: Array) -> None:
        """Take control, and hold `pose`."""

    @abstractmethod
    def send(self, setpoint: Array, moves_gripper: bool) -> None:
        """Called every cycle, also at rest.

        Until `moves_gripper`, the gripper's target is only where its fingers were found. Sending that would
        loosen a grip.
        """

    def give_up(self) -> None:  # noqa: B027 - optional hook
        """Called at the first fault. Whatever happens next, the arm must not start again."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, with the arm holding its pose."""


class Repeating:
    """Calls `work` again and again on a thread, for a gripper whose calls would hold up the servo cycle."""

    def __init__(self, work: Callable[[], None], pause_s: float) -> None:
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=(work, pause_s), daemon=True).start()

    def check(self, title: str) -> None:
        if self._error is not None:
            raise BackendFault(f"{title}: {str(self._error).rstrip('.')}.") from self._error

    def _run(self, work: Callable[[], None], pause_s: float) -> None:
        try:
            while True:
                time.sleep(pause_s)
                work()
        except Exception as error:  # noqa: BLE001 - `check` raises it on the servo thread
            self._error = error
