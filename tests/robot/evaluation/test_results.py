import pytest
from scipy.stats import binomtest

from policyloop import EpisodeResult
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.evaluation.statistics import wilson_interval


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (47, 50), (200, 200)])
def test_the_interval_agrees_with_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


def test_only_a_prompt_alarm_after_a_disturbance_flags_it():
    summary = summarise(
        [
            EpisodeResult(seed=0, ticks=50, policy_calls=5, disturbance_ticks=[10], alarm_ticks=[13]),
            EpisodeResult(seed=1, ticks=50, policy_calls=5, disturbance_ticks=[10], alarm_ticks=[9, 14]),
            EpisodeResult(seed=2, ticks=50, success=True, alarm_ticks=[4]),
            EpisodeResult(seed=3, ticks=50, success=True),
        ]
    )
    assert (summary.disturbances_flagged, summary.disturbances) == (1, 2)
    assert summary.ticks_to_alarm == [3, 4]
    assert (summary.calm_successes_alarmed, summary.calm_successes) == (1, 2)
    assert summary.calls_per_100_ticks == 5


def test_a_disturbance_that_no_alarm_follows_has_no_delay():
    summary = summarise([EpisodeResult(seed=0, ticks=50, disturbance_ticks=[5, 30], alarm_ticks=[17, 20])])
    assert summary.ticks_to_alarm == [12, None]
