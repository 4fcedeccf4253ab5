"""A MuJoCo scene seen as a robot: one channel for each position actuator, stepped a tick at a time."""

import math
from pathlib import Path

import mujoco
import numpy as np

from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import OPENING, Array, Channel, RobotSpec

MODELS = Path(__file__).with_name("models")
RATE_HZ = 30.0
STATE = mujoco.mjtState.mjSTATE_INTEGRATION
"""All that the next step depends on, the actuators' targets included."""

_LIMITS = {"rad": (4.0, 90.0), "m": (1.0, 20.0)}
"""Speed and acceleration by unit. MJCF has no place for them."""
_UNITS = {int(mujoco.mjtJoint.mjJNT_HINGE): "rad", int(mujoco.mjtJoint.mjJNT_SLIDE): "m"}
_ROUNDING = 1e-4
"""A ctrlrange this near the joint's range is that range, written with fewer digits."""
_EXAMPLE = '<position joint="NAME" kp="50"/>'


class World:
    """One copy of the physics. Joints are in radians or metres, and one named `...gripper` is an opening."""

    def __init__(self, scene: Path) -> None:
        self.model = _load_mjcf(scene)
        self.data = mujoco.MjData(self.model)
        self._steps_per_tick = max(1, round(1 / (RATE_HZ * self.model.opt.timestep)))
        self.model.opt.timestep = 1 / (RATE_HZ * self._steps_per_tick)

        joints = _driven_joints(self.model, scene)
        low, high = self._ranges = np.array([(joint.low, joint.high) for joint in joints]).T
        grippers = np.array([joint.name.endswith("gripper") for joint in joints])
        self._addresses = self.model.jnt_qposadr[self.model.actuator_trnid[:, 0]]
        self._zero_rad = np.where(grippers, low, 0.0)
        self._rad_per_unit = np.where(grippers, high - low, 1.0)
        channels = tuple(
            _as_opening(joint, span) if is_gripper else joint
            for joint, is_gripper, span in zip(joints, grippers, (high - low).tolist(), strict=True)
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

    def landmarks(self) -> Array:
        """Where each site and loose object is, in metres. A small turn counts as a corner's travel."""
        model, data = self.model, self.data
        parts = [data.site_xpos.ravel()]
        for body in model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            radius = model.geom_rbound[model.geom_bodyid == body].max(initial=0.0)
            parts += [data.xpos[body], data.xmat[body] * radius / math.sqrt(2)]
        return np.concatenate(parts)

    def _drive_belt(self) -> None:
        if self._belt is not None:
            tick = round(self.data.time * RATE_HZ)
            self._belt.qvel = self.belt_velocities[tick % len(self.belt_velocities)]
            self._belt.qpos = 0  # Winding the slab back moves nothing that is on it, and makes it endless.

    def _to_radians(self, joints: Array) -> Array:
        return np.asarray(self._zero_rad + self._rad_per_unit * joints)


def _load_mjcf(scene: Path) -> mujoco.MjModel:
    if not scene.is_file():
        raise ConfigError(f"There is no file at {scene}. A scene is an MJCF file, such as scene.xml.")
    try:
        return mujoco.MjModel.from_xml_path(str(scene))
    except ValueError as error:
        raise ConfigError(f"MuJoCo cannot load {scene}: {' '.join(str(error).split())}") from error


def _driven_joints(model: mujoco.MjModel, scene: Path) -> list[Channel]:
    """The joint of each actuator, in radians or metres. What position targets cannot drive is refused."""
    if not model.nu:
        raise ConfigError(f"{scene} has no actuators. Under <actuator>, give each joint {_EXAMPLE}.")
    actuators = range(len(model.actuator_trnid))
    problems = [
        f"Actuator '{model.actuator(index).name or index}' {problem}."
        for index in actuators
        if (problem := _problem(model, index))
    ]
    if problems:
        more = f" {len(problems) - 2} more cannot be used." if len(problems) > 2 else ""
        raise ConfigError(f"{scene} cannot be driven. {' '.join(problems[:2])}{more}")
    return [_joint(model, index) for index in actuators]


def _as_opening(joint: Channel, span: float) -> Channel:
    speed, acceleration = _LIMITS[joint.unit]
    return Channel(joint.name, OPENING, 0.0, 1.0, speed / span, acceleration / span)


def _problem(model: mujoco.MjModel, index: int) -> str | None:
    kind, joint = mujoco.mjtTrn(model.actuator_trntype[index]), model.actuator_trnid[index, 0]
    if kind not in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
        return (
            f"drives a {kind.name.removeprefix('mjTRN_').lower()}, not a joint: drive one joint with "
            f"{_EXAMPLE}, and couple any others to it under <equality>"
        )
    if int(model.jnt_type[joint]) not in _UNITS:
        return "drives a ball or free joint, where only hinges and slides take a target"
    if not _takes_positions(model, index):
        return f"does not take its joint's position: replace it with {_EXAMPLE}, with no gear"
    if joint in model.actuator_trnid[:index, 0][model.actuator_trntype[:index] == int(kind)]:
        return "drives a joint that has an actuator already: keep one"
    if not _name(model, index):
        return "needs a name, on itself or on its joint"
    if not model.jnt_limited[joint] and not model.actuator_ctrllimited[index]:
        return f"drives '{_name(model, index)}', which has no limits: give that joint range=\"LOW HIGH\""
    return None


def _takes_positions(model: mujoco.MjModel, index: int) -> bool:
    """Whether its force is kp (ctrl - position), less any damping, however the file spells that."""
    gain, bias = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, 1]
    return bool(
        model.actuator_gaintype[index] == int(mujoco.mjtGain.mjGAIN_FIXED)
        and model.actuator_biastype[index] == int(mujoco.mjtBias.mjBIAS_AFFINE)
        and model.actuator_dyntype[index] != int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        and model.actuator_gear[index, 0] == 1
        and gain == -bias > 0
    )


def _joint(model: mujoco.MjModel, index: int) -> Channel:
    joint = model.actuator_trnid[index, 0]
    allowed = model.actuator_ctrlrange[index].tolist()
    low, high = model.jnt_range[joint].tolist() if model.jnt_limited[joint] else allowed
    if model.actuator_ctrllimited[index]:
        low = allowed[0] if allowed[0] > low + _ROUNDING else low
        high = allowed[1] if allowed[1] < high - _ROUNDING else high
    unit = _UNITS[int(model.jnt_type[joint])]
    return Channel(_name(model, index), unit, low, high, *_LIMITS[unit])


def _name(model: mujoco.MjModel, index: int) -> str:
    return str(model.joint(model.actuator_trnid[index, 0]).name or model.actuator(index).name)
