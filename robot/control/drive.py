"""The only path to the motors: every command goes through the safety stage here."""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping

from robot.backend import Backend, Observation
from robot.control.clocks import Clock, Meanwhile
from robot.control.motion import MotionSettings, check_pose, find_lag
from robot.control.safety import Safety, require_limits
from robot.control.stop import StopInput
from robot.errors import BackendFault, ConfigError, Stopped
from robot.spec import ActionKind, Array, names

log = logging.getLogger(__name__)

_SETTLE_S = 0.3


class Drive:
    """Call `sense` and then `send`, once each a tick."""

    def __init__(
        self, backend: Backend, safety: Safety, clock: Clock, motion: MotionSettings, stop: StopInput | None
    ) -> None:
        _check(backend, clock, motion)
        self.stale = False
        """Whether the last observation was too old to act on."""
        self.sensed_ns = 0
        self.seen: Observation | None = None
        """The last observation, for whoever watches."""
        self.engaged = False
        self.may_park = True
        self.stop = stop
        self._backend = backend
        self._safety = safety
        self._clock = clock
        self._motion = motion
        self._commands_per_tick = 1 if backend.simulated else motion.commands_per_tick(backend.spec)
        self._unsent: deque[Array] = deque()
        self._check_stop()

    @property
    def holding(self) -> Array:
        """The command that keeps the arm where it was last sent."""
        return self._safety.hold()

    def engage(self) -> None:
        """Take hold of the arm where it is."""
        self._check_stop()
        self._backend.engage()
        if not self._backend.simulated and not self.engaged:
            self._safety.start(self._backend.observe())
            self.engaged = True
        self._clock.restart()

    def prepare(self, seed: int, go_to_start: bool, should_stop: Callable[[], bool]) -> None:
        """Bring the arm to the start of an episode."""
        backend = self._backend
        self.engage()
        if go_to_start and not backend.simulated:
            self.move_to(backend.start_pose, should_stop)
            if not should_stop() and not self._is_at(backend.start_pose):
                log.warning("The workspace keeps the arm from its start pose, so it starts short of it.")
        backend.reset(seed)
        if backend.simulated:
            self.seen = backend.observe()
            self._safety.start(self.seen)
            self.engaged = True
        self._clock.restart()

    def sense(self, meanwhile: Meanwhile | None = None) -> Observation:
        """Wait for the next tick, and observe."""
        self._finish_tick(meanwhile)
        self._clock.await_tick(meanwhile)
        self.sensed_ns = time.monotonic_ns()
        observation = self.seen = self._backend.observe()
        self.stale = self._safety.is_stale(observation, self.sensed_ns)
        self._check_stop()  # After the reading, so that the pose to latch is fresh.
        return observation

    def send(self, command: Array) -> Array:
        """Send as much of `command` as is safe, and return that."""
        self._finish_tick()
        previous, sent = self.holding, self._safety.limit(command)
        if self._backend.simulated:
            self._backend.act(sent)
        else:
            self._unsent.extend(self._motion.divide(self._backend.spec, previous, sent))
            self._backend.act(self._unsent.popleft())
        return sent

    def idle(self) -> None:
        """Let a tick pass with the arm held and watched. A simulator's time stands still."""
        if self._backend.simulated:
            time.sleep(self._backend.spec.period_s)
            self._clock.restart()
            self._check_stop()
        else:
            self.send(self.holding)
            self.sense()

    def latch(self) -> Array:
        """Stop at once, at the measured pose."""
        self._unsent.clear()
        sent = self._safety.latch()
        self._backend.act(sent)
        return sent

    def halt(self, error: BaseException) -> None:
        """Hold the arm after `error`, and add to it if that fails too."""
        try:
            if self.engaged:
                self.latch()
        except BackendFault as failure:
            if str(failure) != str(error):
                error.add_note(f"The arm could not be held: {failure}")

    def brake(self) -> None:
        """A position target holds by itself. A velocity would carry the arm on."""
        while self._safety.is_drifting:
            self.send(self.holding)
            self.sense()
        self._finish_tick()

    def give_way(self) -> None:
        """Let a lagging arm catch up. If it cannot, stop pushing it against whatever is in its way."""
        robot = self._backend.spec
        if self._backend.simulated or robot.action_kind is not ActionKind.JOINT_POSITION:
            return
        for _ in range(round(_SETTLE_S * robot.rate_hz)):
            if not find_lag(robot, self.holding, self.sense().state):
                return
            self.send(self.holding)
        self.latch()

    def move_to(self, pose: Mapping[str, float], should_stop: Callable[[], bool] = lambda: False) -> None:
        """Go slowly to `pose`, in a straight line in joint space. Raises `BackendFault` if blocked."""
        if not pose:
            return
        self.give_way()
        robot = self._backend.spec
        path = deque(self._motion.approach(robot, self.holding, pose))
        path.extend([path[-1] if path else self.holding] * round(_SETTLE_S * robot.rate_hz))
        self._clock.restart()
        while path and not should_stop():
            observation = self.sense()
            if not self.stale and (lag := find_lag(robot, self.holding, observation.state)):
                raise BackendFault(
                    f"{lag} in a slow move. Something may be blocking it, or its power may be off."
                )
            self.send(self.holding if self.stale else path.popleft())
        self._finish_tick()

    def finish(self, error: BaseException | None) -> None:
        """Park if so configured, and if `error` allows any more motion. Otherwise the arm holds."""
        if not self.engaged or self._backend.simulated:
            return
        if self._motion.on_exit == "park" and self.may_park and not isinstance(error, BackendFault | Stopped):
            self._park()
        elif not isinstance(error, BackendFault):
            log.info("The arm is holding its pose, with torque on.")

    def _park(self) -> None:
        backend = self._backend
        log.info("Parking. Ctrl-C stops that, and leaves the arm holding.")
        try:
            backend.engage()
            # The start pose is raised, so the tool is not dragged over the table. A load is not dropped.
            grippers = {channel.name for channel in backend.spec.action if channel.is_gripper}
            self.move_to({name: at for name, at in backend.start_pose.items() if name not in grippers})
            self.move_to(backend.park_pose)
            if not self._is_at(backend.park_pose):
                raise BackendFault(
                    "The workspace keeps the arm from its park pose. It holds, with torque on."
                )
        except BaseException as error:
            self.halt(error)
            raise
        backend.release()
        self.engaged = False

    def _is_at(self, pose: Mapping[str, float]) -> bool:
        sent = dict(zip(names(self._backend.spec.action), self.holding, strict=True))
        return all(abs(sent[name] - position) < 0.02 for name, position in pose.items())

    def _finish_tick(self, meanwhile: Meanwhile | None = None) -> None:
        while self._unsent:
            self._clock.await_share(1 - len(self._unsent) / self._commands_per_tick, meanwhile)
            self._check_stop()
            self._backend.act(self._unsent.popleft())

    def _check_stop(self) -> None:
        if self.stop is not None:
            self.stop.check()


def _check(backend: Backend, clock: Clock, motion: MotionSettings) -> None:
    if backend.simulated:
        if motion.servo_rate_hz is not None:
            raise ConfigError("motion.servo_rate_hz needs a physical arm: a simulator steps once a tick.")
        if motion.speed_scale < 1 and clock.waits_for_replies:
            raise ConfigError("motion.speed_scale stretches the wall clock. Add clock=wall.")
        return
    require_limits(backend.spec)
    check_pose("backend.start_pose", backend.start_pose, backend.spec)
    check_pose("backend.park_pose", backend.park_pose, backend.spec)
    if motion.on_exit == "park" and not backend.park_pose:
        raise ConfigError("motion.on_exit=park needs backend.park_pose, where the arm can rest unpowered.")
