"""The task's expert as an operator, who watches the policy and steps in."""

from collections import deque
from typing import Any

import numpy as np

from policyloop.robot.backend import Observation
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import BackendFault, ConfigError, for_caller, setting
from policyloop.robot.spec import Array, RobotSpec, names, require_positive
from policyloop.robot.step import Step
from policyloop.sim.tasks import Task
from policyloop.sim.world import World


class ExpertTakeover(Teleoperator):
    """The options are those of `configs/teleop/expert.yaml`."""

    def __init__(
        self,
        task: Task,
        on_alarm: bool = True,
        stall_s: float | None = 0.5,
        stall_motion: float = 0.1,
        after_ticks: int | None = None,
        keep_ticks: int | None = None,
        **physics: Any,
    ) -> None:
        options = {"stall_s": stall_s, "stall_motion": stall_motion}
        for key, value in (options | {"after_ticks": after_ticks, "keep_ticks": keep_ticks}).items():
            if value is not None:
                require_positive(setting(f"teleop.{key}"), value)
        self._task, self._world = task, World(task.scene, **physics)
        task.expert_action(self._world)  # A task without an expert is refused now, before any motion.
        self._on_alarm, self._stall_motion = on_alarm, stall_motion
        self._after_ticks, self._keep_ticks = after_ticks, keep_ticks
        stall_ticks = 0 if stall_s is None else max(1, round(stall_s * self._world.spec.rate_hz)) + 1
        self._states: deque[Array] = deque(maxlen=stall_ticks)
        self._ticks = 0
        """Since the arm last changed hands."""

    def attach(self, robot: RobotSpec) -> None:
        if (robot.name, names(robot.action)) != (self._world.spec.name, names(self._world.spec.action)):
            simulator = for_caller("a SimBackend", "backend=sim")
            raise ConfigError(f"The expert reads the simulator's true state, so it needs {simulator}.")

    def wants_arm(self, step: Step, has_arm: bool) -> bool:
        if step.tick == 0:
            self._start_over()
        self._ticks += 1
        self._states.append(step.observation.state)
        wanted = self._ticks != self._keep_ticks if has_arm else self._policy_needs_help(step)
        if wanted != has_arm:
            self._start_over()
        return wanted

    def steer(self, observation: Observation) -> Array:
        if "physics" not in observation.privileged:
            raise BackendFault("The expert got an observation without the simulator's state.")
        self._world.restore(observation.privileged["physics"])
        return self._task.expert_action(self._world)

    def _policy_needs_help(self, step: Step) -> bool:
        watched = 0 < len(self._states) == self._states.maxlen
        stalled = watched and np.ptp(self._states, axis=0).max() < self._stall_motion
        is_called = step.calls_operator or (self._on_alarm and step.alarm)
        return bool(stalled or is_called or self._ticks == self._after_ticks)

    def _start_over(self) -> None:
        self._states.clear()
        self._ticks = 0
