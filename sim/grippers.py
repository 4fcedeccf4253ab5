"""Which actuators of a scene are grippers, and at which end of its travel each is closed.

Names are a poor guide: a Franka's hand is `actuator8` and opens as its control rises, and a Robotiq's closes.
So an actuator that may have fingers is run to both ends in a scratch copy, and the gap is measured.
"""

import copy
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, setting, unknown_name
from policyloop.robot.spec import Array
from policyloop.sim.actuators import Actuator

Chosen = Sequence[str] | Mapping[str, Sequence[float] | None] | None
"""The grippers by name, each with its positions [closed, open] if given. "auto" finds them, and so does None
unless the scene has only plain servos."""

_FINGER = re.compile("finger|grip|jaw", re.IGNORECASE)
_TRAVEL_S = 1.0
_LEAST_GAP_M = 0.002
_MOVED = 0.02
"""The share of its range that a joint must travel to count as moved."""


@dataclass(frozen=True)
class Gripper:
    name: str
    ends: Mapping[int, tuple[float, float]]
    """For each of its actuators by index, the positions at which it is closed and open."""


@dataclass(frozen=True)
class Linkage:
    """The joints that follow an actuator: they are at `origin + slope * position`."""

    joints: Array
    origin: Array
    slope: Array


def trace_linkages(
    model: mujoco.MjModel, home: mujoco.MjData, actuators: Sequence[Actuator]
) -> dict[int, Linkage]:
    """By actuator, for those that move more than one joint."""
    linkages = {}
    for actuator in actuators:
        coupled = actuator.joint is None or (
            (model.neq or model.ntendon) and _is_last(model, actuator, actuators)
        )
        traceable = coupled and actuator.mode != "velocity" and math.isfinite(actuator.span)
        if traceable and (linkage := _trace(model, home, actuator, actuators)):
            linkages[actuator.index] = linkage
        elif actuator.joint is None:
            shares = np.array(list(actuator.coefficients.values()))
            joints = np.array(list(actuator.coefficients), int)
            slope = shares / (shares @ shares)
            origin = home.qpos[model.jnt_qposadr[joints]] - slope * actuator.position(model, home)
            linkages[actuator.index] = Linkage(joints, origin, slope)
    return linkages


def find_grippers(
    model: mujoco.MjModel,
    home: mujoco.MjData,
    actuators: Sequence[Actuator],
    linkages: Mapping[int, Linkage],
    chosen: Chosen,
) -> list[Gripper]:
    usable = [each for each in actuators if each.mode != "velocity" and math.isfinite(each.span)]
    last = [each for each in usable if _is_last(model, each, actuators)]
    found = _finger_pairs(model, home, last)
    paired = {index for gripper in found for index in gripper.ends}
    for each in usable:
        ends = _closed_and_open(model, home, each, linkages.get(each.index)) if each in last else None
        if each.index not in paired and (ends or each.name.endswith("gripper")):
            found.append(Gripper(each.name, {each.index: ends or (each.low, each.high)}))
    if chosen is None and all(each.is_plain_servo for each in actuators):
        # Policies and recordings of such a scene have its fingers in metres or radians.
        named = [each for each in usable if each.name.endswith("gripper")]
        return [Gripper(each.name, {each.index: (each.low, each.high)}) for each in named]
    return found if chosen in (None, "auto") else _choose(chosen, found, usable)


def is_below(model: mujoco.MjModel, body: int, ancestor: int) -> bool:
    """Whether `body` is `ancestor` or is carried by it."""
    while body > ancestor:
        body = model.body_parentid[body]
    return bool(body == ancestor)


def shared_prefix(names: Sequence[str]) -> str:
    """The whole words that all of `names` begin with, such as `left/`."""
    shared = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return re.sub(r"[^/_.]*$", "", "".join(letters[0] for letters in shared))


def fingertips(model: mujoco.MjModel, data: mujoco.MjData, finger: int) -> list[Array]:
    """The middle of each outermost body of the finger. Pads are primitives, so those count before meshes."""
    tips = []
    for body in range(finger, model.nbody):
        if body not in model.body_parentid and is_below(model, body, finger):
            geoms = model.geom_bodyid == body
            pads = geoms & (model.geom_type != int(mujoco.mjtGeom.mjGEOM_MESH))
            points = data.geom_xpos[pads if pads.any() else geoms]
            tips.append(points.mean(axis=0) if len(points) else data.xipos[body].copy())
    return tips


def _choose(chosen: Chosen, found: Sequence[Gripper], usable: Sequence[Actuator]) -> list[Gripper]:
    key = setting("backend.grippers")
    if isinstance(chosen, str) or not isinstance(chosen, Sequence | Mapping):
        raise ConfigError(f"{key} must be a list of names, {{NAME: [CLOSED, OPEN]}} or auto, not {chosen}.")
    single = {each.name: each for each in usable}
    known = {name: Gripper(name, {each.index: (each.low, each.high)}) for name, each in single.items()}
    known |= {gripper.name: gripper for gripper in found}
    grippers = []
    for name, ends in (chosen if isinstance(chosen, Mapping) else dict.fromkeys(chosen)).items():
        if name not in (choices := known if ends is None else single):
            raise unknown_name(f"joint with a range in {key}", name, choices)
        grippers.append(known[name] if ends is None else _between(single[name], ends, key))
    return grippers


