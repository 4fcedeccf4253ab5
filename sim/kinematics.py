"""The kinematics of any arm that MuJoCo can load."""

from collections.abc import Mapping
from pathlib import Path

import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.kinematics import Arm, ToolPose, matching_arms
from policyloop.robot.spec import Array, RobotSpec
from policyloop.sim.inverse import Solver

_MODELS = {name: Path(__file__).parent / "models" / f"{name}.xml" for name in ("so101", "koch")}


class MujocoKinematics:
    """`model` is an MJCF file, by default the SO-101's, and `site` marks the tool in it."""

    def __init__(self, model: Path = _MODELS["so101"], site: str = "gripperframe") -> None:
        try:
            self._model = mujoco.MjModel.from_xml_path(str(model))
        except ValueError as error:
            raise ConfigError(f"MuJoCo cannot load the model {model}: {error}") from error
        sites = [self._model.site(index).name for index in range(self._model.nsite)]
        if site not in sites:
            raise unknown_name("site", site, sites)
        self._data = mujoco.MjData(self._model)
        self._tool = self._data.site(site)
        self.joints = self._joints_up_to(int(self._model.site(site).bodyid[0]))
        if not self.joints or not all(self.joints):
            raise ConfigError(f"The site '{site}' in {model} must be moved by joints that all have names.")
        self._addresses = [int(self._model.joint(name).qposadr[0]) for name in self.joints]
        self._solver = Solver(self._model, site, self.joints)

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        self._data.qpos[self._addresses] = [joints[name] for name in self.joints]
        mujoco.mj_kinematics(self._model, self._data)
        return ToolPose(self._tool.xpos.copy(), self._tool.xmat.reshape(3, 3).copy())

    def skeleton(self, joints: Mapping[str, float]) -> Array:
        tool = self.forward(joints).position
        anchors = [self._data.joint(name).xanchor for name in self.joints]
        return np.array([anchors[0] * [1, 1, 0], *anchors, tool])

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
            f"and {key}.site to its tool. The built-in ones are {', '.join(_MODELS)}."
        )

    def _matching(self, model: str, robot: RobotSpec, key: str) -> list[Arm]:
        path = _MODELS.get(str(model)) or Path(str(model)).expanduser()
        if not path.is_file():
            raise ConfigError(f"{key}.model must be {', '.join(_MODELS)} or an MJCF file, not '{model}'.")
        return matching_arms(MujocoKinematics(path, self._site), robot, key)
