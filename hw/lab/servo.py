"""The servo process. It streams setpoints at the arm's own rate, whatever the client is doing.

If the client freezes or dies, waypoints stop coming, and the arm comes to rest at the last one.
"""

import os
import pickle
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from policyloop.hw.lab.driver import Driver, Feedback
from policyloop.hw.lab.trajectory import Limits, Reference, Smoother
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.priority import wake_promptly
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.spec import Array

_START_S, _ENGAGE_S = 60.0, 30.0
_FIRST_FEEDBACK_S, _LAST_MOVE_S = 10.0, 3.0
_BLIND_NS = 100_000_000
"""After this long without feedback, or without a cycle, the arm may have stopped following."""
_REPORT_EVERY_S = 0.004
_FROZEN_S, _FROZEN_READS = 1.5, 10


class Settings(NamedTuple):
    driver: Driver
    rate_hz: float
    timeout_s: float
    """How long the arm may be silent before that is a fault."""
    arm_mask: Array
    """Grippers go to each waypoint at once."""
    limits: Limits


class Status(NamedTuple):
    feedback: Feedback | None = None
    read_ns: int = 0
    details: Mapping[str, str] = {}
    is_engaged: bool = False
    fault: str | None = None
    """The first one. Nothing clears it."""


class Waypoint(NamedTuple):
    positions: Array
    due_ns: int


