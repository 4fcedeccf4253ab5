"""The record of one tick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from policyloop.robot.backend import Observation
from policyloop.robot.policy import Option
from policyloop.robot.spec import Array

LARGEST = 3.4028234663852886e38
"""The largest float32. A step's numbers are recorded and summed up within this, so none can overflow."""


@dataclass(slots=True, kw_only=True)
class Step:
    """What was seen, requested and sent at one tick. Actions are in the order of `RobotSpec.action`."""

    tick: int
    observation: Observation
    requested: Array
    """The action that reached the safety stage; on a stall, the one that holds the arm."""
    sent: Array
    """The action that left it."""
    command: Array = None  # type: ignore[assignment]  # Only a step that is made by hand has none.
    """`sent` in the backend's own terms. The two differ under an action space."""
    uncorrected: Array | None = None
    """The policy's own action, where a corrector changed it into `requested`."""
    chunk: int = -1
    """Which of the episode's requests, counted from 0, predicted this action; -1 if none did."""
    row: int = -1
    observation_age: int = -1
    """Ticks since the observation that the action was predicted from; -1 if there was none."""
    monitor_score: float = math.nan
    """NaN where no monitor scored this tick."""
    monitor_threshold: float = math.nan
    surprise: Mapping[str, Array] | None = None
    """Where the monitor was surprised in this tick's images, as in `Finding.surprise`."""
    asked: bool = False
    """A request went to the policy."""
    stalled: bool = False
    """There was no action to execute. This includes the wait for an episode's first chunk."""
    clipped: bool = False
    unreachable: bool = False
    """The action was out of reach, so the arm held."""
    intervention: bool = False
    """A teleoperator drove the arm, and not the policy."""
    alarm: bool = False
    alarm_cause: str = ""
    """The monitor's verdict and its reason, if there was an alarm."""
    calls_operator: bool = False
    """The monitor stopped the arm at this tick, and asked for the operator."""
    success: bool = False
    """The observation after this action showed the task done."""
    reward: float | None = None
    """What this action earned, where the backend has rewards."""
    terminated: bool = False
    """The episode ended after this action because the task was decided, for better or worse."""
    truncated: bool = False
    """The episode ended after this action with the task undecided, as at a time limit."""
    instruction: str | None = None
    """The one in force at this tick. None, in a step that is made by hand, stands for the episode's."""
    extras: Mapping[str, Option] = field(default_factory=dict)
    """The values that the policy returned with the chunk that this action is from."""
