"""Keeps a physical FR3 from folding into itself, which would end the run with a reflex.

Each link is a capsule or two, with the sizes that Franka's `franka_description` gives for the robot's own
check. As with a workspace, a step is sent only if braking from it would keep them far enough apart.
"""

import logging
from collections.abc import Callable
from itertools import compress, product
from math import pi
from typing import NamedTuple

import numpy as np

from policyloop.robot.control.workspace import Braking, StepLimit
from policyloop.robot.spec import Array, RobotSpec, names

log = logging.getLogger(__name__)

FR3_LINKS: dict[str, tuple[float, float, float, float]] = {
    "fr3_joint1": (0, 0.333, 0, 0),
    "fr3_joint2": (0, 0, -pi / 2, 0),
    "fr3_joint3": (0, 0.316, pi / 2, 0),
    "fr3_joint4": (0.0825, 0, pi / 2, 0),
    "fr3_joint5": (-0.0825, 0.384, -pi / 2, 0),
    "fr3_joint6": (0, 0, pi / 2, 0),
    "fr3_joint7": (0.088, 0.107, pi / 2, 0),
}
"""Craig's modified Denavit-Hartenberg parameters: a, d, alpha and theta's offset. The last is the flange."""
CLEARANCE_M = 0.1
"""The robot's own check wants 6 cm. The rest is for an arm that trails its commands, and so cuts corners."""


class _Capsule(NamedTuple):
    """In metres, in the frame of its link."""

    link: int
    start: tuple[float, float, float]
    end: tuple[float, float, float]
    radius: float


_CAPSULES = (
    _Capsule(0, (-0.09, 0, 0.06), (-0.06, 0, 0.06), 0.08),  # The maker's 0.06 leaves out the base's corners.
    _Capsule(1, (0, 0, -0.333), (0, 0, -0.05), 0.06),
    _Capsule(2, (0, 0, -0.06), (0, 0, 0.06), 0.06),
    _Capsule(3, (0, 0, -0.22), (0, 0, -0.07), 0.06),
    _Capsule(5, (0, 0, -0.31), (0, 0, -0.21), 0.06),
    _Capsule(5, (0, 0.08, -0.2), (0, 0.08, -0.06), 0.025),
    _Capsule(6, (0, 0, -0.07), (0, 0, 0.01), 0.05),
    _Capsule(7, (0, 0, -0.167), (0, 0, -0.027), 0.04),
    _Capsule(7, (0.039, 0.039, -0.025), (0.046, 0.046, -0.025), 0.03),
    # The hand. An arm without it carries some other tool there.
    _Capsule(7, (-0.035, -0.035, 0.04), (0.035, 0.035, 0.04), 0.04),
    _Capsule(7, (-0.035, -0.035, 0.1), (0.035, 0.035, 0.1), 0.02),
)
_ROUNDING_M, _WELL_CLEAR_M = 1e-9, 0.05
_SAMPLES = np.linspace(0, 1, 10)[:, None]
_LINKS_APART = 3
"""Links that are nearer to each other along the arm are kept apart by the joints' ranges."""


class Fr3Shape:
    def __init__(self) -> None:
        self._links = np.array([capsule.link for capsule in _CAPSULES])
        self._ends = np.array([[(*c.start, 1), (*c.end, 1)] for c in _CAPSULES]).swapaxes(1, 2)
        pairs = product(range(len(_CAPSULES)), repeat=2)
        self._pairs = np.array(
            [(i, j) for i, j in pairs if self._links[j] - self._links[i] >= _LINKS_APART]
        ).T
        self._radii = np.array([capsule.radius for capsule in _CAPSULES])[self._pairs].sum(0)
        self._offsets = [_offset(*link[:3]) for link in FR3_LINKS.values()]

    def clearance_m(self, poses: Array) -> Array:
        """The narrowest gap between two links, for each row of seven joint positions."""
        turns = np.tile(np.eye(4), (*poses.shape, 1, 1))
        turns[..., 0, 0] = turns[..., 1, 1] = np.cos(poses)
        turns[..., 1, 0], turns[..., 0, 1] = np.sin(poses), -np.sin(poses)
        frames = [np.tile(np.eye(4), (len(poses), 1, 1))]
        for joint, offset in enumerate(self._offsets):
            frames.append(frames[-1] @ offset @ turns[:, joint])
        ends = (np.stack(frames, 1)[:, self._links] @ self._ends)[..., :3, :]
        first, second = ends[:, self._pairs[0]], ends[:, self._pairs[1]]
        return np.asarray((_segment_distances(first, second) - self._radii).min(1))


