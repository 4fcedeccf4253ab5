"""Readings of one instant, from devices that report with different delays.

The method is the observation latency matching of UMI (Chi et al., 2024, arXiv 2402.10329).
"""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from policyloop.hw.cameras.capture import Frame
from policyloop.robot.spec import Array

LONGEST_WAIT_NS = 250_000_000
"""A device further behind than this is frozen, not slow, and the others are not held back for it."""


class Matcher:
    """Keeps a short history of joint states, to look up the one that a late picture shows."""

    def __init__(self) -> None:
        self._states: deque[tuple[int, Array]] = deque()

    def match(
        self, state: Array, state_ns: int, histories: Mapping[str, Sequence[Frame]]
    ) -> tuple[Array, int, dict[str, Frame]]:
        """The state, its time and each camera's frame, at the newest instant that all have reported."""
        self._states.append((state_ns, state))
        while self._states[0][0] < state_ns - 2 * LONGEST_WAIT_NS:
            self._states.popleft()
        newest = [state_ns, *(frames[-1].capture_ns for frames in histories.values())]
        instant_ns = min(stamp for stamp in newest if stamp >= state_ns - LONGEST_WAIT_NS)
        nearest = {
            name: min(frames, key=lambda frame: abs(frame.capture_ns - instant_ns))
            for name, frames in histories.items()
        }
        return self._state_at(instant_ns), max(instant_ns, self._states[0][0]), nearest

    def _state_at(self, instant_ns: int) -> Array:
        offsets_ns = [stamp - instant_ns for stamp, _ in self._states]
        states = np.array([state for _, state in self._states])
        return np.array([np.interp(0, offsets_ns, joint) for joint in states.T], dtype=states.dtype)
