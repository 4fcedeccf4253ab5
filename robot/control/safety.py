"""The last stage before the backend. It is always on, and lasts from power-on to exit.

`Limiter` bounds each tick's step. This stage adds real time: how old a reading is, whether the arm has
stood still meanwhile, and how it comes to rest without pushing on.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.clocks import Clock, TimeSource, make_clock
from policyloop.robot.control.limits import Limiter, require_limits
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.self_collision import CLEARANCE_M
from policyloop.robot.control.stop import DEFAULT_FILE, StopInput
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.errors import BackendFault, Fault, require_type
from policyloop.robot.spec import Array, RobotSpec, require_positive

log = logging.getLogger(__name__)

SETTLE_S = 0.3
"""How long an arm may take to catch up with its last command."""
EXIT_TOLERANCE = 0.005
"""How far a joint may be left from its command, as a share of its range."""
PAUSE_TOLERANCE = 0.03
"""Likewise in a pause. It is above the sag of a small servo, which would add up over pauses."""
_SPARE_RELIEF_S = 5.0
_OFTEN_LATE = 5
_GRIP_PLAY = 0.05
_STILL = 0.02
"""A joint that is slower than this share of its speed limit is taken to stand still."""


@dataclass(frozen=True)
class SafetySettings:
    stale_after_ms: float = 250.0
    """An observation older than this holds the arm."""
    stale_limit_s: float = 2.0
    """Holding for stale observations this long stops the run."""
    max_first_step: float = 1.0
    """In radians. A policy whose first action is further from the pose is taken to mean other units."""
    outage_after_s: float = 1.0
    """A physical arm that was kept waiting this much longer than expected needs a go-ahead to move again."""
    self_clearance_m: float = CLEARANCE_M
    """A physical Franka FR3 is braked before its links come closer to each other than this."""

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            require_positive(f"safety.{key}", value)


class Safety:
    """Call `observe`, and then `limit` or `stall`, once each a tick.

    A `simulated` robot's time passes only with its commands, so it cannot have stood still between two.
    """

    def __init__(
        self,
        spec: RobotSpec,
        clock: Clock,
        simulated: bool,
        settings: SafetySettings | None = None,
        workspace: Workspace | None = None,
        stop: StopInput | None = None,
        approach_speed: float = 1.0,
    ) -> None:
        if not simulated:
            require_limits(spec)
        self.spec, self.clock, self.simulated, self.stop = spec, clock, simulated, stop
        self.settings = settings or SafetySettings()
        self.is_stale = False
        """Whether this tick's observation, or the chunk from before a freeze, is too old to act on."""
        self.outage: Fault | None = None
        """Why the arm may not move before `go_ahead`. Someone may have reached for it as it stood still."""
        self.outages = 0
        self.freezes = 0
        """How often the program has been away for longer than an observation may be old."""
        self.command: Array = np.zeros(len(spec.action))
        """The last one that left this stage."""
        physical = () if simulated else (approach_speed, self.settings.self_clearance_m)
        self._limiter = Limiter(spec, workspace, *physical)
        self.inject_error: Callable[[Array], Array] = lambda command: command
        """For studies: it changes each command before the limits see it."""
        self._commands = 0
        self.delivered = self.command
        """The last one that reached the arm, which may be a part of `command`."""
        self._due_s = math.inf
        self._noted_s = 0.0
        """When time was last accounted for. Deadlines count from it, or a freeze since would be lost."""
        self._stale_since_s: float | None = None
        self._joints_s = -math.inf
        self._earlier_joints = -math.inf, self._limiter.state
        self._observation: Observation | None = None
        self._delivered_at_reading, self._relieved_to = self.command, np.full(len(spec.action), np.nan)
        self._frozen_s, self._late_ticks = 0.0, 0

    @property
    def held(self) -> Array:
        """The command that keeps the arm where it was last sent."""
        return self._limiter.held

    @property
    def is_moving(self) -> bool:
        return self._limiter.is_moving

    @property
    def self_collision_stops(self) -> int:
        """The ticks at which an arm was braked so as not to fold into itself."""
        return sum(fence.stops for fence in self._limiter.self_fences)

    @property
    def is_late(self) -> bool:
        """Whether the next command is a whole period overdue, so that the arm has come to rest."""
        return self.clock.now_s() - self._due_s >= self.spec.period_s

    def resting_at(self, observation: Observation) -> Array:
        """The command that would hold the arm where `observation` shows it."""
        return self._limiter.resting_at(np.asarray(observation.state).tolist())

    def start(self, observation: Observation, keep_grip: bool = False) -> None:
        """Take the arm to be at rest, at the measured pose.

        With `keep_grip`, a gripper keeps its target unless something else has since moved it away from that.
        """
        target, before = self.held, self._limiter.pose
        self.read(observation)
        self._limiter.start(self._limiter.state)
        if keep_grip:
            is_moved = np.abs(self.held - target) > np.abs(before - target) + _GRIP_PLAY
            self._limiter.jump(np.where(self.spec.arm_mask | is_moved, self.held, target))
        self.command = self.delivered = self.held
        self.is_stale, self._stale_since_s, self._due_s = False, None, math.inf
        self.note_delivered(self.command, 1 / self.clock.rate_hz)

    def read(self, observation: Observation) -> None:
        """Take in the newest joints. A malformed observation is a fault."""
        state, name = self._checked(observation.state), self.spec.name
        if observation.capture_ns > self.clock.source.monotonic_ns():
            raise BackendFault(f"'{name}' stamped an observation in the future. Use time.monotonic_ns().")
        if observation.newest_state is not None:
            state = self._checked(observation.newest_state)
        if (joints_ns := observation.state_ns) is None:
            is_held_back = observation.newest_state is not None
            joints_ns = self.clock.source.monotonic_ns() if is_held_back else observation.capture_ns
        # One observation may be read twice in a tick, which says nothing of motion.
        if (joints_s := joints_ns / 1e9) > self._joints_s and observation is not self._observation:
            self._earlier_joints = self._joints_s, self._limiter.state
            self._delivered_at_reading = self.delivered
        self._observation = observation
        self._limiter.state, self._joints_s = state, joints_s

    def observe(self, observation: Observation) -> None:
        """Take this tick's observation. One that stays stale is a fault, and so is the stop input."""
        self.read(observation)
        age_ms = 1000 * self.clock.now_s() - observation.capture_ns / 1e6
        self.is_stale = age_ms > self.settings.stale_after_ms
        now_s = self._commands * self.spec.period_s if self.simulated else self.clock.now_s()
        since_s = self._stale_since_s
        if not self.is_stale:
            self._stale_since_s = None
            if since_s is not None and (stale_s := now_s - since_s) > self.settings.outage_after_s:
                self.report_outage(BackendFault(f"Observations are fresh again after {stale_s:.1f} s."))
        elif since_s is None:
            self._stale_since_s = now_s
        elif now_s - since_s + self.spec.period_s > self.settings.stale_limit_s:
            raise BackendFault(
                f"The newest observation of '{self.spec.name}' is {age_ms:.0f} ms old and none has "
                "followed. Check the cameras and their cables."
            )
        self.note_time()
        self.check_stop()

    def limit(self, requested: Array) -> Array:
        """As much of `requested` as is safe. It counts as sent."""
        self.note_time()
        if self.is_stale or self.outage is not None:
            return self.stall()
        return self._count(self._limiter.limit(self.inject_error(requested)))

    def stall(self) -> Array:
        """The command for a tick without an action. An arm at speed brakes within its limits."""
        self.note_time()
        if self.simulated:
            return self._count(self._limiter.limit(self.inject_error(self.held)))
        return self._count(self._limiter.brake())

    def stopping(self, tolerance: float) -> Iterator[Array]:
        """The commands that bring the arm to rest without pushing. `read` the joints before each next one.

        After braking, a joint that stays further from its command than `tolerance`, as a share of its
        range, is taken to be blocked, and its command goes back to where it is. Grippers keep their target,
        so that the load is not dropped.
        """
        limiter, rate_hz = self._limiter, self.spec.rate_hz
        if self.simulated:
            while limiter.is_drifting:
                yield self.stall()
            limiter.jump(self.held)
            return
        self.note_time()
        was_fresh = self.clock.now_s() - self._joints_s <= self.settings.stale_after_ms / 1000
        braked_s = -math.inf
        while limiter.is_moving:
            braked_s = self.clock.now_s()
            yield self.stall()
        for _ in range(round(SETTLE_S * rate_hz)):
            if not (self._lagging(tolerance) & self._moving()).any():
                break
            yield self.stall()
        blocked = self._lagging(tolerance)
        was_sent_on = (limiter.positioned & ~np.isclose(self._delivered_at_reading, self.held)).any()
        if was_sent_on or self._joints_s < max(braked_s, self.clock.now_s() - SETTLE_S):
            blocked &= ~self._moving() & self._was_pushing(tolerance if was_fresh else PAUSE_TOLERANCE)
            log.warning("The joints cannot be read, so a joint that met an obstacle may still be pushing.")
        yield from self._relieve(blocked)

    def freeze_simulation(self) -> Array:
        """A simulator's time stops with its episode, so it is sent the measured pose in one command."""
        assert self.simulated
        self._limiter.jump(self._limiter.measured_target(self._limiter.positioned & (not self.is_stale)))
        return self._count(self.held)

    def note_delivered(self, command: Array, duration_s: float) -> None:
        """`command`, which is all or part of this tick's, has reached the arm. The next is due after that."""
        if not self.simulated:
            self.note_time()
            self.delivered, self._due_s = command, self._noted_s + duration_s

    def cut_tick_short(self, speed_scale: float) -> None:
        """The rest of this tick's command is not sent, and the ticks that follow are not stretched."""
        self._limiter.rewind(self.delivered, speed_scale)

    def note_time(self) -> None:
        """Account for any time by which the next command is overdue."""
        self._noted_s = now_s = self.clock.now_s()
        if (away_s := now_s - self._due_s) < self.spec.period_s:
            return
        self._due_s = now_s
        self._note_late_tick()
        self._limiter.coast(self.delivered)
        if away_s > self.settings.stale_after_ms / 1000:
            self.is_stale = True
            self.freezes += 1
        self._frozen_s += away_s  # Under swap, short freezes follow one another without a tick between them.
        if self._frozen_s > self.settings.outage_after_s:
            self.report_outage(BackendFault(f"The control loop was frozen for {self._frozen_s:.1f} s."))
            self._frozen_s = 0.0

    def expect_wait(self, duration_s: float) -> None:
        """The arm is at rest, and its next command is due this much later."""
        self._due_s += duration_s

    def report_outage(self, cause: Fault) -> None:
        if not self.simulated:
            self.outage, self.outages = self.outage or cause, self.outages + 1

    def go_ahead(self) -> None:
        """Someone who can see the arm has just asked for motion."""
        self.note_time()
        self.outage, self._frozen_s = None, 0.0

    def check_stop(self) -> None:
        if self.stop is not None:
            self.stop.check()

    def _count(self, command: Array) -> Array:
        self.command = command
        self._commands += 1
        self._frozen_s *= self.is_stale
        if not self.simulated:
            self._due_s = self._noted_s + 1 / self.clock.rate_hz
        return command.copy()

    def _note_late_tick(self) -> None:
        if self.is_moving:
            self._late_ticks += 1
            if self._late_ticks == _OFTEN_LATE:
                log.warning(
                    "Commands keep coming a whole period late. After each, the arm starts from rest, so it "
                    "falls behind the policy. Make subscribers and monitors quicker, or lower the rate."
                )

    def _relieve(self, blocked: Array) -> Iterator[Array]:
        limiter = self._limiter
        target = limiter.measured_target(blocked)
        longest_s = _SPARE_RELIEF_S + 2 * (np.abs(target - self.held) / limiter.max_speeds).max()
        for _ in range(round(longest_s * self.spec.rate_hz)):
            if np.array_equal(target, self.held):
                break
            self.note_time()
            yield self._count(limiter.relieve(target))
        else:
            log.warning("A blocked joint could not be relieved, and may still be pushing.")
        while limiter.is_moving:
            yield self.stall()
        self._relieved_to = np.where(blocked, self.held, self._relieved_to)

    def _lagging(self, tolerance: float) -> Array:
        limiter = self._limiter
        # A joint that sags under its load is behind again after each relief, and must not sink by steps.
        allowed = np.where(self.held == self._relieved_to, max(tolerance, PAUSE_TOLERANCE), tolerance)
        return np.asarray(limiter.positioned & (np.abs(limiter.pose - self.held) > allowed * limiter.spans))

    def _was_pushing(self, tolerance: float) -> Array:
        """Which joints were already behind at the last reading, on the side they are still sent to.

        A joint that has only begun to push is hardly behind, and neither is a free one that is slow to start.
        So a lag within `tolerance` counts only if the joint has since been sent no more than a short way,
        which is all that a free one would then go back.
        """
        limiter, pose = self._limiter, self._limiter.pose
        lag = (self._delivered_at_reading - pose) * np.sign(self.held - pose)
        is_near = np.abs(self.held - self._delivered_at_reading) <= PAUSE_TOLERANCE * limiter.spans
        is_behind = lag > _STILL * limiter.max_speeds * self.spec.period_s
        return np.asarray((lag > tolerance * limiter.spans) | (is_near & is_behind))

    def _moving(self) -> Array:
        """Which joints moved between the last two readings."""
        limiter = self._limiter
        then_s, state = self._earlier_joints
        reach = _STILL * limiter.max_speeds * min(self._joints_s - then_s, SETTLE_S)
        return np.asarray(np.abs(limiter.pose - limiter.positions(state)) > reach)

    def _checked(self, state: Array) -> list[float]:
        """A blocked arm is sent these as they are."""
        name, count = self.spec.name, len(self.spec.state)
        if np.shape(state) != (count,) or not all(map(math.isfinite, values := np.asarray(state).tolist())):
            raise BackendFault(f"'{name}' must measure {count} finite numbers, not {state}.")
        return list(values)


def make_safety(
    spec: RobotSpec,
    simulated: bool,
    clock: str | TimeSource | None,
    motion: MotionSettings,
    settings: SafetySettings | None,
    workspace: Workspace | None,
    stop: StopInput | Path | str | None,
) -> Safety:
    """A physical arm always has a stop input, by whatever route it is driven."""
    require_type("safety", settings, SafetySettings)
    require_type("motion", motion, MotionSettings)
    require_type("workspace", workspace, Workspace)
    if not isinstance(stop, StopInput) and not (simulated and stop is None):
        stop = StopInput(stop or DEFAULT_FILE)
    timer = make_clock(clock, spec.rate_hz, motion.speed_scale, simulated)
    safety = Safety(spec, timer, simulated, settings, workspace, stop, motion.approach_speed)
    safety.check_stop()
    return safety
