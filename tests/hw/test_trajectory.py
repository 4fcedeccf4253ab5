"""Whatever waypoints come, and whenever they stop, the setpoints keep their limits."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from policyloop.hw.lab.trajectory import Limits, Reference, Smoother

PERIOD_S, LIMITS = 0.008, Limits([1.5], [5.0], [500.0])
WAYPOINT = st.tuples(st.floats(-0.3, 0.3), st.integers(-5, 20), st.integers(1, 30))
"""Its position, in how many cycles it is due, and after how many the next comes."""


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(WAYPOINT, min_size=1, max_size=20))
def test_it_keeps_its_limits_and_ends_at_the_last_waypoint_without_passing_any(waypoints):
    reference, smoother = Reference(np.zeros(1)), Smoother(LIMITS, PERIOD_S, np.zeros(1))
    path = [np.zeros(1)] * 3
    for position, due, cycles in [*waypoints, (waypoints[-1][0], 0, 150)]:
        reference.head_for(np.array([position]), len(path) + due, len(path))
        for _ in range(cycles):
            path.append(smoother.step(reference.at(len(path))))
    positions = np.ravel(path)
    for order, (limit,) in enumerate(LIMITS, 1):
        assert np.abs(np.diff(positions, order)).max() <= 1.0001 * limit * PERIOD_S**order
    visited = [0, *(position for position, _, _ in waypoints)]
    assert min(visited) - 1e-6 <= positions.min() and positions.max() <= max(visited) + 1e-6
    assert abs(positions[-1] - waypoints[-1][0]) < 1e-7
