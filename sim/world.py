"""A MuJoCo scene seen as a robot: a channel for each actuator or gripper, stepped a tick at a time."""

import math
from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np

from policyloop.robot.errors import BackendFault, ConfigError, setting
from policyloop.robot.spec import OPENING, ActionKind, Array, Channel, RobotSpec, require_positive
from policyloop.sim.actuators import (
    Actuator,
    PerJoint,
    by_name,
    close_pd_loops,
    merge_pd_pairs,
    read_actuators,
)
from policyloop.sim.grippers import Chosen, find_grippers, trace_linkages

MODELS = Path(__file__).with_name("models")
RATE_HZ = 30.0
STATE = mujoco.mjtState.mjSTATE_INTEGRATION
"""All that the next step depends on, the actuators' targets included."""

_LIMITS = {"rad": (4.0, 90.0), "m": (1.0, 20.0)}
"""Speed and acceleration by unit. MJCF has no place for them."""


class World:
    """One copy of the physics. Joints are in radians or metres, and a gripper is an opening.

    The options are those of `configs/backend/sim.yaml`.
    """

    def __init__(
        self,
        scene: Path,
        *,
        rate_hz: float | None = None,
        max_speed: PerJoint = None,
        max_acceleration: PerJoint = None,
        kp: PerJoint = None,
        kd: PerJoint = None,
        grippers: Chosen = None,
    ) -> None:
        rate_hz = RATE_HZ if rate_hz is None else rate_hz
        require_positive(setting("backend.rate_hz"), rate_hz)
        self.model = model = _load_mjcf(scene)
        self.data = mujoco.MjData(model)
        self._steps_per_tick = max(1, round(1 / (rate_hz * model.opt.timestep)))
        model.opt.timestep = 1 / (rate_hz * self._steps_per_tick)

        self._actuators = actuators = read_actuators(model, scene)
        self._load_home()
        self.pd_gains = close_pd_loops(model, self.data, actuators, kp, kd)
        """kp and kd of each torque motor, by name."""
        for actuator in actuators:
            actuator.command(model, self.data, actuator.position(model, self.data))
        self._linkages = trace_linkages(model, self.data, actuators)
        found = find_grippers(model, self.data, actuators, self._linkages, grippers)

        self.grippers = {
            gripper.name: {actuators[index].name: pair for index, pair in gripper.ends.items()}
            for gripper in found
        }
        """For each gripper, the positions at which its joints or its tendon are closed and open."""
        seeming = (
            [] if grippers is not None else find_grippers(model, self.data, actuators, self._linkages, "auto")
        )
        self.other_fingers = [actuators[i].name for each in seeming if each not in found for i in each.ends]
        """The joints that `grippers="auto"` would read differently."""

        # These arrays have an entry for each actuator. Two fingers may share a channel.
        openings = {index: gripper.name for gripper in found for index in gripper.ends}
        ends = {index: pair for gripper in found for index, pair in gripper.ends.items()}
        self._zero, one = np.array([ends.get(each.index, (0.0, 1.0)) for each in actuators]).T
        self._per_unit = one - self._zero
        owners = {index: min(gripper.ends) for gripper in found for index in gripper.ends}
        leading, self._columns = np.unique(
            [owners.get(a.index, a.index) for a in actuators], return_inverse=True
        )
        self._ctrl_offset, self._ctrl_scale = np.array([(each.offset, each.scale) for each in actuators]).T
        self._addresses = model.jnt_qposadr[[each.joint or 0 for each in actuators]]
        self._on_tendons = [each for each in actuators if each.joint is None]

        described = [(actuators[i], openings.get(i), abs(float(self._per_unit[i]))) for i in leading.tolist()]
        state, action = _channels(described, max_speed, max_acceleration)
        self.spec = RobotSpec(name="sim", rate_hz=float(rate_hz), state=state, action=action)
        has_belt = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_JOINT, "belt") >= 0
        self._belt = self.data.joint("belt") if has_belt and self.model.nuserdata else None
        # What a disturbance does from outside is not saved, so that a copy of the world cannot foresee it.
        self.forces: dict[int, Array] = {}
        """Newtons on the centre of mass of each of these bodies, in the world's frame."""
        self.covered_cameras: set[str] = set()
        self.clear()

    @property
    def joints(self) -> Array:
        """The position of each channel, in the order and units of `spec.state`."""
        positions = self.data.qpos[self._addresses]
        for actuator in self._on_tendons:
            positions[actuator.index] = actuator.position(self.model, self.data)
        return np.bincount(self._columns, (positions - self._zero) / self._per_unit) / np.bincount(
            self._columns
        )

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
        self._load_home()
        self.pose_arm(self.joints.clip(*bounds(self.spec.state)))

    def pose_arm(self, joints: Array) -> None:
        """Put the arm at `joints` at once, and have it hold them."""
        for actuator, position in zip(self._actuators, self._to_radians(joints), strict=True):
            if linkage := self._linkages.get(actuator.index):
                addresses = self.model.jnt_qposadr[linkage.joints]
                self.data.qpos[addresses] = linkage.origin + linkage.slope * position
            if actuator.joint is not None:
                self.data.qpos[self._addresses[actuator.index]] = position
            actuator.command(self.model, self.data, position)
        self.refresh()
        self._compensate_gravity()

    def step(self, targets: Array) -> None:
        """Drive the joints towards `targets` for one tick. That of a velocity servo is a velocity."""
        self.data.ctrl[:] = self._ctrl_offset + self._ctrl_scale * self._to_radians(targets)
        self._compensate_gravity()
        self._drive_belt()
        expected_time = self.data.time + self.spec.period_s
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
            tick = round(self.data.time * self.spec.rate_hz)
            self._belt.qvel = self.belt_velocities[tick % len(self.belt_velocities)]
            self._belt.qpos = 0  # Winding the slab back moves nothing that is on it, and makes it endless.

    def _to_radians(self, joints: Array) -> Array:
        """From a number for each channel to one for each actuator."""
        return np.asarray(self._zero + self._per_unit * np.asarray(joints)[self._columns])

    def _load_home(self) -> None:
        model, data = self.model, self.data
        names = [model.key(index).name for index in range(model.nkey)]
        # Each attached model brings its own keyframe, such as `left/home`, which leaves the rest at qpos0.
        attached = [index for index, name in enumerate(names) if name.endswith(("/home", "_home"))]
        first, *others = [names.index("home")] if "home" in names else attached or [0]
        if names:
            mujoco.mj_resetDataKeyframe(model, data, first)
        for pose in model.key_qpos[others]:
            data.qpos[:] = np.where(data.qpos == model.qpos0, pose, data.qpos)
        self.refresh()

    def _compensate_gravity(self) -> None:
        """Add to each torque motor's target what makes its PD law carry the arm's own weight."""
        if not self.pd_gains:
            return
        mujoco.mj_fwdVelocity(self.model, self.data)
        load = self.data.qfrc_bias - self.data.qfrc_gravcomp
        for motor in self._actuators:
            if motor.mode == "torque":
                shares = np.array(list(motor.coefficients.values()))
                torque = load[self.model.jnt_dofadr[list(motor.coefficients)]] @ shares / (shares @ shares)
                self.data.ctrl[motor.index] += torque / self.pd_gains[motor.name][0]


