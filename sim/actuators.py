"""An MJCF's actuators, read as servos that take a position or a velocity in radians or metres."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import require_positive

PerJoint = float | Mapping[str, float] | None
"""One number for all, or numbers by name. A name may be a pattern, such as `left/*`."""
Mode = Literal["position", "velocity", "torque"]

_UNITS = {int(mujoco.mjtJoint.mjJNT_HINGE): "rad", int(mujoco.mjtJoint.mjJNT_SLIDE): "m"}
_ROUNDING = 1e-4
"""A ctrlrange this near the joint's range is that range, written with fewer digits."""
_EXAMPLE = '<position joint="NAME" kp="50"/>'
_ON_JOINT = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))
_FILTERS = (int(mujoco.mjtDyn.mjDYN_FILTER), int(mujoco.mjtDyn.mjDYN_FILTEREXACT))
_PD_RAD_S = 40.0
"""The natural frequency of the default PD law. It settles in about 0.15 s."""


@dataclass(frozen=True)
class Actuator:
    """What one actuator moves, which is a joint or a tendon. `ctrl = offset + scale * target`."""

    index: int
    name: str
    unit: str
    mode: Mode
    joint: int | None
    tendon: int | None
    coefficients: Mapping[int, float]
    """How much each joint adds to its position. A spatial tendon has none."""
    low: float
    high: float
    """The range of its position, infinite where there is no stop."""
    scale: float = 1.0
    offset: float = 0.0
    velocities: tuple[float, float] = (-math.inf, math.inf)
    """What a velocity servo's ctrlrange allows."""

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def is_plain_servo(self) -> bool:
        """Whether its ctrl is simply the position of one joint with a range."""
        on_joint = self.mode == "position" and self.joint is not None and math.isfinite(self.span)
        return on_joint and (self.scale, self.offset) == (1, 0)

    def position(self, model: mujoco.MjModel, data: mujoco.MjData) -> float:
        if self.joint is None:
            return float(data.ten_length[self.tendon])
        return float(data.qpos[model.jnt_qposadr[self.joint]])

    def command(self, model: mujoco.MjModel, data: mujoco.MjData, position: float) -> None:
        """Have it hold `position` from now on, with no lag from a filter or an integrator."""
        data.ctrl[self.index] = self.offset + self.scale * (0.0 if self.mode == "velocity" else position)
        if (address := model.actuator_actadr[self.index]) >= 0:
            is_filter = model.actuator_dyntype[self.index] in _FILTERS
            length = position * model.actuator_gear[self.index, 0]
            data.act[address] = data.ctrl[self.index] if is_filter else length


def merge_pd_pairs(model: mujoco.MjModel, scene: Path) -> mujoco.MjModel:
    """A velocity servo on a position servo's joint is its D term, and becomes that servo's damping."""
    on_joints = [i for i, kind in enumerate(model.actuator_trntype) if kind in _ON_JOINT]
    servos = {model.actuator_trnid[i, 0]: i for i in on_joints if _mode(model, i) == "position"}
    pairs = {
        i: servos[model.actuator_trnid[i, 0]]
        for i in on_joints
        if _mode(model, i) == "velocity"
        and model.actuator_trnid[i, 0] in servos
        and model.actuator_actadr[i] < 0
    }
    if not pairs:
        return model
    source = mujoco.MjSpec.from_file(str(scene))
    source.compile()  # Only then does `delete` shorten the keyframes too.
    actuators, gears = list(source.actuators), model.actuator_gear[:, 0]
    for damper, servo in pairs.items():
        added = model.actuator_biasprm[damper, 2] * (gears[damper] / gears[servo]) ** 2
        actuators[servo].biasprm[2] = model.actuator_biasprm[servo, 2] + added
        source.delete(actuators[damper])
    return source.compile()


def read_actuators(model: mujoco.MjModel, scene: Path) -> list[Actuator]:
    """All of them, in the file's order. One that cannot be given a target is refused."""
    if not model.nu:
        raise ConfigError(f"{scene} has no actuators. Under <actuator>, give each joint {_EXAMPLE}.")
    indices = range(len(model.actuator_trnid))
    problems = [
        f"Actuator '{model.actuator(index).name or index}' {problem}."
        for index in indices
        if (problem := _problem(model, index))
    ]
    if problems:
        more = f" {len(problems) - 2} more cannot be used." if len(problems) > 2 else ""
        raise ConfigError(f"{scene} cannot be driven. {' '.join(problems[:2])}{more}")
    return [_read(model, index) for index in indices]


