"""Inverse kinematics: Levenberg-Marquardt steps, each one a bounded least-squares problem for mink."""

from collections.abc import Sequence

import mink
import mujoco
import numpy as np

from policyloop.robot.kinematics import ToolPose
from policyloop.robot.spec import Array

_MOST_STEPS = 30
_LONGEST_STEP = 0.4
"""Radians. Short steps keep the search on the seed's side of a singularity."""
_SETTLED = 1e-5
_COST_PER_METRE = 100.0  # The solver's tolerances are absolute, and suit centimetres.
_LEAST_DAMPING = 1e-3


class Solver:
    def __init__(self, model: mujoco.MjModel, site: str, joints: Sequence[str]) -> None:
        self._configuration = mink.Configuration(model)
        self._task = mink.FrameTask(site, "site", position_cost=_COST_PER_METRE, orientation_cost=0.0)
        self._addresses = [int(model.joint(name).qposadr[0]) for name in joints]
        self._dofs = [int(model.joint(name).dofadr[0]) for name in joints]
        self._bounds = _Bounds(np.eye(model.nv)[self._dofs])

    def solve(self, goal: ToolPose, seed: Array, low: Array, high: Array, weight: float) -> Array:
        rotation = mink.SO3.from_matrix(goal.orientation)
        self._task.set_target(mink.SE3.from_rotation_and_translation(rotation, goal.position))
        self._task.set_orientation_cost(weight * _COST_PER_METRE)
        best, damping = np.clip(seed, low, high), _LEAST_DAMPING
        least = self._move_to(best)
        for _ in range(_MOST_STEPS):
            self._bounds.room = np.minimum(np.append(high - best, best - low), _LONGEST_STEP)
            step = mink.solve_ik(
                self._configuration, [self._task], 1.0, "daqp", damping, limits=[self._bounds]
            )
            trial = np.clip(best + step[self._dofs], low, high)
            settled = np.abs(trial - best).max() < _SETTLED
            if (error := self._move_to(trial)) < least:
                best, least, damping = trial, error, max(damping / 5, _LEAST_DAMPING)
            else:
                damping *= 20
                self._move_to(best)
            if settled:
                break
        return np.asarray(best)

    def _move_to(self, positions: Array) -> float:
        """Returns the weighted error there."""
        self._configuration.data.qpos[self._addresses] = positions
        self._configuration.update()
        return float(np.linalg.norm(self._task.cost * self._task.compute_error(self._configuration)))


class _Bounds(mink.Limit):  # type: ignore[misc]
    """`room` is how far each joint may step up, and then down: by the robot's ranges, not the model's."""

    def __init__(self, selection: Array) -> None:
        self._directions = np.vstack([selection, -selection])
        self.room = np.zeros(len(self._directions))

    def compute_qp_inequalities(self, configuration: mink.Configuration, dt: float) -> mink.Constraint:
        return mink.Constraint(self._directions, self.room)
