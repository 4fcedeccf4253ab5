"""A MuJoCo scene seen as a robot: one channel for each position actuator, stepped a tick at a time."""

from pathlib import Path

import mujoco
import numpy as np

from policyloop.robot.errors import BackendFault
from policyloop.robot.spec import Array, RobotSpec
from policyloop.sim import mjcf

MODELS = Path(__file__).with_name("models")
RATE_HZ = 30.0
STATE = mujoco.mjtState.mjSTATE_INTEGRATION
"""All that the next step depends on, the actuators' targets included."""


class World:
    """One copy of the physics. Joints are in radians or metres, and one named `...gripper` is an opening."""

    def __init__(self, scene: Path) -> None:
        self.model = mjcf.load(scene)
        self.data = mujoco.MjData(self.model)
        self._steps_per_tick = max(1, round(1 / (RATE_HZ * self.model.opt.timestep)))
        self.model.opt.timestep = 1 / (RATE_HZ * self._steps_per_tick)

        joints = mjcf.driven_joints(self.model, scene)
        low, high = self._ranges = np.array([(joint.low, joint.high) for joint in joints]).T
        grippers = np.array([mjcf.is_gripper(joint) for joint in joints])
        self._addresses = self.model.jnt_qposadr[self.model.actuator_trnid[:, 0]]
        self._zero_rad = np.where(grippers, low, 0.0)
        self._rad_per_unit = np.where(grippers, high - low, 1.0)
        channels = tuple(
            mjcf.as_opening(joint, span) if mjcf.is_gripper(joint) else joint
            for joint, span in zip(joints, (high - low).tolist(), strict=True)
        )
        self.spec = RobotSpec(name="sim", rate_hz=RATE_HZ, state=channels, action=channels)
        has_belt = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_JOINT, "belt") >= 0
        self._belt = self.data.joint("belt") if has_belt and self.model.nuserdata else None
        # What a disturbance does from outside is not saved, so that a copy of the world cannot foresee it.
        self.forces: dict[int, Array] = {}
        """Newtons on the centre of mass of each of these bodies, in the world's frame."""
        self.covered_cameras: set[str] = set()
        self.clear()

    @property
    def joints(self) -> Array:
        return np.asarray((self.data.qpos[self._addresses] - self._zero_rad) / self._rad_per_unit)

    @property
    def belt_velocities(self) -> Array:
        """What drives a slide joint named `belt`: m/s for each tick, repeating. Write to it in place.

        It is the scene's `userdata`, so it is saved and restored with the rest of the state.
        """
        return np.asarray(self.data.userdata)

    def clear(self) -> None:
        """Go back to the scene as its file describes it."""
        mujoco.mj_resetData(self.model, self.data)
        self.forces.clear()
        self.covered_cameras.clear()
        self.refresh()

    def go_home(self) -> None:
        """Go to the keyframe `home`, or else the first if any, and hold the arm there within its range."""
        if self.model.nkey:
            home = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_KEY, "home")
            mujoco.mj_resetDataKeyframe(self.model, self.data, max(home, 0))
        self.data.qpos[self._addresses] = self.data.qpos[self._addresses].clip(*self._ranges)
        self.pose_arm(self.joints)

    def pose_arm(self, joints: Array) -> None:
        """Put the arm at `joints` at once, and have it hold them."""
        self.data.qpos[self._addresses] = self.data.ctrl[:] = self._to_radians(joints)
        self.refresh()

    def step(self, targets: Array) -> None:
        """Drive the joints towards `targets` for one tick."""
        self.data.ctrl[:] = self._to_radians(targets)
        self._drive_belt()
        expected_time = self.data.time + 1 / RATE_HZ
        for body, force in self.forces.items():
            self.data.xfrc_applied[body, :3] = force
        mujoco.mj_step(self.model, self.data, self._steps_per_tick)
        self.data.xfrc_applied[list(self.forces)] = 0
        # When a step diverges, MuJoCo starts the scene afresh and carries on.
        if abs(self.data.time - expected_time) > 1e-6:
            raise BackendFault("The simulation became unstable.")
        self.refresh()

    def refresh(self) -> None:
        """Bring positions and contacts up to date with `data.qpos`."""
        mujoco.mj_fwdPosition(self.model, self.data)

    def save(self) -> Array:
        state = np.empty(mujoco.mj_stateSize(self.model, STATE))
        mujoco.mj_getState(self.model, self.data, state, STATE)
        return state

    def restore(self, state: Array) -> None:
        mujoco.mj_setState(self.model, self.data, np.array(state, np.float64), STATE)
        self.refresh()

    def _drive_belt(self) -> None:
        if self._belt is not None:
            tick = round(self.data.time * RATE_HZ)
            self._belt.qvel = self.belt_velocities[tick % len(self.belt_velocities)]
            self._belt.qpos = 0  # Winding the slab back moves nothing that is on it, and makes it endless.

    def _to_radians(self, joints: Array) -> Array:
        return np.asarray(self._zero_rad + self._rad_per_unit * joints)
