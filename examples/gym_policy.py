"""Policies for Gymnasium environments. The first needs nothing more installed:

policyloop eval backend=gym backend.id=MountainCarContinuous-v0 backend.action_kind=joint_delta \
  backend.success=terminated policy=python policy.target=examples/gym_policy.py:rock episodes=2
policyloop eval backend=fetch policy=python policy.target=examples/gym_policy.py:fetch episodes=20
"""

import numpy as np

from policyloop import Request


def rock(request: Request) -> np.ndarray:
    """Pushes the car the way that it is rolling, until it swings over the hill."""
    _position, velocity = request.state
    return np.full((4, 1), 1.0 if velocity >= 0 else -1.0)


def swing_up(request: Request) -> np.ndarray:
    """Pendulum's expert: it pumps energy in, and balances near the top. It needs policy.privileged=true."""
    cos, sin, speed = request.privileged["observation"]
    if cos > 0.85:
        return np.array([-10 * np.arctan2(sin, cos) - 2 * speed])
    return np.array([np.copysign(2.0, speed) * np.clip(15 * (1 - cos) - speed**2 / 2, -1, 1)])


def fetch(request: Request) -> np.ndarray:
    """Picks the block up and carries it to the goal. A row is x, y and z in metres, and an opening."""
    tool, block, opening, goal = request.state[:3], request.state[3:6], request.state[9], request.state[-3:]
    gap = block - tool
    if np.linalg.norm(gap) < 0.015:
        return np.append(goal - block if opening < 0.55 else gap, 0.0)
    hover = 0.05 if np.linalg.norm(gap[:2]) > 0.01 else 0.0
    return np.append(gap + np.array([0, 0, hover]), 1.0)
