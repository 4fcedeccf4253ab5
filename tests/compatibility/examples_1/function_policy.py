"""A policy as a plain function:

policyloop eval policy=python policy.target=examples/function_policy.py:wave episodes=1
"""

import numpy as np

from robot import Request


def wave(request: Request, swing: float = 0.3) -> np.ndarray:
    """Swings the first joint about where it started. `request.images` and `.instruction` are there too."""
    start = request.memory.setdefault("start", request.state.copy())
    rows = np.tile(start, (16, 1))
    rows[:, 0] += swing * np.sin((request.tick + np.arange(16)) / 10)
    return rows
