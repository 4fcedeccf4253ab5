"""From timed waypoints to a setpoint for each servo cycle. It does no I/O.

The reference runs in a straight line from waypoint to waypoint, and rests at the last. The setpoint chases
it with Ruckig (Berscheid and Kröger, RSS 2021), always such that it could stop there. So it trails the
reference by its braking distance, and never passes a position that the safety stage has not let through.
"""

from typing import NamedTuple

import numpy as np
from ruckig import InputParameter, OutputParameter, Ruckig, Synchronization

from policyloop.robot.spec import Array


class Reference:
    def __init__(self, pose: Array) -> None:
        self._start = self.goal = np.array(pose, float)
        self._start_ns = self._due_ns = 0

    def at(self, now_ns: int) -> Array:
        if now_ns >= self._due_ns:
            return self.goal
        share = (now_ns - self._start_ns) / (self._due_ns - self._start_ns)
        return np.asarray(self._start + share * (self.goal - self._start))

    def head_for(self, goal: Array, due_ns: int, now_ns: int) -> None:
        self._start, self.goal = self.at(now_ns), np.array(goal, float)
        self._start_ns, self._due_ns = now_ns, due_ns


class Limits(NamedTuple):
    """Of each joint, in its unit per second, per second squared and per second cubed."""

    speed: list[float]
    acceleration: list[float]
    jerk: list[float]


class Smoother:
    """Each `step` is one period, however late it is called, so a delay never makes the arm leap."""

    def __init__(self, limits: Limits, period_s: float, pose: Array) -> None:
        joints = len(pose)
        self._generator = Ruckig(joints, period_s)
        self._input, self._output = InputParameter(joints), OutputParameter(joints)
        self._input.max_velocity, self._input.max_acceleration, self._input.max_jerk = limits
        self._input.synchronization = Synchronization.No
        self._input.current_position = pose.tolist()

    def step(self, reference: Array) -> Array:
        self._input.target_position = reference.tolist()
        self._generator.update(self._input, self._output)
        self._output.pass_to_input(self._input)
        return np.array(self._output.new_position)
