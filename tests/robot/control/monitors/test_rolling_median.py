import math

import numpy as np
import pytest

from policyloop.robot.control.monitors.rolling_median import RollingMedian, cosine_score


def alarms(scores):
    trigger = RollingMedian(cooldown=10)
    return [index for index, score in enumerate(scores) if trigger.fires(score)]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9] * 300, []),
        ([0.1] * 30 + [1.0], [30]),
        ([0.1] * 30 + [0.8] * 7, [30, 33, 36]),
        ([0.1 + 0.003 * tick for tick in range(300)], []),
        ([0.1] * 14 + [2.0], []),
        ([0.1] * 30 + [math.nan, 1.0], [31]),
    ],
    ids=["constant", "spike", "step", "drift", "filling", "skipped"],
)
def test_when_it_fires(scores, expected):
    assert alarms(scores) == expected


def test_noise_alone_fires_about_four_times_in_290_ticks():
    rng = np.random.default_rng(0)
    assert 3 < np.mean([len(alarms(rng.normal(0.4, 0.1, 290))) for _ in range(50)]) < 5


def test_the_score_compares_directions_unless_nothing_moves():
    east, north = np.eye(2)
    assert [cosine_score(east, real, 0.1) for real in (3 * east, north, -east, 0 * east)] == [0, 1, 2, 1]
    assert math.isnan(cosine_score(0.01 * east, 0.01 * north, 0.1))