class ServoProcess:
    """The client's end. Constructing one waits for the arm's first feedback, and moves nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._title = settings, settings.driver.title
        self._status, self._changed = Status(), threading.Condition()
        self._has_ended = False
        self._seen, self._seen_s, self._repeats = self._status, 0.0, 0
        self._child = ChildProcess(__name__)
        self._child.send(pickle.dumps(settings))
        self._reader = threading.Thread(target=self._receive, name="servo status", daemon=True)
        self._reader.start()
        try:
            self._await("feedback", _START_S)
        except BaseException:
            self.close()
            raise

    def status(self) -> Status:
        """The newest, without waiting. A fault is raised."""
        status, now_s = self._status, time.monotonic()
        if status.fault is not None:
            raise BackendFault(status.fault)
        self._require_alive()
        if status is not self._seen:
            self._seen, self._seen_s, self._repeats = status, now_s, 0
        self._repeats += 1  # A client that wakes from a freeze sees an old status too, but not for long.
        frozen_s = now_s - self._seen_s
        if self._repeats > _FROZEN_READS and frozen_s > max(_FROZEN_S, self._settings.timeout_s):
            raise BackendFault(
                f"{self._title} has been silent for {frozen_s:.1f} s, or its servo process is frozen. "
                f"{self._settings.driver.causes}"
            )
        return status

    def engage(self) -> None:
        if not self.status().is_engaged:
            self._child.send(pickle.dumps("engage"))
            self._await("is_engaged", _ENGAGE_S)

    def send(self, waypoint: Waypoint) -> None:
        """After a fault it is ignored, since the process is then holding the arm by itself."""
        self._require_alive()
        if not self._status.is_engaged:
            raise BackendFault(f"{self._title} takes no commands before it is engaged.")
        self._child.send(pickle.dumps(waypoint))

    def close(self) -> None:
        if not self._child.connection.closed:
            self._child.send(pickle.dumps("close"))
            self._reader.join(_LAST_MOVE_S + 5)
            self._child.stop(1.0)

    def _await(self, field: str, timeout_s: float) -> None:
        with self._changed:
            if not self._changed.wait_for(
                lambda: getattr(self._status, field) or self._status.fault or self._has_ended, timeout_s
            ):
                causes = self._settings.driver.causes
                raise BackendFault(f"{self._title} did not answer in {timeout_s:g} s. {causes}")
        self.status()

    def _require_alive(self) -> None:
        if self._has_ended:
            raise BackendFault(f"{self._title} gets no more commands, since its servo process has ended.")

    def _receive(self) -> None:
        while not self._has_ended:
            try:
                self._status = pickle.loads(self._child.receive())
            except EOFError:
                self._has_ended = True
            with self._changed:
                self._changed.notify_all()


class _Servo:
    def __init__(self, parent: ParentProcess) -> None:
        self._parent = parent
        self._settings: Settings = pickle.loads(parent.receive())
        self._driver, self._status = self._settings.driver, Status()
        self._reference: Reference | None = None
        self._setpoint = np.zeros(0)
        self._closing_s: float | None = None
        self._cycle_ns = 0

    def run(self) -> None:
        threading.Thread(target=self._report, daemon=True).start()
        wake_promptly()
        with self._latching():
            self._connect()
        due_s = time.monotonic()
        while not self._is_done():
            due_s = max(due_s + 1 / self._settings.rate_hz, time.monotonic())
            time.sleep(max(0.0, due_s - time.monotonic()))
            if self._status.feedback is not None:
                with self._latching():
                    self._read()
            with self._latching():
                self._take_messages()
            with self._latching():
                self._send()
        self._driver.close()

    def _connect(self) -> None:
        details, driver = self._driver.connect(), self._driver
        deadline_s = time.monotonic() + _FIRST_FEEDBACK_S
        while (feedback := driver.read()) is None:
            if time.monotonic() > deadline_s:
                raise BackendFault(f"{driver.title} gave no feedback. {driver.causes}")
            time.sleep(0.01)
        self._status = Status(feedback, time.monotonic_ns(), details, fault=feedback.fault)

    def _read(self) -> None:
        feedback, status, now_ns = self._driver.read(), self._status, time.monotonic_ns()
        assert feedback is not None and status.feedback is not None
        is_new = feedback.stamp != status.feedback.stamp
        if is_new:
            self._status = status._replace(feedback=feedback, read_ns=now_ns)
        if feedback.fault is not None:
            # The arm may have met something, and must not go on pushing.
            self._latch(feedback.fault, feedback.positions if is_new else None)
        elif (silent_s := (now_ns - self._status.read_ns) / 1e9) > self._settings.timeout_s:
            self._latch(f"{self._driver.title} has been silent for {silent_s:.1f} s. {self._driver.causes}")

    def _take_messages(self) -> None:
        while self._closing_s is None and (message := self._next_message()) is not None:
            now_ns = time.monotonic_ns()
            if isinstance(message, Waypoint):
                if self._reference is not None and self._status.fault is None:
                    self._reference.head_for(*message, now_ns)
            elif message == "close":
                self._closing_s = time.monotonic()
            elif self._status.fault is None and self._reference is None:
                self._engage()

    def _next_message(self) -> Waypoint | str | None:
        connection = self._parent.connection
        try:
            return pickle.loads(connection.recv_bytes()) if connection.poll() else None
        except (EOFError, OSError):  # The client has died.
            return "close"

    def _engage(self) -> None:
        self._driver.engage(self._fresh_pose())
        self._setpoint = self._fresh_pose()  # It may have settled as its motors came on.
        self._reference = Reference(self._setpoint)
        self._status = self._status._replace(is_engaged=True)

    def _fresh_pose(self) -> Array:
        """A silent arm's last pose must not become its goal."""
        asked_ns = time.monotonic_ns()
        for _ in range(2):  # The first new reading may have waited for a while.
            while self._status.read_ns <= asked_ns:
                time.sleep(1 / self._settings.rate_hz)
                self._read()
                if self._status.fault is not None:
                    raise BackendFault(self._status.fault)
            asked_ns = self._status.read_ns
        assert self._status.feedback is not None
        return np.array(self._status.feedback.positions, float)

    def _send(self) -> None:
        if self._reference is None:
            return
        settings, arm, now_ns = self._settings, self._settings.arm_mask, time.monotonic_ns()
        if now_ns - self._cycle_ns > _BLIND_NS:  # The arm has stood still, so it starts from rest.
            self._smoother = Smoother(settings.limits, 1 / settings.rate_hz, self._setpoint[arm])
        if now_ns - self._status.read_ns <= _BLIND_NS or self._status.fault is not None or not self._cycle_ns:
            self._target = self._reference.at(now_ns)[arm]
        setpoint, self._cycle_ns = self._reference.goal.copy(), now_ns
        setpoint[arm] = self._smoother.step(self._target)
        self._setpoint = setpoint
        self._driver.send(setpoint)

    def _is_done(self) -> bool:
        if self._closing_s is None or self._reference is None:
            return self._closing_s is not None
        is_there = np.allclose(self._setpoint, self._reference.goal, rtol=0, atol=1e-7)
        return is_there or time.monotonic() > self._closing_s + _LAST_MOVE_S

    @contextmanager
    def _latching(self) -> Iterator[None]:
        try:
            yield
        except (BackendFault, ConfigError) as error:
            self._latch(str(error))
        except Exception as error:  # noqa: BLE001 - the client raises it, and this process must go on holding
            self._latch(f"{self._driver.title}: {type(error).__name__}: {str(error).strip().rstrip('.')}.")

    def _latch(self, fault: str, measured: Array | None = None) -> None:
        if self._status.fault is not None:
            return
        self._status = self._status._replace(fault=fault)
        if self._reference is not None:
            rest, arm = self._setpoint.copy(), self._settings.arm_mask
            if self._cycle_ns:
                rest[arm] = self._target if measured is None else measured[arm]
            self._reference = Reference(rest)
            try:
                self._driver.give_up()
            except Exception as error:  # noqa: BLE001 - it is added to the fault that came first
                self._status = self._status._replace(fault=f"{fault} Then, as it stopped: {error}")

    def _report(self) -> None:
        """On a thread, since a frozen client takes no messages."""
        reported = Status()
        while True:
            if (status := self._status) is not reported:
                self._parent.send(pickle.dumps(reported := status))
            time.sleep(_REPORT_EVERY_S)


if __name__ == "__main__":
    # By its own name, so that both ends pickle the same classes.
    from policyloop.hw.lab import servo

    servo._Servo(ParentProcess()).run()
    os._exit(0)  # The makers' threads can keep an interpreter from ending.