def close_pd_loops(
    model: mujoco.MjModel, data: mujoco.MjData, actuators: Sequence[Actuator], kp: PerJoint, kd: PerJoint
) -> dict[str, tuple[float, float]]:
    """Turn each torque motor into a servo, `kp (target - q) - kd dq/dt`, and return the gains by name.

    MuJoCo then applies the law at every step of the physics, within the motor's own torque limit. The default
    gains are critically damped for the inertia at the pose in `data`.
    """
    motors = [each for each in actuators if each.mode == "torque"]
    if not motors and (kp is not None or kd is not None):
        raise ConfigError(
            f"{setting('backend.kp')} and {setting('backend.kd')} are for torque motors, and this scene has "
            "none. A servo's gains are those in its MJCF."
        )
    named = [motor.name for motor in motors]
    stiffnesses, dampings, gains = by_name("kp", kp, named), by_name("kd", kd, named), {}
    for motor in motors:
        index, gear = motor.index, abs(model.actuator_gear[motor.index, 0])
        limits = _force_limits(model, index)
        inertia = _inertia(model, data, motor)
        # A light finger would have no grip by its inertia alone, so the whole torque must be within reach.
        firm = np.nan_to_num(np.abs(limits).max() * gear / min(motor.span, 1.0), posinf=0.0)
        stable = inertia * (0.5 / model.opt.timestep) ** 2
        stiffness = stiffnesses.get(motor.name, min(max(inertia * _PD_RAD_S**2, firm), stable))
        damping = dampings.get(motor.name, 2 * math.sqrt(stiffness * inertia))
        model.actuator_biastype[index] = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_gainprm[index, 0] = stiffness / model.actuator_gear[index, 0]
        model.actuator_biasprm[index, :3] = 0, -stiffness / gear**2, -damping / gear**2
        model.actuator_ctrllimited[index] = False
        if np.isfinite(limits).all():
            model.actuator_forcelimited[index], model.actuator_forcerange[index] = True, limits
        gains[motor.name] = float(stiffness), float(damping)
    if motors and model.opt.integrator != mujoco.mjtIntegrator.mjINT_IMPLICIT:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # Explicit damping diverges.
    return gains


def by_name(key: str, value: PerJoint, names: Sequence[str]) -> dict[str, float]:
    """The number that `backend.KEY` gives each of `names`, if any. A later pattern overrides an earlier."""
    if value is None:
        return {}
    numbers: dict[str, float] = {}
    for pattern, number in value.items() if isinstance(value, Mapping) else [("*", value)]:
        require_positive(setting(f"backend.{key}"), number)
        matching = [name for name in names if name == pattern or fnmatchcase(name, str(pattern))]
        if not matching:
            raise unknown_name(f"joint in {setting(f'backend.{key}')}", str(pattern), names)
        numbers |= dict.fromkeys(matching, float(number))
    return numbers


def _problem(model: mujoco.MjModel, index: int) -> str | None:
    kind, target = int(model.actuator_trntype[index]), model.actuator_trnid[index, 0]
    on_joint = kind in _ON_JOINT
    if not on_joint and kind != int(mujoco.mjtTrn.mjTRN_TENDON):
        what = mujoco.mjtTrn(kind).name.removeprefix("mjTRN_").lower()
        return f"drives a {what}, where only a joint or a tendon takes a target"
    if on_joint and int(model.jnt_type[target]) not in _UNITS:
        return "drives a ball or free joint, where only hinges and slides take a target"
    if (mode := _mode(model, index)) is None:
        return f"is no position servo, velocity servo or torque motor: replace it with {_EXAMPLE}"
    alike = np.isin(model.actuator_trntype[:index], _ON_JOINT if on_joint else kind)
    if target in model.actuator_trnid[:index, 0][alike]:
        return f"drives a {'joint' if on_joint else 'tendon'} that has an actuator already: keep one"
    if not _name(model, index):
        return "needs a name, on itself or on what it drives"
    if mode == "torque" and not on_joint and not _coefficients(model, target):
        return 'is a torque motor on a spatial tendon: replace it with <position tendon="NAME" kp="50"/>'
    return None


