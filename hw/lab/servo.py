"""The servo process. It streams setpoints at the arm's own rate, whatever the client is doing.

If the client freezes or dies, waypoints stop coming, and the arm comes to rest at the last one.
"""

import faulthandler
import os
import pickle
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from policyloop.hw.lab.driver import Driver, Feedback
from policyloop.hw.lab.trajectory import Limits, Reference, Smoother
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.lock import lock_folder
from policyloop.robot.priority import wake_promptly
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.spec import Array

_START_S, _ENGAGE_S = 60.0, 30.0
_FIRST_FEEDBACK_S, _LAST_MOVE_S, _CLOSE_S = 10.0, 3.0, 5.0
_BLIND_NS = 100_000_000
"""After this long without feedback, or without a cycle, the arm may have stopped following."""
_STEADY_NS = 50_000_000
"""Feedback must then flow for this long, since its first readings may be old ones."""
_LONGEST_RESUME_S = 1.0
"""An arm that has had no command for longer than this does not set off again by itself."""
_GRIP_PLAY, _LAST_COMMANDS, _STEADY_READINGS, _STEADY_WITHIN_S = 0.02, 3, 3, 3.0
_CLAIMS = Path("~/.cache/policyloop/arms")
_REPORT_EVERY_S = 0.004
_FROZEN_S, _FROZEN_READS = 1.5, 10


