"""Ways to write a rotation as numbers. SciPy is slow to import, so it is imported only on use."""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.spatial.transform import Rotation

from policyloop.robot.spec import Array

_SHORTEST = 0.1
"""A quaternion or an axis should have the length 1. Below this, its direction is taken for noise."""


class Notation(ABC):
    @abstractmethod
    def write(self, matrix: Array) -> Array: ...

    @abstractmethod
    def read(self, numbers: Array) -> Array | None:
        """The 3 x 3 matrix, or None if `numbers` are no rotation."""

    def nearest(self, numbers: Array, reference: Array) -> Array:
        """Of all the ways to write the same rotation, the one nearest to `reference`."""
        return numbers


class Quaternion(Notation):
    """x, y, z, w, written with w >= 0."""

    def write(self, matrix: Array) -> Array:
        return np.asarray(Rotation.from_matrix(matrix).as_quat(canonical=True))

    def read(self, numbers: Array) -> Array | None:
        return None if np.linalg.norm(numbers) < _SHORTEST else Rotation.from_quat(numbers).as_matrix()

    def nearest(self, numbers: Array, reference: Array) -> Array:
        return -numbers if numbers @ reference < 0 else numbers


class RotationVector(Notation):
    """The axis times the angle."""

    def write(self, matrix: Array) -> Array:
        return np.asarray(Rotation.from_matrix(matrix).as_rotvec())

    def read(self, numbers: Array) -> Array:
        return np.asarray(Rotation.from_rotvec(numbers).as_matrix())

    def nearest(self, numbers: Array, reference: Array) -> Array:
        if not (angle := np.linalg.norm(numbers)):
            return numbers
        axis = numbers / angle
        return np.asarray(numbers + axis * math.tau * np.round((reference @ axis - angle) / math.tau))


class SixD(Notation):
    """The matrix's first column and then its second (Zhou et al., arXiv 1812.07035)."""

    def write(self, matrix: Array) -> Array:
        return matrix[:, :2].T.flatten()

    def read(self, numbers: Array) -> Array | None:
        if (length := np.linalg.norm(numbers[:3])) < _SHORTEST:
            return None
        first = numbers[:3] / length
        second = numbers[3:] - first * (first @ numbers[3:])
        if (length := np.linalg.norm(second)) < _SHORTEST:
            return None
        return np.column_stack([first, second / length, np.cross(first, second / length)])


class Euler(Notation):
    """Roll, pitch and yaw about the fixed x, y and z axes, in that order: Rz(yaw) Ry(pitch) Rx(roll)."""

    def write(self, matrix: Array) -> Array:
        # SciPy warns at a pitch of 90 degrees, which is common. Roll takes up whatever yaw is there.
        yaw = math.atan2(matrix[1, 0], matrix[0, 0])
        rest = Rotation.from_rotvec([0, 0, -yaw]).as_matrix() @ matrix
        return np.array([math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), yaw])

    def read(self, numbers: Array) -> Array:
        return np.asarray(Rotation.from_euler("xyz", numbers).as_matrix())

    def nearest(self, numbers: Array, reference: Array) -> Array:
        both = np.array([numbers, numbers * (1, -1, 1) + math.pi])
        both += math.tau * np.round((reference - both) / math.tau)
        return np.asarray(both[np.linalg.norm(both - reference, axis=1).argmin()])


class Unwritten(Notation):
    """For a position alone."""

    def write(self, matrix: Array) -> Array:
        return np.empty(0)

    def read(self, numbers: Array) -> Array:
        return np.eye(3)


NOTATIONS: dict[str, Notation] = {
    "quaternion": Quaternion(),
    "rotvec": RotationVector(),
    "6d": SixD(),
    "euler": Euler(),
    "none": Unwritten(),
}


def angle_between(first: Array, second: Array) -> Array:
    """In radians. Either may be a stack of matrices."""
    return np.asarray(np.arccos(np.clip(((first * second).sum((-2, -1)) - 1) / 2, -1, 1)))


def within(matrix: Array, centre: Array, most_rad: float) -> Array:
    """`matrix`, turned towards `centre` until it is no more than `most_rad` away."""
    if (angle := angle_between(matrix, centre)) <= most_rad:
        return matrix
    turn = Rotation.from_matrix(matrix @ centre.T).as_rotvec()
    return np.asarray(Rotation.from_rotvec(turn * most_rad / angle).as_matrix() @ centre)
