import numpy as np
import pytest

from policyloop.robot.evaluation.studies.horizon import history_of
from tests.fakes import Planned, play, ticking

PAUSE = 4


@pytest.mark.parametrize("horizon", [1, 3, 16])
def test_the_context_is_the_latest_ticks_at_any_horizon(horizon):
    policy = ticking(history=tuple(history_of(5)))
    play(policy, horizon=horizon)
    assert [request.tick for request in policy.requests] == list(range(0, 40, horizon))
    for request in policy.requests:
        shown = [frame.images["eye"][0, 0, 0] for frame in request.history]
        assert shown == [max(tick, 0) for tick in range(request.tick - 4, request.tick + 1)]


@pytest.mark.parametrize("horizon", [1, PAUSE, PAUSE + 1, 16])
def test_a_memoryless_copy_of_a_pausing_expert_needs_a_horizon_beyond_the_pause(horizon):
    shown = np.array([0, *[0] * PAUSE, 1, 2, 3, *[3] * 16], float)

    def copy(request):
        start = np.flatnonzero(shown == request.state[0])[0] + 1
        return np.outer(shown[start : start + 16], [1, 0, 0])

    _, steps = play(Planned(copy), horizon=horizon)
    assert steps[-1].sent[0] == (3 if horizon > PAUSE else 0)