class Settings(NamedTuple):
    driver: Driver
    rate_hz: float
    timeout_s: float
    """How long the arm may be silent before that is a fault."""
    most_lag: Array
    """How far each joint that is no gripper may fall behind."""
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
        """After a fault it is ignored, since the process has then stopped the arm by itself."""
        self._require_alive()
        if not self._status.is_engaged:
            raise BackendFault(f"{self._title} takes no commands before it is engaged.")
        self._child.send(pickle.dumps(waypoint))

    def close(self) -> None:
        if not self._child.connection.closed:
            self._child.send(pickle.dumps("close"))
            self._reader.join(_LAST_MOVE_S + _CLOSE_S)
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
        """It is there from engaging until a fault."""
        self._smoother: Smoother | None = None
        """It is dropped while the arm may not be hearing its commands."""
        self._setpoint = self._first_pose = np.zeros(0)
        self._moves_gripper = False
        self._steady_ns = 0
        """Since when feedback has come without a gap."""
        self._suspended_ns: int | None = None
        """Since when an engaged arm has been without commands, or without feedback."""
        self._closing_s: float | None = None
        self._claim = ExitStack()

    def run(self) -> None:
        wake_promptly()
        with self._latching():
            self._connect()
        threading.Thread(target=self._report, daemon=True).start()
        due_s = time.monotonic()
        while not self._is_done():
            due_s = max(due_s + 1 / self._settings.rate_hz, time.monotonic())
            time.sleep(max(0.0, due_s - time.monotonic()))
            with self._latching():
                if self._status.fault is None:
                    self._read()
            with self._latching():
                self._take_messages()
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
        self._require_steady_feedback()

    def _require_steady_feedback(self) -> None:
        """An arm whose readings always come too far apart would never be sent a command."""
        deadline_s, steady = time.monotonic() + max(_STEADY_WITHIN_S, self._settings.timeout_s), 0
        while steady < _STEADY_READINGS and self._status.fault is None:
            if time.monotonic() > deadline_s:
                raise BackendFault(self._too_seldom())
            time.sleep(1 / self._settings.rate_hz)
            before_ns = self._status.read_ns
            self._read()
            if gap_ns := self._status.read_ns - before_ns:
                steady = steady + 1 if gap_ns <= _BLIND_NS else 0

    def _too_seldom(self) -> str:
        return (
            f"{self._driver.title} reports too seldom or too unevenly. Each reading, wrenches included, "
            f"must come at {2e9 / _BLIND_NS:g} Hz or more."
        )

    def _read(self) -> None:
        feedback, status, now_ns = self._driver.read(), self._status, time.monotonic_ns()
        assert feedback is not None and status.feedback is not None
        is_new, gap_ns = feedback.stamp != status.feedback.stamp, now_ns - status.read_ns
        if gap_ns > _BLIND_NS:
            self._smoother, self._steady_ns = None, now_ns
            if self._reference is not None:
                self._suspended_ns = self._suspended_ns or status.read_ns
        if is_new:
            self._status = status._replace(feedback=feedback, read_ns=now_ns)
        title, gap_s = self._driver.title, gap_ns / 1e9
        if feedback.fault is not None:
            self._latch(feedback.fault, feedback.positions)
        elif gap_s > self._settings.timeout_s and not is_new:
            self._latch(f"{title} has been silent for {gap_s:.1f} s. {self._driver.causes}")
        elif gap_s > self._settings.timeout_s and self._reference is not None:
            self._latch(
                f"{title} had no command for {gap_s:.1f} s, since it was silent or this computer froze."
            )
        elif self._suspended_s(now_ns) > self._settings.timeout_s:
            self._latch(self._too_seldom())
        elif self._smoother is not None and is_new:
            self._require_following(feedback.positions)

    def _suspended_s(self, now_ns: int) -> float:
        return 0.0 if self._suspended_ns is None else (now_ns - self._suspended_ns) / 1e9

    def _require_following(self, measured: Array) -> None:
        """An arm that has stopped without saying so would leap to its setpoint once it went on."""
        settings = self._settings
        lags = np.abs(measured - self._setpoint)[settings.arm_mask]
        excess = lags - settings.most_lag
        if excess.max() > 0:
            self._latch(
                f"{self._driver.title} does not follow: its joint number {excess.argmax() + 1} is "
                f"{lags[excess.argmax()]:.2f} behind. It may be blocked, in a protective stop, or slowed "
                "down. If it is only soft, raise backend.max_lag_s.",
                measured,
            )

    def _take_messages(self) -> None:
        while self._closing_s is None and (message := self._next_message()) is not None:
            now_ns = time.monotonic_ns()
            if isinstance(message, Waypoint):
                if self._reference is not None:
                    self._reference.head_for(*message, now_ns)
            elif message == "close":
                self._closing_s = time.monotonic()
                # A maker's library can hang on a dead link, and no client may be left to end this process.
                faulthandler.dump_traceback_later(_LAST_MOVE_S + _CLOSE_S, exit=True)
            elif self._status.fault is None and self._reference is None:
                self._engage()

    def _next_message(self) -> Waypoint | str | None:
        connection = self._parent.connection
        try:
            return pickle.loads(connection.recv_bytes()) if connection.poll() else None
        except (EOFError, OSError):  # The client has died.
            return "close"

    def _engage(self) -> None:
        (folder := _CLAIMS.expanduser() / quote(self._driver.identity, safe="")).mkdir(
            parents=True, exist_ok=True
        )
        try:
            self._claim.enter_context(lock_folder(folder))
        except BlockingIOError:
            raise BackendFault(
                f"{self._driver.title} is already driven from this computer, perhaps by a suspended run."
            ) from None
        self._driver.engage(self._fresh_pose())
        self._setpoint = self._first_pose = self._fresh_pose()  # It may have settled as its motors came on.
        self._reference, self._steady_ns = Reference(self._setpoint), 0
        self._status = self._status._replace(is_engaged=True)

    def _fresh_pose(self) -> Array:
        """A silent arm's last pose must not become its goal."""
        asked_ns = time.monotonic_ns()
        self._status = self._status._replace(read_ns=asked_ns)  # A slow `engage` is no silence.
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
        """An arm that is not heard may not hear either. It gets nothing, and then starts from where it is."""
        settings, arm, now_ns = self._settings, self._settings.arm_mask, time.monotonic_ns()
        if self._reference is None or self._status.feedback is None:
            return
        if self._smoother is None:
            if self._status.read_ns < self._steady_ns + _STEADY_NS:
                return
            pose, suspended_s = self._status.feedback.positions, self._suspended_s(now_ns)
            is_away = (np.abs(self._reference.goal - pose)[arm] > settings.most_lag / 10).any()
            if suspended_s > _LONGEST_RESUME_S and is_away:
                self._latch(
                    f"{self._driver.title} had no command for {suspended_s:.1f} s in mid-motion, "
                    f"so it does not go on by itself. {self._driver.causes}"
                )
                return
            self._smoother = Smoother(settings.limits, 1 / settings.rate_hz, pose[arm])
            self._suspended_ns = None
        setpoint = self._reference.goal.copy()
        setpoint[arm] = self._smoother.step(self._reference.at(now_ns)[arm])
        self._moves_gripper |= bool((np.abs(setpoint - self._first_pose)[~arm] > _GRIP_PLAY).any())
        self._setpoint = setpoint
        self._driver.send(setpoint, self._moves_gripper)

    def _is_done(self) -> bool:
        # An arm that has stopped must not set off again after its run has ended.
        if self._closing_s is None or self._reference is None or self._suspended_ns is not None:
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
        """An arm that still hears is sent to where it stands, so as not to push on. Then nothing is."""
        if self._status.fault is not None:
            return
        self._status = self._status._replace(fault=fault)
        if self._reference is None:
            return
        self._reference = None
        try:
            if measured is not None and self._smoother is not None:
                for _ in range(_LAST_COMMANDS):
                    self._driver.send(np.where(self._settings.arm_mask, measured, self._setpoint), False)
                    time.sleep(1 / self._settings.rate_hz)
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
