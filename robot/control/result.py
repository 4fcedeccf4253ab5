"""What is kept of an episode, summed up as it runs."""

from collections import deque
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from policyloop.robot.control.latency import Timing
from policyloop.robot.errors import StopReason
from policyloop.robot.spec import RobotSpec
from policyloop.robot.step import LARGEST, Step

if TYPE_CHECKING:
    _Jerk = float
else:
    _Jerk = float | None  # Older files hold null for one that overflowed. `__post_init__` replaces it.


def _bounded(jerk: float | None) -> float:
    """JSON has neither infinity nor NaN."""
    return jerk if jerk is not None and jerk <= LARGEST else LARGEST


class EpisodeResult(Struct, kw_only=True):
    seed: int
    success: bool = False
    stop_reason: StopReason = StopReason.INTERRUPTED
    cause: str = ""
    """Words for the stop reason, where there is more to say."""
    judged: bool = True
    """False if it ended without an outcome on an arm, and nobody was asked for one."""
    instruction: str = ""
    """The first one."""
    instruction_changes: list[tuple[int, str]] = []
    """The tick and the text of each later one."""
    reward: float | None = None
    """The sum over the episode, where the backend has rewards."""
    terminated: bool = False
    """The task was decided."""
    truncated: bool = False
    """It was cut off with the task undecided."""
    milestone: int = 0
    """The last milestone that the operator saw it reach, counted from 1."""
    ticks: int = 0
    policy_calls: int = 0
    """Voided requests included, warm-up not."""
    stalled_ticks: int = 0
    """Ticks with no action to execute, after the first chunk arrived."""
    late_replies: int = 0
    """Replies that took longer than the delay that the policy was told, and were cross-faded in."""
    clipped_ticks: int = 0
    unreachable_ticks: int = 0
    intervention_ticks: int = 0
    alarm_ticks: list[int] = []
    alarm_causes: list[str] = []
    """The verdict and the reason for each of those."""
    monitor_notice: str = ""
    """The monitor's standing remark when the episode ended."""
    disturbance_ticks: list[int] = []
    max_second_difference: _Jerk = 0.0
    """Of the requested actions, grippers aside, after the first: the size of the worst jerk."""
    joins: int = 0
    """How often one chunk's action followed another's."""
    join_second_difference: _Jerk = 0.0
    """The same measure at those joins alone, as their mean."""
    timing: Timing | None = None
    """The medians over its replies."""
    rate_hz: float | None = None
    """Ticks a second, as achieved on the wall clock."""
    overruns: int = 0
    device_counts: dict[str, int] = {}
    """Errors that the backend recovered from, such as retried reads."""

    def __post_init__(self) -> None:
        self.max_second_difference = _bounded(self.max_second_difference)
        self.join_second_difference = _bounded(self.join_second_difference)

    @property
    def taken_over(self) -> bool:
        """Whether a teleoperator took the arm from a policy. Plain teleoperation is no takeover."""
        return self.intervention_ticks > 0 and self.policy_calls > 0

    @property
    def unaided_success(self) -> bool:
        return self.success and not self.taken_over


class Tally:
    """Adds steps to a result."""

    def __init__(self, result: EpisodeResult, robot: RobotSpec) -> None:
        self._result = result
        self._arm = robot.arm_mask.tolist()
        self._requested: deque[list[float]] = deque(maxlen=3)
        self._chunk = -1
        self._ticks_since_join = 2
        self._join_peak = self._joins_total = 0.0
        self._last_ns: int | None = None
        self._periods = self._elapsed_ns = 0

    def note_time(self, now_ns: int) -> None:
        if self._last_ns is not None:
            self._periods += 1
            self._elapsed_ns += now_ns - self._last_ns
            self._result.rate_hz = self._periods * 1e9 / self._elapsed_ns
        self._last_ns = now_ns

    def skip_time(self) -> None:
        """Leave a pause out of the rate."""
        self._last_ns = None

    def add(self, step: Step) -> None:
        result = self._result
        result.ticks += 1
        result.clipped_ticks += step.clipped
        result.unreachable_ticks += step.unreachable
        result.intervention_ticks += step.intervention
        if step.reward is not None:
            total = np.nan_to_num(
                (result.reward or 0.0) + float(step.reward)
            )  # JSON has only finite numbers.
            result.reward = float(np.clip(total, -LARGEST, LARGEST))
        self._note_instruction(step)
        if step.alarm:
            result.alarm_ticks.append(step.tick)
        if step.observation.disturbed:
            result.disturbance_ticks.append(step.tick)
        if self._requested or not step.stalled:
            result.stalled_ticks += step.stalled
            self._note_join(step)
            self._note_smoothness(list(compress(step.requested.tolist(), self._arm)))

    def _note_instruction(self, step: Step) -> None:
        result = self._result
        if step.instruction is not None and not step.tick:
            result.instruction = step.instruction
        last = result.instruction_changes[-1][1] if result.instruction_changes else result.instruction
        if step.instruction is not None and step.instruction != last:
            result.instruction_changes.append((step.tick, step.instruction))

    def _note_join(self, step: Step) -> None:
        self._ticks_since_join += 1
        if step.chunk >= 0:
            if self._chunk not in (-1, step.chunk):
                self._result.joins += 1
                self._joins_total += self._join_peak
                self._ticks_since_join, self._join_peak = 0, 0.0
            self._chunk = step.chunk

    def _note_smoothness(self, requested: list[float]) -> None:
        self._requested.append(requested)
        if len(self._requested) == 3:
            rows = zip(*self._requested, strict=True)
            jerk = max([_bounded(abs(c - 2 * b + a)) for a, b, c in rows], default=0.0)
            self._result.max_second_difference = max(self._result.max_second_difference, jerk)
            if self._ticks_since_join < 2:  # These two second differences span the join.
                self._join_peak = max(self._join_peak, jerk)
                mean = (self._joins_total + self._join_peak) / self._result.joins
                self._result.join_second_difference = _bounded(mean)
