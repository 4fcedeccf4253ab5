"""The only path to the motors: it paces commands, makes the slow moves, and brings the arm to rest."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.control.clocks import Meanwhile
from policyloop.robot.control.motion import MotionSettings, approach_speeds, check_pose, find_lag, fit_start
from policyloop.robot.control.safety import EXIT_TOLERANCE, PAUSE_TOLERANCE, SETTLE_S, Safety
from policyloop.robot.errors import BackendFault, ConfigError, Stopped, setting
from policyloop.robot.spec import Array, names

log = logging.getLogger(__name__)
T = TypeVar("T")

_HEARTBEAT_S = 0.05


class RobotController:
    """Call `observe`, and then `act` with the command that left the safety stage, once each a tick."""

    def __init__(self, backend: Backend, safety: Safety, motion: MotionSettings) -> None:
        _check(backend, motion)
        backend.require_ready()
        self.backend, self.safety, self.clock, self.motion = backend, safety, safety.clock, motion
        self.start_pose = dict(backend.start_pose)
        self.observation: Observation | None = None
        """The last one, for whoever watches."""
        self.observed_ns, self._reading_s = 0, 0.0
        self.is_engaged = False
        self.may_park = True
        self._is_finished = self._has_failed = False
        self._unsent: deque[Array] = deque()
        self._unsent_in_period, self._speed_scale = 0, 1.0
        self._is_due, self._sent_s = False, math.inf
        self._command_s = 1 / self.clock.rate_hz

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.finish(error)

    def adopt_start(self, trained: Mapping[str, float]) -> None:
        """Start where a policy's training episodes did, in the joints that have no start yet."""
        if self.backend.starts_as_trained and not self.backend.simulated:
            unset = {name: position for name, position in trained.items() if name not in self.start_pose}
            self.start_pose |= fit_start(unset, self.backend.spec)

    def engage(self) -> None:
        """Power the motors so that they hold the arm where it is."""
        self.safety.check_stop()
        self.backend.engage()
        self._is_finished = self._has_failed = False
        if self.backend.simulated:
            self.clock.restart()
        elif not self.is_engaged:
            self._start()

    def prepare(self, seed: int, go_to_start: bool, should_stop: Callable[[], bool]) -> None:
        """Bring an engaged arm and its scene to an episode's start, unless stopped or in an outage."""
        backend, safety = self.backend, self.safety
        if go_to_start and not backend.simulated:
            self.move_to(self.start_pose, should_stop)
            if not should_stop() and safety.outage is None and not self._is_at(self.start_pose):
                log.warning("The workspace keeps the arm from its start pose, so it starts short of it.")
        if backend.simulated:
            backend.reset(seed)
            self._start()
        else:  # It may take its time, such as to reset its own scene. A freeze meanwhile still counts.
            began_s = self.clock.now_s()
            frozen_s = _longest_freeze_during(lambda: backend.reset(seed))
            safety.expect_wait(max(0.0, self.clock.now_s() - began_s - frozen_s))

    def observe(self, meanwhile: Meanwhile | None = None) -> Observation:
        """Wait for the next tick, and observe."""
        self._await_tick(meanwhile, self.safety.check_stop)
        self.observed_ns = self.clock.source.monotonic_ns()
        self.observation = self.backend.observe()
        self._reading_s = self.clock.now_s() - self.observed_ns / 1e9
        self.safety.observe(self.observation)
        return self.observation

    def glance(self, until_s: float) -> Observation | None:
        """A reading between ticks, if there is time for one. A simulator would show the next tick."""
        has_time = self.clock.now_s() + 2 * self._reading_s < until_s
        return self.backend.observe() if has_time and not self.backend.simulated else None

    def act(self, command: Array) -> None:
        self._deliver(command, self.motion)

    def idle(self) -> None:
        """Let a tick pass with the arm held and watched. A simulator's time stands still."""
        if self.backend.simulated:
            self.clock.source.sleep(self.backend.spec.period_s)
            self.clock.restart()
            self.safety.check_stop()
        else:
            self.observe()
            self.act(self.safety.stall())

    def hold_during(self, work: Callable[[], T]) -> T:
        """Do slow `work` on another thread, while this one keeps a physical arm held and watched."""
        if self.backend.simulated or not self.is_engaged or self._has_failed:
            return work()
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:  # noqa: BLE001 - `result` raises it on the caller's thread
                outcome.set_exception(error)

        thread = threading.Thread(target=run, name="policyloop-hold", daemon=True)
        thread.start()
        try:
            with self.halting_on_error():
                while not outcome.done():
                    self.idle()
        except KeyboardInterrupt:  # The work may be stuck, and must not keep the arm from parking.
            thread.join(_HEARTBEAT_S)
            raise
        except BaseException as error:
            if (failure := outcome.exception()) is not None:
                error.add_note(str(failure))
            raise
        return outcome.result()

    def hold_position(self, tolerance: float = PAUSE_TOLERANCE) -> None:
        """Brake, and stop pushing against whatever is in the way. Neither errors nor Ctrl-C cut it short."""
        if not self.is_engaged:
            return
        if self.backend.simulated:
            for command in self.safety.stopping(tolerance):
                self.act(command)
                self.observe()
            return
        errors: list[BaseException] = []
        while True:
            try:
                self._come_to_rest(tolerance, errors)
                break
            except KeyboardInterrupt as interrupt:
                errors.append(interrupt)
        if errors:
            raise next((error for error in errors if isinstance(error, _Undelivered)), errors[0])

    def halt(self, error: BaseException) -> None:
        """Hold the arm after `error`, and add to it if that fails too."""
        self._has_failed |= isinstance(error, BackendFault | Stopped)
        try:
            if self.is_engaged and self.backend.simulated:
                self.act(self.safety.freeze_simulation())
            else:
                self.hold_position(EXIT_TOLERANCE)
        except Exception as failure:  # noqa: BLE001 - it is added to the error that came first
            self.may_park, is_held = False, not isinstance(failure, _Undelivered)
            note = f"{'Then, as it stopped' if is_held else 'The arm could not be held'}: {failure}"
            is_news = str(failure) != str(error) and not (is_held and isinstance(error, BackendFault))
            if is_news and note not in getattr(error, "__notes__", ()):
                error.add_note(note)

    @contextmanager
    def halting_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.halt(error)
            raise

    def move_to(self, pose: Mapping[str, float], should_stop: Callable[[], bool] = lambda: False) -> None:
        """Go slowly to `pose`, in a straight line in joint space. Raises `BackendFault` if blocked.

        An outage ends the move, as `should_stop` does.
        """
        if not pose:
            return
        self.hold_position()
        robot, safety = self.backend.spec, self.safety
        path = deque(self.motion.approach(robot, safety.held, pose))
        goal, spare_ticks, stops = path[-1] if path else safety.held, len(path), safety.self_collision_stops
        path.extend([goal] * round(SETTLE_S * robot.rate_hz))
        reach = approach_speeds(self.motion, robot) * robot.period_s
        while (path or (safety.is_moving and spare_ticks)) and not should_stop() and safety.outage is None:
            state = self.observe().state
            if safety.is_stale:
                self.act(safety.stall())
                continue
            if lag := find_lag(robot, safety.held, state):
                raise BackendFault(
                    f"{lag} in a slow move. Something may be blocking it, or its power may be off."
                )
            spare_ticks -= not path
            # An arm that a fence has held back must not catch up at full speed.
            target = np.clip(path.popleft() if path else goal, safety.held - reach, safety.held + reach)
            self.act(safety.limit(target))
        is_folded = not path and safety.self_collision_stops > stops and not self._is_at(pose)
        self.hold_position()
        if is_folded:
            raise BackendFault(
                "The slow move to its start or park pose would fold the arm into itself. Guide it clear by "
                f"hand, or choose another pose. {setting('safety.self_clearance_m')} sets the gap."
            )

    def finish(self, error: BaseException | None) -> None:
        """Leave the arm at rest: parked if so configured and `error` allows more motion, or else holding."""
        if not self.is_engaged or self.backend.simulated or self._is_finished:
            return
        self._is_finished = True
        if error is None:
            self.hold_position(EXIT_TOLERANCE)
        else:
            self.halt(error)
        if self.motion.on_exit == "park" and self.may_park and not isinstance(error, BackendFault | Stopped):
            if self.safety.outage is None:
                with self.halting_on_error():
                    self._park()
                return
            log.warning(f"{self.safety.outage} Nobody has given a go-ahead since, so the arm is not parked.")
        if not isinstance(error, BackendFault):
            log.info("The arm is holding its pose, with torque on.")

    def _start(self) -> None:
        self.observation = self.backend.observe()
        self.safety.start(self.observation)
        self.is_engaged, self._is_due = True, True
        self.clock.restart()

    def _deliver(self, command: Array, motion: MotionSettings) -> None:
        assert np.array_equal(command, self.safety.command), "Only the safety stage's command may be sent."
        if self.backend.simulated:
            self.backend.act(command)
            return
        if self.safety.is_late:  # The program froze after this command was worked out.
            command = self.safety.stall()
        self._unsent = deque(motion.divide(self.backend.spec, self.safety.delivered, command))
        self._command_s = self.backend.spec.period_s / motion.speed_scale / len(self._unsent)
        self._speed_scale = motion.speed_scale
        self._unsent_in_period = math.ceil(motion.speed_scale * len(self._unsent))
        self._send_next()

    def _send_next(self) -> None:
        command, self._is_due = self._unsent.popleft(), False
        self._unsent_in_period -= 1
        before_s, self._sent_s = self._sent_s, self.clock.now_s()
        if self._sent_s - before_s >= self._command_s + self.backend.spec.period_s:
            self.clock.advance(0.0)  # Or the command after a late one would follow it at once.
        self.safety.note_delivered(command, self._command_s)
        self.backend.send_waypoint(command, round(1e9 * (self._sent_s + self._command_s)))

    def _await_tick(self, meanwhile: Meanwhile | None, check_stop: Callable[[], None]) -> None:
        """Send the rest of the last tick's commands, each at its time, unless the program froze."""
        while True:
            if not (self._is_due and self._unsent):
                self.clock.advance(self._command_s, meanwhile)
                self._is_due = True
            if self._unsent:
                check_stop()
            if not self._unsent or self.safety.is_late:
                self._unsent.clear()
                return
            self._send_next()

    def _come_to_rest(self, tolerance: float, errors: list[BaseException]) -> None:
        """Errors are only collected, since the other of two arms still needs its commands."""

        def await_tick() -> None:
            while not self._is_due or self._unsent:
                with _collecting(errors, is_command=True):
                    self._await_tick(None, lambda: None)

        # A slowed arm brakes in real time, and so sooner than it would along its stretched path.
        motion, can_read = replace(self.motion, speed_scale=1.0), True
        while len(self._unsent) > max(0, self._unsent_in_period):
            self._unsent.pop()
        await_tick()
        self.safety.cut_tick_short(self._speed_scale)
        self._speed_scale, commands = 1.0, self.safety.stopping(tolerance)
        while True:
            await_tick()
            if can_read:
                can_read = False  # A bus that has failed may take several ticks to fail again.
                with _collecting(errors, is_command=False):
                    self.observation = self.backend.observe()
                    self.safety.read(self.observation)
                    can_read = True
            if (command := next(commands, None)) is None:
                return
            with _collecting(errors, is_command=True):
                self._deliver(command, motion)

    def _park(self) -> None:
        backend, safety = self.backend, self.safety
        log.info("Parking. Ctrl-C stops that, and leaves the arm holding.")
        backend.engage()
        # The end effector is not dragged over the table, and a load is not dropped.
        grippers = {channel.name for channel in backend.spec.action if channel.is_gripper}
        raised = {**backend.raised_pose, **backend.start_pose}
        self.move_to({name: at for name, at in raised.items() if name not in grippers})
        self.move_to(backend.park_pose)
        if safety.outage is not None:
            raise BackendFault(f"{safety.outage} The arm is not parked, and holds with torque on.")
        if not self._is_at(backend.park_pose):
            raise BackendFault("The workspace keeps the arm from its park pose. It holds, with torque on.")
        backend.release()
        self.is_engaged = False

    def _is_at(self, pose: Mapping[str, float]) -> bool:
        sent = dict(zip(names(self.backend.spec.action), self.safety.held, strict=True))
        return all(math.isclose(sent[name], position, abs_tol=0.02) for name, position in pose.items())