class SelfCollisionFence:
    """Arrays hold all of the robot's action channels. Only this arm's are read or changed."""

    def __init__(self, robot: RobotSpec, prefix: str, clearance_m: float, braking: Braking) -> None:
        self._shape, self._clearance_m, self._braking = Fr3Shape(), clearance_m, braking
        joints = [robot.action[column] for column in braking.columns]
        self._low, self._high = np.array([(joint.low, joint.high) for joint in joints], float).T
        self._title, self._has_warned = f"The arm '{prefix}fr3'", False
        self.stops = 0
        """The ticks at which it has braked the arm."""

    def restrain(
        self, step: Array, target: Array, sent: Array, last: Array, is_allowed: Callable[[Array], bool]
    ) -> Array:
        """`step` if that is safe, or else one straight towards `target`, or else braking.

        `is_allowed` is the workspace's verdict on a step. It has already passed `step`, and braking.
        """
        if self._can_brake(step, sent):
            return step
        # Each joint is limited by itself, so `step` may lead inwards although the way to `target` is clear.
        straight = self._braking.merged(step, self._braking.turned_towards(target, step, sent, last))
        if self._can_brake(straight, sent) and is_allowed(straight):
            return straight
        self.stops += 1
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{self._title} is stopped short of folding into itself. See safety.self_clearance_m."
            )
        return self._braking.merged(step, self._braking.next_step(sent, last))

    def _can_brake(self, step: Array, sent: Array) -> bool:
        """An arm that is too close to itself already may move, as long as it comes no closer."""
        here, travel = sent[self._braking.columns], self._braking.travel(step)
        path = np.clip(here + _SAMPLES * travel, np.minimum(self._low, here), np.maximum(self._high, here))
        gaps_m = self._shape.clearance_m(path)
        self._has_warned &= bool(gaps_m[0] < self._clearance_m + _WELL_CLEAR_M)
        return bool((gaps_m[1:] >= np.minimum(gaps_m[:-1], self._clearance_m) - _ROUNDING_M).all())


def self_collision_fences(
    robot: RobotSpec, clearance_m: float, max_change: Array, limiter: StepLimit
) -> list[SelfCollisionFence]:
    """One for each FR3 that takes joint positions. It is known by its joints' names, whatever the backend."""
    channels, first = names(robot.action), next(iter(FR3_LINKS))
    positioned, fences = set(compress(channels, robot.position_mask)), []
    for prefix in (name.removesuffix(first) for name in channels if name.endswith(first)):
        if positioned.issuperset(joints := [prefix + joint for joint in FR3_LINKS]):
            braking = Braking([channels.index(joint) for joint in joints], max_change, limiter)
            fences.append(SelfCollisionFence(robot, prefix, clearance_m, braking))
    return fences


def _offset(a: float, d: float, alpha: float) -> Array:
    cos, sin = np.cos(alpha), np.sin(alpha)
    return np.array([[1, 0, 0, a], [0, cos, -sin, -d * sin], [0, sin, cos, d * cos], [0, 0, 0, 1]])


def _segment_distances(first: Array, second: Array) -> Array:
    """Each has the shape (..., 3, 2), with a segment's two ends last (Lumelsky, 1985)."""
    u, v, w = first[..., 1] - first[..., 0], second[..., 1] - second[..., 0], first[..., 0] - second[..., 0]
    uu, uv, vv, uw, vw = ((a * b).sum(-1) for a, b in ((u, u), (u, v), (v, v), (u, w), (v, w)))
    s = np.clip((uv * vw - vv * uw) / np.maximum(uu * vv - uv**2, 1e-18), 0, 1)
    t = np.clip((uv * s + vw) / vv, 0, 1)
    s = np.clip((uv * t - uw) / uu, 0, 1)
    return np.asarray(np.linalg.norm(w + s[..., None] * u - t[..., None] * v, axis=-1))
