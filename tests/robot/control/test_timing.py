import numpy as np
import pytest

from policyloop import ConfigError
from policyloop.robot.control import clocks
from policyloop.robot.control.latency import DelayForecast, Latency, to_ticks


def test_latency_is_rounded_up_to_ticks():
    assert [to_ticks(ms / 1000, 30) for ms in (0, 1, 100, 101, 300)] == [0, 1, 3, 4, 9]


@pytest.mark.parametrize(
    ("text", "mean", "spread"), [(80, 80, 0), ("50..200", 125, 43.3), ("100+-20", 100, 20)]
)
def test_distributions(text, mean, spread):
    rng, latency = np.random.default_rng(0), Latency.parse(text)
    draws = 1000 * np.array([latency.draw_s(rng) for _ in range(4000)])
    np.testing.assert_allclose([draws.mean(), draws.std()], [mean, spread], atol=2)
    assert np.quantile(draws, 0.9) == pytest.approx(1000 * latency.p90_s, abs=2)


@pytest.mark.parametrize("text", [-1, "fast", "200..50", float("nan")])
def test_a_bad_latency_lists_the_forms(text):
    with pytest.raises(ConfigError, match="uniform"):
        Latency.parse(text)


def test_the_forecast_forgets_a_spike():
    forecast = DelayForecast(3)
    for delay in [3] * 15 + [30]:
        forecast.record(delay)
    assert (forecast.likely, forecast.worst) == (3, 30)
    for _ in range(20):
        forecast.record(3)
    assert forecast.worst == 3


class Watch:
    now = 0.0

    def monotonic_ns(self):
        return round(1e9 * self.now)

    def sleep(self, seconds):
        self.now += seconds + 0.004


def test_the_wall_clock_neither_drifts_nor_bursts():
    clock, starts = clocks.WallClock(10, source=(watch := Watch())), []
    for tick in range(104):
        clock.advance(0.1)
        starts.append(watch.now)
        watch.now += 0.55 if tick == 100 else 0.03
    assert starts[100] == pytest.approx(10.004)
    assert np.diff(starts[101:]).min() > 0.099
    assert clock.overruns == 1
