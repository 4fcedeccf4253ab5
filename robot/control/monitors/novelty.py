"""How far a moment is from those of the good episodes.

A missed grasp or an arm that hovers is no surprise from one frame to the next, but no good episode looks
like it. The measure is the distance to the nearest neighbours (Sun et al., arXiv 2204.06507).
"""

import io
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_atomically
from policyloop.robot.spec import Array

FILE = "monitor_memory.npz"
MOMENTS = 2048
_COMPONENTS, _NEIGHBOURS = 32, 5
_MARGIN_CELLS = 4
"""Left out at each edge, where people pass."""


class Memory(NamedTuple):
    """A sample of the good episodes. Pictures are (camera, 3, row, column) features."""

    typical: Array
    variation: Array
    """Of each cell."""
    axes: Array
    """The pictures' principal axes, scaled so that pictures and joints count alike."""
    joint_weights: Array
    moments: Array
    """(moment, axis and joint)"""

    @classmethod
    def fit(cls, pictures: Array, states: Array) -> Self:
        typical = pictures.mean(0)
        coarse = _coarse(pictures - typical)
        axes = np.linalg.eigh(coarse @ coarse.T)[1][:, -_COMPONENTS:].T @ coarse
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-6
        axes /= np.linalg.norm((coarse @ axes.T).std(0)) + 1e-3
        # A joint that stood still in the recordings must not look far off when it rests a little elsewhere.
        spreads = np.maximum(states.std(0), 0.5 * states.std(0).mean()) + 1e-4
        weights = 1 / (spreads * np.sqrt(len(spreads), dtype=np.float32))
        return cls(
            typical, pictures.std(0) + 0.05, axes, weights, np.hstack([coarse @ axes.T, states * weights])
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            with np.load(folder / FILE, allow_pickle=False) as arrays:
                return cls(*(arrays[name] for name in cls._fields))
        except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
            raise ConfigError(f"{folder / FILE} is missing or damaged: {error}") from error

    def save(self, folder: Path) -> None:
        np.savez(buffer := io.BytesIO(), **self._asdict())
        write_atomically(folder / FILE, buffer.getvalue())

    def compare(self, picture: Array, state: Array, visible: Array) -> tuple[float, Array]:
        """The novelty of this moment, and for each camera the strangeness of its whole picture."""
        offset = (picture - self.typical) * visible
        # Unlike a matrix product, einsum starts no threads beside the control loop.
        moment = np.concatenate(
            [np.einsum("ij,j", self.axes, _coarse(offset[None])[0]), state * self.joint_weights]
        )
        gaps = self.moments - moment
        squares = np.einsum("ij,ij->i", gaps, gaps)
        nearest = np.partition(squares, _NEIGHBOURS)[:_NEIGHBOURS]
        return float(np.sqrt(nearest).mean()), np.log1p(np.abs(offset) / self.variation).mean((1, 2, 3))


def _coarse(pictures: Array) -> Array:
    inner = pictures[..., _MARGIN_CELLS:-_MARGIN_CELLS, _MARGIN_CELLS:-_MARGIN_CELLS]
    rows = inner[..., ::2, :] + inner[..., 1::2, :]
    return np.asarray(rows[..., ::2] + rows[..., 1::2]).reshape(len(pictures), -1)
