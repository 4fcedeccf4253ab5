"""Reading an MJCF file as a robot, and refusing what position targets cannot drive."""

from pathlib import Path

import mujoco

from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import OPENING, Channel

_LIMITS = {"rad": (4.0, 90.0), "m": (1.0, 20.0)}
"""Speed and acceleration by unit. MJCF has no place for them."""
_UNITS = {int(mujoco.mjtJoint.mjJNT_HINGE): "rad", int(mujoco.mjtJoint.mjJNT_SLIDE): "m"}
_ROUNDING = 1e-4
"""A ctrlrange this near the joint's range is that range, written with fewer digits."""
_EXAMPLE = '<position joint="NAME" kp="50"/>'


def load(scene: Path) -> mujoco.MjModel:
    if not scene.is_file():
        raise ConfigError(f"There is no file at {scene}. A scene is an MJCF file, such as scene.xml.")
    try:
        return mujoco.MjModel.from_xml_path(str(scene))
    except ValueError as error:
        raise ConfigError(f"MuJoCo cannot load {scene}: {' '.join(str(error).split())}") from error


def driven_joints(model: mujoco.MjModel, scene: Path) -> list[Channel]:
    """The joint of each actuator, in radians or metres."""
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


def is_gripper(joint: Channel) -> bool:
    return joint.name.endswith("gripper")


def as_opening(joint: Channel, span: float) -> Channel:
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
