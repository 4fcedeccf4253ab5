"""Sending goals so that a servo that was away does not jump when it is back."""

import time

import numpy as np

from policyloop.hw.servos.servos import Servos
from policyloop.robot.spec import Array


class Goals:
    """An absent servo gets none: it may be restarting, and a goal would power it wherever it has fallen to.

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
        absent = np.array([id in servos.watch.absent for id in servos.bus.ids])
        self._held = np.where(absent, self._held, nearest)
        self._behind = self._held != pose
        if goals := {id: goal for id, goal in servos.goals(nearest).items() if id not in servos.watch.absent}:
            servos.bus.broadcast("goal", goals)
