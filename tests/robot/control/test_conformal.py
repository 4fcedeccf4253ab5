import numpy as np
import pytest

from policyloop import ConfigError
from policyloop.robot.control.monitors.threshold import conformal_threshold


def test_new_episodes_exceed_the_threshold_at_the_rate_asked_for():
    draws = np.random.default_rng(0).exponential(size=(20_000, 20))
    alarms = [row[-1] > conformal_threshold(row[:-1].tolist(), 0.1) for row in draws]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.007)


def test_too_few_episodes_says_how_many_are_needed():
    assert conformal_threshold(range(19), 0.05) == 18
    with pytest.raises(ConfigError, match="at least 19"):
        conformal_threshold(range(18), 0.05)
