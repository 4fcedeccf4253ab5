"""Forward and inverse kinematics of any arm that MuJoCo can load."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import mink
import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.kinematics import Arm, ToolPose, matching_arms
from policyloop.robot.spec import Array, RobotSpec

_MODELS = {name: Path(__file__).parent / "models" / f"{name}.xml" for name in ("so101", "koch")}

_MOST_STEPS = 30
_LONGEST_STEP = 0.4
"""Radians. Short steps keep the search on the seed's side of a singularity."""
_SETTLED = 1e-5
_COST_PER_METRE = 100.0  # The solver's tolerances are absolute, and suit centimetres.
_LEAST_DAMPING = 1e-3


class MujocoKinematics:
    """`model` is an MJCF file, by default the SO-101's, and `site` marks the end effector in it."""

    def __init__(self, model: Path = _MODELS["so101"], site: str = "gripperframe") -> None:
        try:
            self._model = mujoco.MjModel.from_xml_path(str(model))
        except ValueError as error:
            raise ConfigError(f"MuJoCo cannot load the model {model}: {error}") from error
        sites = [self._model.site(index).name for index in range(self._model.nsite)]
        if site not in sites:
            raise unknown_name("site", site, sites)
        self._data = mujoco.MjData(self._model)
        self._end_effector = self._data.site(site)
        self.joints = self._joints_up_to(int(self._model.site(site).bodyid[0]))
        if not self.joints or not all(self.joints):
            raise ConfigError(f"The site '{site}' in {model} must be moved by joints that all have names.")
        self._addresses = [int(self._model.joint(name).qposadr[0]) for name in self.joints]
        self._solver = _InverseSolver(self._model, site, self.joints)

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        self._data.qpos[self._addresses] = [joints[name] for name in self.joints]
        mujoco.mj_kinematics(self._model, self._data)
        return ToolPose(self._end_effector.xpos.copy(), self._end_effector.xmat.reshape(3, 3).copy())

    def skeleton(self, joints: Mapping[str, float]) -> Array:
        tip = self.forward(joints).position
        anchors = [self._data.joint(name).xanchor for name in self.joints]
        return np.array([anchors[0] * [1, 1, 0], *anchors, tip])

    def inverse(self, goal: ToolPose, seed: Array, low: Array, high: Array, weight: float) -> Array:
        return self._solver.solve(goal, seed, low, high, weight)

    def _joints_up_to(self, body: int) -> tuple[str, ...]:
        if body == 0:
            return ()
        model = self._model
        own = (model.joint(index).name for index in range(model.njnt) if model.jnt_bodyid[index] == body)
        return (*self._joints_up_to(int(model.body_parentid[body])), *own)


class MujocoModels:
    """`model` is a built-in model's name, an MJCF file, or one of these for each arm by its prefix.

    None chooses by the robot's name. Joint names would not do: different arms share them.
    """

    def __init__(self, model: str | Mapping[str, str] | None = None, site: str = "gripperframe") -> None:
        self._model, self._site = model, site

    def arms(self, robot: RobotSpec, key: str) -> list[Arm]:
        if self._model is None:
            return self._by_name(robot, key)
        if not isinstance(self._model, Mapping):
            return self._matching(self._model, robot, key)
        chosen = []
        for name, model in self._model.items():
            arms = {arm.prefix.rstrip("_./"): arm for arm in self._matching(model, robot, key)}
            if name not in arms:
                raise unknown_name(f"arm in {key}.model", name, arms)
            chosen.append(arms[name])
        if not chosen:
            raise ConfigError(f"{key}.model names no arm. Write it as {{left: so101, right: koch}}.")
        return chosen

    def _by_name(self, robot: RobotSpec, key: str) -> list[Arm]:
        """Combined arms are named in their order, such as "so101+koch"."""
        models = ["so101"] if robot.name == "sim" else robot.name.split("+")
        if set(models) <= set(_MODELS):
            candidates = [self._matching(model, robot, key) for model in models]
            if all(len(arms) == len(models) for arms in candidates):
                return [arms[index] for index, arms in enumerate(candidates)]
        raise ConfigError(
            f"No built-in model is known to fit '{robot.name}'. Set {key}.model to the arm's MJCF file "
            f"and {key}.site to its end effector. The built-in ones are {', '.join(_MODELS)}."
        )

    def _matching(self, model: str, robot: RobotSpec, key: str) -> list[Arm]:
        path = _MODELS.get(str(model)) or Path(str(model)).expanduser()
        if not path.is_file():
            raise ConfigError(f"{key}.model must be {', '.join(_MODELS)} or an MJCF file, not '{model}'.")
        return matching_arms(MujocoKinematics(path, self._site), robot, key)


class _InverseSolver:
    """Levenberg-Marquardt steps, each one a bounded least-squares problem for mink."""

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
