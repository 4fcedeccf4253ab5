"""A task's scripted controller, served as a policy."""

from typing import Any

import numpy as np

from policyloop.robot.errors import PolicyFault, for_caller
from policyloop.robot.policy import Policy, Request
from policyloop.robot.spec import Array, PolicySpec
from policyloop.robot.starts import typical_start
from policyloop.sim.tasks import Task
from policyloop.sim.world import World, bounds

_SAMPLED_STARTS = 100


class ExpertPolicy(Policy):
    """Predicts a chunk of `rows` actions by rolling out in its own copy of the physics, without OpenGL.

    `physics` is what the backend was given of `rate_hz`, `kp`, `kd` and `grippers`.
    """

    def __init__(self, task: Task, rows: int = 32, **physics: Any) -> None:
        self._task = task
        self._world = World(task.scene, **physics)
        task.expert_action(self._world)  # A task without an expert is refused now, before any motion.
        self._limits = bounds(self._world.spec.action)
        self.spec = PolicySpec.for_robot(
            self._world.spec,
            name="expert",
            chunk_rows=rows,
            methods=("prefix",),
            privileged=True,
            start_state=self._typical_start(),
        )

    def plan(self, request: Request) -> Array:
        self._restore(request)
        chunk = np.empty((self.spec.chunk_rows, len(self.spec.action)))
        committed = request.committed if request.method == "prefix" else None
        prefix = chunk[:0] if committed is None else committed[: request.delay]
        for index in range(len(chunk)):
            if index < len(prefix):
                chunk[index] = prefix[index]
            else:
                chunk[index] = self._task.expert_action(self._world).clip(*self._limits)
            self._world.step(chunk[index])
        return chunk

    def _typical_start(self) -> tuple[float, ...]:
        starts = []
        for seed in range(_SAMPLED_STARTS):
            self._world.clear()
            self._task.reset(self._world, np.random.default_rng(seed))
            starts.append(self._world.joints)
        spans = np.ptp(bounds(self._world.spec.state), axis=0)
        return typical_start(np.array(starts), np.where(np.isfinite(spans), spans, 2 * np.pi))

    def _restore(self, request: Request) -> None:
        state = request.privileged.get("physics")
        if state is None or state.shape != self._world.save().shape:
            raise PolicyFault(
                "The expert reads the simulator's state, so it needs "
                f"{for_caller('a SimBackend', 'backend=sim')} with the same task."
            )
        self._world.restore(state)