def bounds(channels: Sequence[Channel]) -> Array:
    """The lows and then the highs, infinite where there is no limit."""
    lows = [-math.inf if channel.low is None else channel.low for channel in channels]
    return np.array([lows, [math.inf if channel.high is None else channel.high for channel in channels]])


def _load_mjcf(scene: Path) -> mujoco.MjModel:
    if not scene.is_file():
        raise ConfigError(f"There is no file at {scene}. A scene is an MJCF file, such as scene.xml.")
    try:
        return merge_pd_pairs(mujoco.MjModel.from_xml_path(str(scene)), scene)
    except ValueError as error:
        raise ConfigError(f"MuJoCo cannot load {scene}: {' '.join(str(error).split())}") from error


def _channels(
    described: Sequence[tuple[Actuator, str | None, float]], max_speed: PerJoint, max_acceleration: PerJoint
) -> tuple[tuple[Channel, ...], tuple[Channel, ...]]:
    """The state and the action. An actuator comes with its gripper's name, if any, and its travel."""
    names = [opening or actuator.name for actuator, opening, _ in described]
    arm = [actuator.name for actuator, opening, _ in described if opening is None]
    speeds, accelerations = (
        by_name(key, value, arm if isinstance(value, int | float) else names)
        for key, value in (("max_speed", max_speed), ("max_acceleration", max_acceleration))
    )
    state, action = [], []
    for name, (actuator, opening, travel) in zip(names, described, strict=True):
        speed, acceleration = (limit / travel for limit in _LIMITS[actuator.unit])
        fastest = max(map(abs, actuator.velocities))
        speed = speeds.get(name, fastest if math.isfinite(fastest) else speed)
        limits = speed, accelerations.get(name, acceleration)
        if opening:
            state.append(Channel(name, OPENING, 0.0, 1.0, *limits))
        else:
            low, high = (end if math.isfinite(end) else None for end in (actuator.low, actuator.high))
            state.append(Channel(name, actuator.unit, low, high, *limits))
        if actuator.mode == "velocity":
            low, high = np.clip(actuator.velocities, -speed, speed).tolist()
            action.append(
                Channel(name, actuator.unit, low, high, *limits, action_kind=ActionKind.JOINT_VELOCITY)
            )
        else:
            action.append(state[-1])
    return tuple(state), tuple(action)
