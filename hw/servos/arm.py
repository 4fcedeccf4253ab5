"""The backend for an arm of Feetech or Dynamixel servos."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from policyloop.hw.arm import NOT_GIVEN, Arm, before_any_motion
from policyloop.hw.sensors import Sensors
from policyloop.hw.servos import torque
from policyloop.hw.servos.bus import Unplugged
from policyloop.hw.servos.description import End, describe
from policyloop.hw.servos.servos import Servos
from policyloop.robot.backend import Observation
from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array, RobotSpec

log = logging.getLogger(__name__)


class ServoArm(Arm):
    """`arm` is a shipped arm's name or a YAML file. configs/backend/_servos.yaml explains the keys."""

    def __init__(
        self,
        arm: str,
        port: str,
        calibration: str | None = None,
        id: str | None = None,
        *,
        joints: Mapping[str, Any] | None = None,
        start_pose: Mapping[str, float] | None = NOT_GIVEN,
        raised_pose: Mapping[str, float] | None = NOT_GIVEN,
        park_pose: Mapping[str, float | End] | None = NOT_GIVEN,
        rate_hz: float = 30.0,
        cameras: Mapping[str, Any] | None = None,
        feed: str | None = None,
        latency_ms: float = 0.0,
        reply_timeout_ms: float = 8.0,
        fault_after_ticks: int = 15,
        max_temperature_c: float = 65.0,
    ) -> None:
        description = describe(
            arm, joints=joints, start_pose=start_pose, raised_pose=raised_pose, park_pose=park_pose
        )
        self._engaged = False
        self._watchdog_trips = 0
        self._heard_at = time.monotonic()
        self._longest_silence_s = 0.0
        with ExitStack() as opened:
            self._servos = servos = Servos(
                description,
                port,
                calibration,
                id,
                reply_timeout_ms=reply_timeout_ms,
                fault_after_ticks=fault_after_ticks,
                max_temperature_c=max_temperature_c,
            )
            opened.callback(servos.bus.port.close)
            self.start_pose = servos.scale.start_pose(description.start_pose)
            self.starts_as_trained = description.start_pose is not None
            self.raised_pose = servos.scale.raised_pose(description.raised_pose)
            self.park_pose = servos.scale.park_pose(description.park_pose)
            super().__init__(Sensors(cameras, feed, rate_hz, port, latency_ms), servos.details)
            opened.callback(self.sensors.close)
            channels, seen = servos.scale.channels, self.sensors.cameras
            self.spec = RobotSpec(
                name=description.name,
                rate_hz=rate_hz,
                state=channels,
                action=channels,
                cameras=seen,
                sensors=self.sensors.depths,
            )
            servos.find_pose()  # Cameras are slow to start, and the first reading may have to stand in.
            self._opened = opened.pop_all()

    def require_ready(self) -> None:
        with before_any_motion():
            torque.require_ready(self._servos)

    def engage(self) -> None:
        """A later call changes only servos that have since tripped their watchdog, or lost a setting."""
        self._watchdog_trips += bool(torque.clear_watchdogs(self._servos))
        torque.configure(self._servos)
        torque.power(self._servos)
        self._engaged = True
        self._goals = GoalSender(self._servos, self.spec.period_s)
        torque.arm_watchdogs(self._servos.bus)
        self._servos.reader.expect_torque(True)
        self._heard_at, self._longest_silence_s = time.monotonic(), 0.0

    def observe(self) -> Observation:
        self._note_silence()
        self._servos.reader.poll()
        return self.sensors.observe(self._servos.pose, self._servos.reader.capture_ns)

    def act(self, action: Array) -> None:
        if not self._engaged:  # A goal may turn a Feetech servo's torque on.
            raise BackendFault(f"'{self.spec.name}' takes no goals while it is not engaged.")
        if np.shape(action) != (len(self.spec.action),) or not np.isfinite(action).all():
            raise BackendFault(
                f"'{self.spec.name}' takes {len(self.spec.action)} finite goals, not {action}."
            )
        self._note_silence()
        try:
            if self._longest_silence_s > 0.8 * torque.WATCHDOG_S:
                # Tripped servos would ignore every goal, such as those of a move to the park pose.
                self._longest_silence_s = 0.0
                self._watchdog_trips += bool(torque.clear_watchdogs(self._servos))
        finally:
            self._goals.send(action)

    def counts(self) -> Mapping[str, int]:
        own = {"retried_reads": self._servos.bus.retries, "watchdog_trips": self._watchdog_trips}
        return {**own, **self._servos.reader.counts, **super().counts()}

    def release(self) -> None:
        self._engaged = False
        self._servos.reader.expect_torque(False)
        try:
            torque.release(self._servos.bus)
        finally:
            self._disarm()

    def close(self) -> None:
        with self._opened:
            if self._engaged:
                self._engaged = False
                self._disarm()

    def _disarm(self) -> None:
        try:
            torque.disarm_watchdogs(self._servos.bus)
        except Unplugged:  # Raising would hide the fault that ended the run.
            log.warning("The arm is unplugged, so its bus watchdog stays armed.")

    def _note_silence(self) -> None:
        now = time.monotonic()
        self._longest_silence_s = max(self._longest_silence_s, now - self._heard_at)
        self._heard_at = now


class GoalSender:
    """Sends goals so that a servo that was absent does not jump when it is back.

    An absent servo gets none: it may be restarting, and a goal would power it wherever it has fallen to.
    One that comes back with its torque still on catches up at its speed limit.
    """

    def __init__(self, servos: Servos, period_s: float) -> None:
        self._servos = servos
        self._period_s = period_s
        self._speeds = np.array([joint.max_speed for joint in servos.arm.joints.values()])
        self._held = servos.pose
        self._behind = np.zeros(len(self._held), bool)
        self._sent_s = time.monotonic()

    def send(self, pose: Array) -> None:
        servos, now_s = self._servos, time.monotonic()
        reach, self._sent_s = self._speeds * min(now_s - self._sent_s, self._period_s), now_s
        nearest = np.where(self._behind, np.clip(pose, self._held - reach, self._held + reach), pose)
        absent = np.array([id in servos.reader.absent for id in servos.bus.ids])
        self._held = np.where(absent, self._held, nearest)
        self._behind = self._held != pose
        if goals := {
            id: goal for id, goal in servos.goals(nearest).items() if id not in servos.reader.absent
        }:
            servos.bus.broadcast("goal", goals)
