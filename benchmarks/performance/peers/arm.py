"""The mock arm. Reactions and stalls are measured here, from nothing but the commands that it gets."""

import threading
import time

import numpy as np

from benchmarks.performance.peers.workload import CUES, RAD_PER_LEVEL, RATE_HZ, Scene, Workload
from policyloop.robot.spec import Array

_LEAD_IN_S = (0.3, 1.1)
_SPACING_S = 1.25
"""Between changes of one cue. Every contender plans more often, so no plan spans two of them."""
_NOTICED = 0.01
"""A command is based on a change once it has gone this share of the way, so a blend counts from its start."""


class MockArm:
    """It is at once where it was sent, and its cameras have no delay.

    Each cue rises by one level, `changes` times. The moments are random, are the same for the same `seed`,
    and count from the first command that moves the arm.
    """

    def __init__(self, workload: Workload, seed: int, changes: int) -> None:
        rng = np.random.default_rng(seed)
        # One cue in each slice of the spacing, so that few changes cover a contender's cycle evenly.
        phases = (np.arange(CUES) + rng.random(CUES)) / CUES
        self._changes_s = rng.uniform(*_LEAD_IN_S) + _SPACING_S * (np.arange(changes)[:, None] + phases)
        self._answers_s = np.full_like(self._changes_s, np.inf)
        self._noticed_rad = RAD_PER_LEVEL * (np.arange(changes)[:, None] + _NOTICED)
        self._scene, self._levels = workload.scene(), np.zeros(CUES, int)
        self._moves_s: list[float] = []
        self.workload = workload
        self.finished = threading.Event()

    def observe(self) -> Scene:
        if self._moves_s:
            levels = (self._changes_s <= time.monotonic() - self._moves_s[0]).sum(axis=0)
            if not np.array_equal(levels, self._levels):
                self._scene, self._levels = self._scene.with_cues(levels), levels
        return self._scene

    def command(self, action: Array) -> None:
        now_s, pose = time.monotonic(), np.array(action, np.float32)
        if pose[0] != self._scene.state[0]:
            self._moves_s.append(now_s)
            answered = (pose[1:] > self._noticed_rad) & np.isinf(self._answers_s)
            self._answers_s[answered] = now_s - self._moves_s[0]
        self._scene = Scene(pose, self._scene.images)
        if np.isfinite(self._answers_s).all():
            self.finished.set()

    def reactions_s(self) -> list[float]:
        reactions_s = (self._answers_s - self._changes_s).ravel()
        if not (np.isfinite(reactions_s) & (reactions_s >= self.workload.model_s)).all():
            raise RuntimeError(f"A change went unanswered, or was answered before a plan: {reactions_s} s.")
        return list(reactions_s.tolist())

    def ticks(self) -> tuple[int, int]:
        """How many ticks stalled, and of how many. A repeated command and a missing one count alike."""
        gaps = np.maximum(1, np.round(np.diff(self._moves_s) * RATE_HZ))
        return int((gaps - 1).sum()), int(gaps.sum())
