"""What the safety stage needs when the loop, its pace and the robot belong to a `Controller`'s caller.

Such a loop may run too fast, may move the robot by other means, and ends at the first exception.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.safety import EXIT_TOLERANCE, PAUSE_TOLERANCE, Safety
from policyloop.robot.errors import BackendFault, ConfigError, require_type
from policyloop.robot.spec import ActionKind, Array
from policyloop.robot.step import Step

log = logging.getLogger(__name__)

HoldingStep = Callable[[Observation, Array, Array], Step]
"""From an observation, a command and the command before it, to the record of a tick without an action."""


class LoopGuard:
    def __init__(self, safety: Safety, motion: MotionSettings, holding_step: HoldingStep) -> None:
        is_velocity = ActionKind.JOINT_VELOCITY in safety.spec.action_kinds
        if motion.servo_rate_hz or motion.on_exit == "park" or (motion.speed_scale < 1 and is_velocity):
            raise ConfigError(
                "A Controller gives one command a tick and moves nothing itself, so it cannot interpolate "
                "(servo_rate_hz), park (on_exit) or slow velocities down (speed_scale). Use run_episode."
            )
        self._safety, self._holding_step = safety, holding_step
        self._is_new_episode, self._has_warned_of_pace = True, False
        self._stopping: Iterator[Array] | None = None
        self._tolerance: float | None = None
        self._error: Exception | None = None
        self._is_error_raised = False
        self._next_tick_s = -math.inf
        self._freezes = self._outages = 0
        self._stepped_ns = safety.clock.source.monotonic_ns()
        self._observation: Observation | None = None

    def reset(self) -> None:
        self.resume()
        self._safety.go_ahead()
        self._is_new_episode = True

    def resume(self) -> None:
        self.raise_fault()
        self._stopping = self._tolerance = self._error = None

    def step(self, observation: Observation, tick: Callable[[Observation], Step]) -> Step:
        """`tick`, unless the call comes too early, or the arm is being stopped."""
        safety, previous = self._safety, self._safety.held
        if self._is_early() and self._observation is not None:
            return self._holding_step(self._observation, self._repeated(), previous)
        observation = self._own_copy(observation)
        if self._tolerance is None or self._observation is None:
            try:
                self._take_in(observation)
                safety.observe(observation)
                return self._delivered(tick(observation))
            except Exception as error:
                if safety.simulated or self._observation is None:
                    raise
                self._error, self._is_error_raised = error, False
                self.begin_stop(EXIT_TOLERANCE)
        if (command := self._next_stopping_command(observation)) is None:
            if self._error is not None:
                self._is_error_raised = True
                raise self._error
            safety.check_stop()
            command = safety.stall()
        return self._delivered(self._holding_step(self._observation, command, previous))

    def begin_stop(self, tolerance: float) -> None:
        """Have the next commands bring the arm to rest. `Safety.stopping` explains `tolerance`."""
        if self._tolerance is None or tolerance < self._tolerance:
            self._tolerance, self._stopping = tolerance, None

    def stop(self, observation: Observation) -> Array | None:
        if self._observation is None:
            return None
        if self._is_early():
            return self._repeated()
        self.begin_stop(EXIT_TOLERANCE)
        if (command := self._next_stopping_command(observation)) is not None:
            self._safety.note_delivered(command.copy(), 1 / self._safety.clock.rate_hz)
        return command

    def raise_fault(self) -> None:
        """Raise the error that the arm was being stopped for, unless `step` has."""
        if self._error is not None and not self._is_error_raised:
            self._is_error_raised = True
            raise self._error

    def _own_copy(self, observation: Observation) -> Observation:
        """History must not change when the caller reuses its buffers. Other mappings may render lazily."""
        require_type("observation", observation, Observation)
        copies: dict[str, Any] = {"state": np.array(observation.state)}
        for key in ("images", "sensors"):
            if isinstance(arrays := getattr(observation, key), dict):
                copies[key] = {name: np.array(array) for name, array in arrays.items()}
        # A simulator stands still between steps, however long the caller takes over one.
        if self._safety.clock.is_virtual and observation.capture_ns >= self._stepped_ns:
            copies["capture_ns"] = max(observation.capture_ns, self._safety.clock.source.monotonic_ns())
        return replace(observation, **copies)

    def _take_in(self, observation: Observation) -> None:
        """Start from the measured pose whenever something else has had time to move the robot."""
        safety = self._safety
        safety.note_time()
        if self._observation is None or (safety.simulated and self._is_new_episode):
            safety.start(observation)
        elif safety.freezes != self._freezes and not safety.is_moving:
            safety.start(observation, keep_grip=True)
            self._stopping = None
        else:
            safety.read(observation)
        if self._is_new_episode:
            safety.go_ahead()
        self._is_new_episode, self._freezes, self._observation = False, safety.freezes, observation

    def _next_stopping_command(self, observation: Observation) -> Array | None:
        try:
            self._take_in(observation)
        except BackendFault as fault:
            if self._error is None:
                self._error, self._is_error_raised = fault, False
        assert self._tolerance is not None
        self._stopping = self._stopping or self._safety.stopping(self._tolerance)
        return next(self._stopping, None)

    def _repeated(self) -> Array:
        spec = self._safety.spec
        is_delta = spec.increment_mask & [kind is not ActionKind.JOINT_VELOCITY for kind in spec.action_kinds]
        return np.where(is_delta, 0.0, self._safety.command)

    def _delivered(self, step: Step) -> Step:
        safety = self._safety
        self._stepped_ns = safety.clock.source.monotonic_ns()
        safety.note_delivered(safety.command, 1 / safety.clock.rate_hz)
        if safety.outage is not None and safety.outages != self._outages:
            log.warning(f"{safety.outage} The arm holds until resume() or reset() is called.")
            self.begin_stop(PAUSE_TOLERANCE)
        self._outages = safety.outages
        return step

    def _is_early(self) -> bool:
        """The limits are per tick, so they hold in real time only if ticks come no faster than the rate."""
        if self._safety.simulated:
            return False
        clock = self._safety.clock
        now_s, tick_s = clock.now_s(), 1 / clock.rate_hz
        if now_s >= self._next_tick_s - tick_s / 2:
            self._next_tick_s = max(self._next_tick_s, now_s) + tick_s
            return False
        if not self._has_warned_of_pace:
            self._has_warned_of_pace = True
            log.warning(f"Calls come faster than {clock.rate_hz:g} Hz. Early ones repeat the last command.")
        return True
