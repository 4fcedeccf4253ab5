"""Intervals for success rates."""

import math

_Z95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% score interval (Wilson, 1927), which stays honest for few trials and near 0 or 1."""
    if trials == 0:
        return 0.0, 1.0
    centre = successes + _Z95**2 / 2
    margin = _Z95 * math.sqrt(successes * (trials - successes) / trials + _Z95**2 / 4)
    total = trials + _Z95**2
    return max(0.0, (centre - margin) / total), min(1.0, (centre + margin) / total)


def share(count: int, total: int) -> str:
    """Such as "47/50 = 94% (84-98%)"."""
    if total == 0:
        return "-"
    low, high = wilson_interval(count, total)
    return f"{count}/{total} = {count / total:.0%} ({100 * low:.0f}-{high:.0%})"
