"""Sending actions to a LeRobot robot, and stopping its base when they cease.

A wheel keeps its last velocity for as long as it has power, and LeRobot's bus drivers have no timeout.
"""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from typing import Any

from policyloop.hw.lerobot_adapter.connection import reporting
from policyloop.robot.errors import BackendFault

log = logging.getLogger(__name__)


class Commands:
    """The features in `velocities` go to zero at `close`, and after `timeout_s` without a command.

    Hold `lock` for any other use of the robot, since a watchdog thread shares its bus.
    """

    def __init__(self, robot: Any, velocities: Collection[str], timeout_s: float) -> None:
        self._robot, self._zeros, self._timeout_s = robot, dict.fromkeys(velocities, 0.0), timeout_s
        self.lock = threading.RLock()
        self.timeouts = 0
        self._last: Mapping[str, float] = {}
        self._sent_s, self._is_moving = 0.0, False
        self._closed = threading.Event()
        if velocities:
            threading.Thread(target=self._watch, name="policyloop-base", daemon=True).start()

    def send(self, action: Mapping[str, float]) -> None:
        moves = any(action[feature] for feature in self._zeros)
        with self.lock, reporting("command the robot (check its power and cables)"):
            # A command that fails may still have arrived, or have left the one before it in force.
            self._last, self._sent_s, self._is_moving = action, time.monotonic(), self._is_moving or moves
            self._robot.send_action(dict(action))
            self._is_moving = moves

    def stop(self) -> None:
        """Zero the velocities, and keep the arm's goals."""
        with self.lock:
            if self._is_moving:
                self.send({**self._last, **self._zeros})

    def close(self) -> None:
        with self.lock:
            self._closed.set()
            self.stop()

    def _watch(self) -> None:
        has_failed = False
        while not self._closed.wait(self._timeout_s / 5):
            with self.lock:
                is_overdue = self._is_moving and time.monotonic() - self._sent_s > self._timeout_s
                if self._closed.is_set() or not is_overdue:
                    continue
                try:
                    self.stop()
                except BackendFault as fault:
                    if not has_failed:
                        log.error("The base may still be moving, since it could not be stopped. %s", fault)
                    has_failed = True
                else:
                    has_failed, self.timeouts = False, self.timeouts + 1
                    log.warning("No command came for %g s, so the base was stopped.", self._timeout_s)