def _between(actuator: Actuator, ends: Sequence[float], key: str) -> Gripper:
    low, high, slack = actuator.low, actuator.high, 1e-3 * actuator.span
    is_pair = isinstance(ends, Sequence) and len(ends) == 2 and ends[0] != ends[1]
    if not is_pair or not all(isinstance(e, int | float) and low - slack <= e <= high + slack for e in ends):
        raise ConfigError(
            f"{key} must give '{actuator.name}' two different positions, [CLOSED, OPEN], "
            f"from {low:g} to {high:g} {actuator.unit}, not {ends}."
        )
    return Gripper(actuator.name, {actuator.index: (ends[0], ends[1])})


def _is_last(model: mujoco.MjModel, actuator: Actuator, actuators: Sequence[Actuator]) -> bool:
    """Whether it carries no joint that another actuator drives."""
    own = model.jnt_bodyid[list(actuator.coefficients)]
    others = [joint for other in actuators if other is not actuator for joint in other.coefficients]
    return not any(is_below(model, body, top) for body in model.jnt_bodyid[others] for top in own)


def _trace(
    model: mujoco.MjModel, home: mujoco.MjData, actuator: Actuator, actuators: Sequence[Actuator]
) -> Linkage | None:
    """Run it to each end, with nothing in the way. None if no joint but its own moves."""
    flags, poses, reached = model.opt.disableflags, [], []
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_GRAVITY
    for end in (actuator.low, actuator.high):
        data = copy.copy(home)
        actuator.command(model, data, end)
        mujoco.mj_step(model, data, round(_TRAVEL_S / model.opt.timestep))
        mujoco.mj_fwdPosition(model, data)
        poses.append(data.qpos[model.jnt_qposadr])
        reached.append(actuator.position(model, data))
    model.opt.disableflags = flags
    travel = poses[1] - poses[0]
    moved = np.abs(travel) > _MOVED * np.where(model.jnt_limited, np.ptp(model.jnt_range, axis=1), 1.0)
    moved &= model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)
    moved[[joint for other in actuators for joint in other.coefficients]] = False
    moved[list(actuator.coefficients)] = True
    if reached[1] - reached[0] < _MOVED * actuator.span or np.flatnonzero(moved).tolist() == [actuator.joint]:
        return None
    slope = travel[moved] / (reached[1] - reached[0])
    return Linkage(np.flatnonzero(moved), poses[0][moved] - slope * reached[0], slope)


def _closed_and_open(
    model: mujoco.MjModel, home: mujoco.MjData, actuator: Actuator, linkage: Linkage | None
) -> tuple[float, float] | None:
    if linkage is None:
        return None
    ends = actuator.low, actuator.high
    first, second = (_gap(model, home, linkage.joints, linkage.origin + linkage.slope * end) for end in ends)
    if abs(second - first) < _LEAST_GAP_M:
        return None
    return ends if first < second else (actuator.high, actuator.low)


def _finger_pairs(model: mujoco.MjModel, home: mujoco.MjData, last: Sequence[Actuator]) -> list[Gripper]:
    """Two fingers on one hand, each with an actuator of its own, are one gripper."""
    hands: dict[int, list[Actuator]] = {}
    for each in last:
        if each.joint is not None and _FINGER.search(each.name) and not each.name.endswith("gripper"):
            hands.setdefault(model.body_weldid[model.body_parentid[model.jnt_bodyid[each.joint]]], []).append(
                each
            )
    grippers = []
    for fingers in hands.values():
        if len(fingers) != 2 or not math.isclose(fingers[0].span, fingers[1].span, rel_tol=0.01):
            continue
        joints = [joint for finger in fingers for joint in finger.coefficients]
        ways = itertools.product(*([(each.low, each.high), (each.high, each.low)] for each in fingers))
        gaps = {
            way: [_gap(model, home, joints, np.array(end)) for end in zip(*way, strict=True)] for way in ways
        }
        widest = max(gaps, key=lambda way: gaps[way][1] - gaps[way][0])
        if gaps[widest][1] - gaps[widest][0] >= _LEAST_GAP_M:
            prefix = shared_prefix([_FINGER.split(finger.name)[0] for finger in fingers])
            grippers.append(
                Gripper(f"{prefix}gripper", {f.index: e for f, e in zip(fingers, widest, strict=True)})
            )
    return grippers


def _gap(
    model: mujoco.MjModel, home: mujoco.MjData, joints: Collection[int] | Array, positions: Array
) -> float:
    """The mean distance between the tips of different fingers, or 0 if these joints move only one."""
    data = copy.copy(home)
    data.qpos[model.jnt_qposadr[list(joints)]] = positions
    mujoco.mj_kinematics(model, data)
    bodies = set(model.jnt_bodyid[list(joints)].tolist())
    fingers: list[int] = []
    while bodies and len(fingers) < 2:  # A single body on top is a slider or a link that carries the fingers.
        fingers = [body for body in bodies if not any(is_below(model, body, top) for top in bodies - {body})]
        bodies -= set(fingers)
    pairs = itertools.combinations([fingertips(model, data, finger) for finger in fingers], 2)
    distances = [math.dist(*tips) for pair in pairs for tips in itertools.product(*pair)]
    return float(np.mean(distances)) if distances else 0.0
