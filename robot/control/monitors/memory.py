"""What the good episodes looked like, to tell how far a task has got and whether the scene is still theirs.

A missed grasp or an arm that hovers is no surprise from one frame to the next. It shows as a task that goes
backwards or stands still, judged by when in their episodes the most similar good moments came.
"""

import io
import math
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_atomically
from policyloop.robot.spec import Array

FILE = "monitor_memory.npz"
MOMENTS = 2048
_COMPONENTS, _NEIGHBOURS = 32, 9
_MARGIN_CELLS = 4
"""Left out at each edge, where people pass."""
_LEAST_CORRELATION = 0.5
_SLOWEST_PACE = 0.5
"""A task that advances at this share of its usual pace loses no time."""
_SMOOTHING_S = 0.1
_NEW_ROUND = 0.7
"""A jump back by this share of the task is the start of its next round."""


class Memory(NamedTuple):
    """A sample of the good episodes. Pictures are (camera, 3, row, column) features."""

    typical: Array
    variation: Array
    """Of each cell."""
    axes: Array
    """The pictures' principal axes, scaled so that pictures and joints count alike."""
    joint_weights: Array
    moments: Array
    """(axis and joint, moment)"""
    phases: Array
    """The share of its episode that had passed at each moment. All are 0 if the moments do not tell it."""

    @classmethod
    def fit(cls, pictures: Array, states: Array, phases: Array, episodes: Array) -> Self:
        typical = pictures.mean(0)
        coarse = _coarse(pictures - typical)
        axes = np.linalg.eigh(coarse @ coarse.T)[1][:, -_COMPONENTS:].T @ coarse
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-6
        axes /= np.linalg.norm((coarse @ axes.T).std(0)) + 1e-3
        # A joint that stood still in the recordings must not look far off when it rests a little elsewhere.
        spreads = np.maximum(states.std(0), 0.5 * states.std(0).mean()) + 1e-4
        weights = 1 / (spreads * math.sqrt(len(spreads)))
        moments = np.hstack([coarse @ axes.T, states * weights])
        phases = phases.astype(np.float32) * _tell_the_phase(moments, phases, episodes)
        return cls(typical, pictures.std(0) + 0.05, axes, weights, moments.T.copy(), phases)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            with (folder / FILE).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return cls(*(arrays[name] for name in cls._fields))
        except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
            raise ConfigError(f"{folder / FILE} is missing or damaged: {error}") from error

    def save(self, folder: Path) -> None:
        np.savez_compressed(buffer := io.BytesIO(), **self._asdict())
        write_atomically(folder / FILE, buffer.getvalue())

    def compare(self, picture: Array, state: Array, visible: Array) -> tuple[float, Array]:
        """The phase of this moment, and for each camera how far its picture is from the typical one."""
        offset = (picture - self.typical) * visible
        # Unlike a matrix product, einsum starts no threads beside the control loop.
        seen = np.einsum("ij,j", self.axes, _coarse(offset[None])[0])
        phase = _phase(np.concatenate([seen, state * self.joint_weights]), self.moments, self.phases)
        return phase, np.log1p(np.abs(offset) / self.variation).mean((1, 2, 3))


class Setback:
    """The share of a task's usual time that has been lost of late, as a cumulative sum (Page, 1954)."""

    def __init__(self, rate_hz: float, episode_s: float) -> None:
        self._due = _SLOWEST_PACE / (rate_hz * episode_s)
        self._blend = -math.expm1(-1 / (rate_hz * _SMOOTHING_S))
        self.reset()

    def reset(self) -> None:
        self._lost, self._phase = 0.0, math.inf

    def add(self, phase: float, waited: bool) -> float:
        """Time in which the arm `waited` for a plan is not the policy's fault."""
        if phase < self._phase - _NEW_ROUND:
            self._lost, self._phase = 0.0, phase
        gain = self._blend * (phase - self._phase)
        self._phase += gain
        self._lost = max(0.0, self._lost + self._due * (not waited) - gain)
        return self._lost


def _phase(moment: Array, moments: Array, phases: Array) -> float:
    gaps = moments - moment[:, None].astype(np.float32)
    nearest = np.einsum("ij,ij->j", gaps, gaps).argpartition(_NEIGHBOURS)[:_NEIGHBOURS]
    return float(np.sort(phases[nearest])[_NEIGHBOURS // 2])


def _tell_the_phase(moments: Array, phases: Array, episodes: Array) -> bool:
    """Whether other episodes tell when a moment came. In walking or stirring, all moments look alike."""
    tried = [
        index for index in range(0, len(moments), 4) if (episodes != episodes[index]).sum() > _NEIGHBOURS
    ]
    others = (episodes != episodes[index] for index in tried)
    told = [
        _phase(moments[index], moments[each].T, phases[each])
        for index, each in zip(tried, others, strict=True)
    ]
    return len(set(told)) > 1 and bool(np.corrcoef(told, phases[tried])[0, 1] > _LEAST_CORRELATION)


def _coarse(pictures: Array) -> Array:
    inner = pictures[..., _MARGIN_CELLS:-_MARGIN_CELLS, _MARGIN_CELLS:-_MARGIN_CELLS]
    rows = inner[..., ::2, :] + inner[..., 1::2, :]
    return np.asarray(rows[..., ::2] + rows[..., 1::2]).reshape(len(pictures), -1)
