"""A rollout in MuJoCo's viewer. That has a copy of the scene, so nothing done in it reaches the robot."""

import os
import sys
from pathlib import Path
from typing import Any

import mujoco

from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import names
from policyloop.robot.step import Step
from policyloop.robot.watching.view import Drawing, View
from policyloop.sim.kinematics import MujocoKinematics, MujocoModels

_POSE = ("qpos", "mocap_pos", "mocap_quat")


class MujocoView(View):
    """`model` stands for a physical arm, as in `MujocoModels`. A simulator's own scene is shown as it is."""

    def __init__(self, model: str | dict[str, str] | None = None) -> None:
        self._models = MujocoModels(model)
        self._joints: dict[str, int] = {}
        """For a physical arm, where each joint of the model is in the robot's state."""

    def attach(self, loop: ControlLoop) -> None:
        if self._child is not None:
            return
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
            raise ConfigError("There is no screen for MuJoCo's viewer. Try watch=rerun watch.file=run.rrd.")
        self._loop, robot = loop, loop.backend.spec
        self._scene: Any = getattr(loop.backend, "world", None)
        if not isinstance(getattr(self._scene, "model", None), mujoco.MjModel):
            if loop.backend.simulated:
                raise ConfigError(f"'{robot.name}' is not simulated by MuJoCo. Try watch=rerun.")
            [arm, *_] = self._models.arms(robot, "watch")
            assert isinstance(arm.kinematics, MujocoKinematics)
            self._scene, columns = arm.kinematics, map(names(robot.state).index, arm.names)
            self._joints = dict(zip(arm.kinematics.joints, columns, strict=True))
        # On macOS, a window needs the interpreter that comes with MuJoCo.
        python = Path(sys.executable).with_name("mjpython") if sys.platform == "darwin" else sys.executable
        self._start(__name__, (self._scene.model, self._pose()), backlog=1, python=str(python))

    def on_step(self, step: Step) -> None:
        if self._is_open:
            self._post(self._pose())

    def _pose(self) -> list[Any]:
        if self._joints and (seen := self._loop.robot.observation) is not None:
            self._scene.forward({joint: seen.state[column] for joint, column in self._joints.items()})
        return [getattr(self._scene.data, field).copy() for field in _POSE]


def _draw(drawing: Drawing) -> None:
    import mujoco.viewer  # It loads GLFW, which only this process needs.

    model, first = drawing.setup
    data = mujoco.MjData(model)

    def place(pose: list[Any]) -> None:
        for field, values in zip(_POSE, pose, strict=True):
            getattr(data, field)[:] = values
        mujoco.mj_forward(model, data)

    place(first)
    with mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False) as viewer:
        for pose in drawing.messages():
            if not viewer.is_running():
                break
            with viewer.lock():
                place(pose)
            viewer.sync()


if __name__ == "__main__":
    _draw(Drawing())
    os._exit(0)  # GLFW's clean-up at exit races with the viewer's thread.
