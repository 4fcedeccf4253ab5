"""The typical start of a set of episodes, for `PolicySpec.start_state`."""

import numpy as np

from policyloop.robot.spec import Array

_MOST_EPISODES = 1000
"""Every pair of starts is compared, so a larger set is thinned evenly."""


def typical_start(starts: Array, spans: Array) -> tuple[float, ...]:
    """The one of `starts` (episode, channel) that is closest to the nearest half of the others.

    An arm is moved there, so it must be a pose that occurred: a mean or a median by joint can fall between
    two clusters, or inside the table. Ignoring the far half keeps outliers from pulling it to a cluster's
    edge. Each channel is measured as a share of its entry in `spans`, so that its unit does not matter.
    """
    starts = starts[:: -(-len(starts) // _MOST_EPISODES)]
    scaled = starts / np.where(spans > 0, spans, 1.0)
    half = len(starts) // 2 + 1
    spreads = [np.sort(np.linalg.norm(scaled - start, axis=1))[:half].sum() for start in scaled]
    return tuple(starts[np.argmin(spreads)].tolist())