class _Undelivered(BackendFault):
    """A command that was to stop the arm did not reach it."""


@contextmanager
def _collecting(errors: list[BaseException], is_command: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - raised once the arm is at rest
        errors.append(_Undelivered(str(error)) if is_command and isinstance(error, BackendFault) else error)


def _longest_freeze_during(work: Callable[[], None]) -> float:
    """In seconds. A second thread is held up only if the whole process is."""
    beats_s, is_done = [time.monotonic()], threading.Event()

    def beat() -> None:
        while not is_done.wait(_HEARTBEAT_S):
            beats_s.append(time.monotonic())

    threading.Thread(target=beat, daemon=True).start()
    try:
        work()
    finally:
        is_done.set()
    return max(0.0, float(np.diff([*beats_s, time.monotonic()]).max()) - _HEARTBEAT_S)


def _check(backend: Backend, motion: MotionSettings) -> None:
    if backend.simulated:
        if motion.servo_rate_hz is not None:
            raise ConfigError("motion.servo_rate_hz needs a physical arm: a simulator steps once a tick.")
        return
    motion.commands_per_tick(backend.spec)
    for key in ("start_pose", "raised_pose", "park_pose"):
        check_pose(f"backend.{key}", getattr(backend, key), backend.spec)
    if motion.on_exit == "park" and not backend.park_pose:
        parking = setting("motion.on_exit", "park")
        raise ConfigError(f"{parking} needs backend.park_pose, where the arm can rest unpowered.")
