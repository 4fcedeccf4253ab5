"""The kinematics of any arm that MuJoCo can load."""

from collections.abc import Mapping
from pathlib import Path

import mujoco

from robot.errors import ConfigError, unknown_name
from robot.kinematics import ToolPose

_SO101 = Path(__file__).parent / "models" / "so101.xml"


class MujocoKinematics:
    """`model` is an MJCF file, by default the SO-101's, and `site` marks the tool in it."""

    def __init__(self, model: Path | None = None, site: str = "gripperframe") -> None:
        try:
            self._model = mujoco.MjModel.from_xml_path(str(model or _SO101))
        except ValueError as error:
            raise ConfigError(f"MuJoCo cannot load the model {model}: {error}") from error
        sites = [self._model.site(index).name for index in range(self._model.nsite)]
        if site not in sites:
            raise unknown_name("site", site, sites)
        self._data = mujoco.MjData(self._model)
        self._tool = self._data.site(site)
        self.joints = self._joints_up_to(int(self._model.site(site).bodyid[0]))
        self._addresses = [int(self._model.joint(name).qposadr[0]) for name in self.joints]

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        self._data.qpos[self._addresses] = [joints[name] for name in self.joints]
        mujoco.mj_kinematics(self._model, self._data)
        return ToolPose(self._tool.xpos.copy(), self._tool.xmat.reshape(3, 3).copy())

    def _joints_up_to(self, body: int) -> tuple[str, ...]:
        if body == 0:
            return ()
        model = self._model
        own = (model.joint(index).name for index in range(model.njnt) if model.jnt_bodyid[index] == body)
        return (*self._joints_up_to(int(model.body_parentid[body])), *own)