def _mode(model: mujoco.MjModel, index: int) -> Mode | None:
    """By its force, `gain * ctrl + bias + stiffness * length + damping * speed`, however that is spelt."""
    gain, (_, stiffness, damping) = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, :3]
    dynamics, bias = int(model.actuator_dyntype[index]), int(model.actuator_biastype[index])
    is_affine = bias == int(mujoco.mjtBias.mjBIAS_AFFINE)
    is_fixed = model.actuator_gaintype[index] == int(mujoco.mjtGain.mjGAIN_FIXED)
    if not (is_fixed and gain and model.actuator_gear[index, 0]) or model.actuator_plugin[index] >= 0:
        return None
    if dynamics == int(mujoco.mjtDyn.mjDYN_INTEGRATOR):
        return "velocity" if is_affine and gain == -stiffness > 0 else None
    if dynamics not in (int(mujoco.mjtDyn.mjDYN_NONE), *_FILTERS):
        return None
    if bias == int(mujoco.mjtBias.mjBIAS_NONE) or (is_affine and not stiffness and not damping):
        return "torque"
    if is_affine and stiffness < 0:
        return "position"
    return "velocity" if is_affine and not stiffness and damping < 0 else None


def _read(model: mujoco.MjModel, index: int) -> Actuator:
    target, mode = int(model.actuator_trnid[index, 0]), _mode(model, index)
    assert mode is not None
    joint, tendon = (target, None) if model.actuator_trntype[index] in _ON_JOINT else (None, target)
    coefficients = {target: 1.0} if tendon is None else _coefficients(model, tendon)
    units = {_UNITS[int(model.jnt_type[each])] for each in coefficients}
    low, high = _stops(model, coefficients, tendon)
    scale, offset, velocities = 1.0, 0.0, (-math.inf, math.inf)
    if mode != "torque":
        gain, (bias, stiffness, damping) = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, :3]
        scale, offset = float(-(stiffness or damping) * model.actuator_gear[index, 0] / gain), -bias / gain
        if model.actuator_ctrllimited[index]:
            least, most = sorted(((model.actuator_ctrlrange[index] - offset) / scale).tolist())
            if mode == "velocity":
                velocities = least, most
            else:
                low = least if least > low + _ROUNDING else low
                high = most if most < high - _ROUNDING else high
    name, unit = _name(model, index), "rad" if units == {"rad"} else "m"
    if low >= high:
        raise ConfigError(f"The ctrlrange of the actuator on '{name}' lies outside the range of its joint.")
    return Actuator(
        index, name, unit, mode, joint, tendon, coefficients, low, high, scale, offset, velocities
    )


def _name(model: mujoco.MjModel, index: int) -> str:
    target, own = model.actuator_trnid[index, 0], model.actuator(index).name
    if model.actuator_trntype[index] in _ON_JOINT:
        return str(model.joint(target).name or own)
    return str(own or model.tendon(target).name)


def _coefficients(model: mujoco.MjModel, tendon: int) -> dict[int, float]:
    parts = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    on_joints = [part for part in parts if model.wrap_type[part] == int(mujoco.mjtWrap.mjWRAP_JOINT)]
    return {int(model.wrap_objid[part]): float(model.wrap_prm[part]) for part in on_joints}


def _stops(
    model: mujoco.MjModel, coefficients: Mapping[int, float], tendon: int | None
) -> tuple[float, float]:
    low, high = -math.inf, math.inf
    if coefficients and model.jnt_limited[list(coefficients)].all():
        ends = [np.sort(share * model.jnt_range[joint]) for joint, share in coefficients.items()]
        low, high = np.sum(ends, axis=0).tolist()
    if tendon is not None and model.tendon_limited[tendon]:
        shortest, longest = model.tendon_range[tendon].tolist()
        low, high = max(low, shortest), min(high, longest)
    return low, high


def _force_limits(model: mujoco.MjModel, index: int) -> tuple[float, float]:
    low, high = -math.inf, math.inf
    if model.actuator_ctrllimited[index]:
        low, high = sorted(model.actuator_ctrlrange[index] * model.actuator_gainprm[index, 0])
    if model.actuator_forcelimited[index]:
        low, high = np.clip((low, high), *model.actuator_forcerange[index])
    return low, high


def _inertia(model: mujoco.MjModel, data: mujoco.MjData, motor: Actuator) -> float:
    """What the motor accelerates while all other joints stand still."""
    motion, momentum = np.zeros((2, model.nv))
    motion[model.jnt_dofadr[list(motor.coefficients)]] = list(motor.coefficients.values())
    motion /= motion @ motion
    mujoco.mj_mulM(model, data, momentum, motion)
    return float(motion @ momentum)
