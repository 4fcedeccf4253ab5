"""A task's scene that keeps up with the wall clock, and whose motors can be switched off."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import mujoco
import numpy as np
from msgspec.structs import replace

from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array
from policyloop.sim.tasks import Task
from policyloop.sim.world import MODELS, World

_TASKS_ARM = "so101.xml"
_SETTLING_S = 1.5
_LONGEST_CATCH_UP_S = 1.0
"""After a longer gap, as when the process was suspended, the rest of the time is skipped."""


class LiveWorld(World):
    """`task`'s scene around the arm in the file `model`, which starts limp at `rest`.

    A joint is given by its index. With `stays_put`, a joint without torque keeps its angle and does not fall.
    `travels_rad` moves the named joints' stops that far apart, about the middle of their range.
    """

    def __init__(
        self,
        task: Task,
        model: str,
        rest: Sequence[float],
        stays_put: bool,
        travels_rad: Mapping[str, float] | None = None,
    ) -> None:
        with TemporaryDirectory() as folder:
            super().__init__(_scene_with(model, task.scene, Path(folder)))
        self._task = task
        self._reference = World(task.scene)
        self._stays_put = stays_put
        joints = self.model.actuator_trnid[:, 0]
        self._move_stops(travels_rad or {})
        self.ranges_rad: Array = self.model.jnt_range[joints]
        self._dofs = self.model.jnt_dofadr[joints]
        self._gains = self.model.actuator_gainprm.copy(), self.model.actuator_biasprm.copy()
        self._powered = set(range(len(joints)))
        self._held_rad: dict[int, float] = {}
        self.pose_arm(np.array(rest))
        for joint in range(len(joints)):
            self.drive(joint, None)
        self.lay_out(seed=0)
        self._run(round(_SETTLING_S / self.model.opt.timestep))
        self.now_ns = time.monotonic_ns()
        """The instant that the physics has reached."""

    def catch_up(self) -> None:
        now_ns, step_ns = time.monotonic_ns(), round(1e9 * self.model.opt.timestep)
        self.now_ns = max(self.now_ns, now_ns - round(1e9 * _LONGEST_CATCH_UP_S))
        if steps := (now_ns - self.now_ns) // step_ns:
            self._run(steps)
            self.now_ns += steps * step_ns

    def lay_out(self, seed: int) -> None:
        """Put the objects where `backend=sim` has them for this seed. The arm carries on as it was."""
        self._reference.clear()
        self._task.reset(self._reference, np.random.default_rng(seed).spawn(1)[0])
        scene = self._reference.data
        scene.qpos[self._addresses] = self.data.qpos[self._addresses]
        scene.qvel[self._dofs] = self.data.qvel[self._dofs]
        scene.ctrl[:] = self.data.ctrl
        self.restore(self._reference.save())

    def outcome(self) -> bool | None:
        self.refresh()
        return self._task.outcome(self)

    def angle_rad(self, joint: int) -> float:
        return float(self.data.qpos[self._addresses[joint]])

    def speed_rad_s(self, joint: int) -> float:
        return float(self.data.qvel[self._dofs[joint]])

    def effort(self, joint: int) -> float:
        """The share of its greatest torque that the motor gives, from -1 to 1."""
        return float(self.data.actuator_force[joint] / self.model.actuator_forcerange[joint, 1])

    def drive(self, joint: int, target_rad: float | None) -> None:
        """Give the motor a target, or None to turn it off."""
        powered = target_rad is not None
        if powered:
            self.data.ctrl[joint] = target_rad
        if powered == (joint in self._powered):
            return
        self._powered ^= {joint}
        self.model.actuator_gainprm[joint] = powered * self._gains[0][joint]
        self.model.actuator_biasprm[joint] = powered * self._gains[1][joint]
        self._held_rad.pop(joint, None)
        if self._stays_put and not powered:
            self._held_rad[joint] = self.angle_rad(joint)

    def drive_all(self, joints: Array) -> None:
        """In radians, and the gripper's opening."""
        for joint, target_rad in enumerate(self._to_radians(joints).tolist()):
            self.drive(joint, target_rad)

    def hold(self, joints: Array) -> None:
        """Carry the joints without torque to `joints`, as a hand would, and keep them there."""
        angles = self._to_radians(joints).tolist()
        self._held_rad = {joint: angle for joint, angle in enumerate(angles) if joint not in self._powered}
        self._pin()

    def let_go(self) -> None:
        if not self._stays_put:
            self._held_rad.clear()

    def _move_stops(self, travels_rad: Mapping[str, float]) -> None:
        channels = list(self.spec.state)
        for index, channel in enumerate(channels):
            if channel.name in travels_rad:
                stops = self.model.jnt_range[self.model.actuator_trnid[index, 0]]
                stops[:] = stops.mean() + np.array([-0.5, 0.5]) * travels_rad[channel.name]
                self.model.actuator_ctrlrange[index] = stops
                channels[index] = replace(channel, low=float(stops[0]), high=float(stops[1]))
        self.spec = replace(self.spec, state=tuple(channels), action=tuple(channels))

    def _run(self, steps: int) -> None:
        expected_time = self.data.time + steps * self.model.opt.timestep
        for done in range(0, steps, self._steps_per_tick):
            self._drive_belt()
            mujoco.mj_step(self.model, self.data, min(self._steps_per_tick, steps - done))
            self._pin()
        if abs(self.data.time - expected_time) > 1e-6:
            raise BackendFault("The twin's physics became unstable.")

    def _pin(self) -> None:
        for joint, angle in self._held_rad.items():
            self.data.qpos[self._addresses[joint]], self.data.qvel[self._dofs[joint]] = angle, 0.0


def _scene_with(model: str, scene: Path, folder: Path) -> Path:
    """A copy of `scene` in `folder` that includes the arm `model` in place of the SO-101."""
    if model == _TASKS_ARM:
        return scene
    for part in scene.parent.glob("*.xml"):
        shutil.copyfile(part, folder / part.name)
    shutil.copyfile(MODELS / model, folder / _TASKS_ARM)
    return folder / scene.name
