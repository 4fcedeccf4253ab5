import numpy as np
import pytest

from policyloop import ConfigError
from policyloop.robot.control.monitors.threshold import (
    Calibration,
    Scale,
    conformal_threshold,
    episode_rate,
    tolerance_limit,
)


def test_new_episodes_exceed_the_threshold_at_the_rate_asked_for():
    draws = np.random.default_rng(0).exponential(size=(20_000, 20))
    alarms = [row[-1] > conformal_threshold(row[:-1].tolist(), 0.1) for row in draws]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.007)


def test_too_few_episodes_says_how_many_are_needed():
    assert conformal_threshold(range(19), 0.05) == 18
    with pytest.raises(ConfigError, match="at least 19"):
        conformal_threshold(range(18), 0.05)


@pytest.mark.parametrize(
    ("episodes", "rate"), [(4, 0.1), (8, 0.1), (8, 0.01), (22, 0.1), (100, 0.1), (8, 0.5)]
)
def test_a_tolerance_limit_keeps_the_rate_in_nine_fits_of_ten(episodes, rate):
    rng = np.random.default_rng(0)
    limits = np.array([tolerance_limit(rng.lognormal(0, 0.1, episodes).tolist(), rate) for _ in range(2000)])
    true_limit = np.quantile(rng.lognormal(0, 0.1, 10**6), 1 - rate)
    assert 0.88 <= np.mean(limits >= true_limit) < 0.995


def test_with_enough_episodes_that_holds_for_heavy_tails_too():
    peaks = np.random.default_rng(0).pareto(1, (2000, 60))
    assert 0.9 <= np.mean([tolerance_limit(row.tolist(), 0.1) >= 9 for row in peaks]) < 0.97


def test_a_lower_rate_never_lowers_the_limit():
    peaks = np.random.default_rng(1).lognormal(0, 0.3, 30).tolist()
    limits = [tolerance_limit(peaks, rate) for rate in np.geomspace(0.999, 1e-6, 200)]
    assert limits == sorted(limits)


def test_a_rate_a_minute_depends_on_how_long_the_fitted_episodes_were():
    assert episode_rate(0.5, 12) == pytest.approx(1 - np.exp(-0.1))
    assert episode_rate(100, 600) < 1


def test_measures_of_any_size_and_spread_share_the_alarms():
    draw = np.random.default_rng(0).lognormal
    scale = Scale.fit(draw([0, 3], [0.07, 0.5], (500, 2)))
    shares = (scale.scores(draw([0, 3], [0.07, 0.5], (20_000, 2))) > 1.15).mean(0)
    assert shares == pytest.approx([0.08, 0.08], abs=0.025)
    assert scale.scores(scale.measures(1.15)) == pytest.approx([1.15, 1.15])


def test_recalibration_follows_a_scene_that_scores_higher():
    rng = np.random.default_rng(0)
    calibration = Calibration(rng.lognormal(0, 0.08, 8).tolist(), 0.1)
    fitted, later, alarms = calibration.limit, rng.lognormal(0.2, 0.08, 300), []
    for peak in later:
        alarms.append(peak > calibration.limit)
        calibration.add(peak)
    assert np.mean(later > fitted) > 0.4
    assert np.mean(alarms) < 0.1


def test_successes_with_real_trouble_cannot_blind_the_monitor():
    calibration = Calibration(np.random.default_rng(0).lognormal(0, 0.08, 8).tolist(), 0.1)
    fitted = calibration.limit
    calibration.add(100.0)
    assert fitted < calibration.limit < 1.1 * fitted
    assert not calibration.is_exhausted
    for _ in range(100):
        calibration.add(100.0)
    assert calibration.is_exhausted
    assert calibration.limit == pytest.approx(1.35 * fitted)
