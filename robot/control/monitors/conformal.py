"""Split conformal calibration of an alarm threshold (Angelopoulos and Bates, arXiv 2107.07511)."""

import math
from collections.abc import Sequence

from policyloop.robot.errors import ConfigError

DEFAULT_RATE = 0.1


def episodes_needed(false_alarm_rate: float) -> int:
    return math.ceil(1 / false_alarm_rate - 1 - 1e-9)


def conformal_threshold(peaks: Sequence[float], false_alarm_rate: float) -> float:
    """The score that a new good episode exceeds with at most this probability.

    `peaks` are the highest scores of good episodes that were not trained on and are like the new one.
    """
    if not 0 < false_alarm_rate < 1:
        raise ConfigError(f"false_alarm_rate must lie between 0 and 1, such as 0.1, not {false_alarm_rate}.")
    if len(peaks) < (needed := episodes_needed(false_alarm_rate)):
        raise ConfigError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {needed} held-out good episodes, and "
            f"there are {len(peaks)}. Train on more episodes or with a larger validation_fraction, "
            "or ask for a higher false_alarm_rate."
        )
    rank = math.ceil((len(peaks) + 1) * (1 - false_alarm_rate) - 1e-9)
    return sorted(peaks)[rank - 1]
