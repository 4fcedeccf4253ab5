"""A slow policy is not evaluated as an instant one without a word, and can be given its own latency."""

import time
from itertools import count

import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.evaluation.folder import read_config
from tests.fakes import Planned, PointRobot

SLOW_S = 0.07


def slow():
    return Planned(lambda request: time.sleep(SLOW_S) or np.zeros((16, 3)))


def evaluate(out, policy, **options):
    return pl.evaluate(PointRobot(), policy, out=out, max_ticks=24, record=False, strategy="sync", **options)


@pytest.mark.parametrize(("latency_ms", "warnings"), [(0, 1), (100, 0), ("measured", 0)])
def test_the_warning_comes_before_the_first_action(latency_ms, warnings, caplog):
    counts = []
    pl.run_episode(
        PointRobot(),
        slow(),
        latency_ms=latency_ms,
        max_ticks=12,
        on_step=lambda step: counts.append(caplog.text.count("treats replies as instant")),
    )
    assert counts[0] == counts[-1] == warnings


def test_a_measured_latency_is_stored_and_a_resume_keeps_it(tmp_path):
    first = evaluate(tmp_path / "run", slow(), episodes=1, latency_ms="measured")
    assert (stored := read_config(tmp_path / "run")["latency_ms"]) >= 1000 * SLOW_S
    assert first.summary.stalled_ticks >= 3
    quick = Planned(lambda request: np.zeros((16, 3)))
    both = evaluate(tmp_path / "run", quick, episodes=2, latency_ms="measured", resume=True)
    assert read_config(tmp_path / "run")["latency_ms"] == stored
    assert both.episodes[0].stalled_ticks == both.episodes[1].stalled_ticks


def test_a_policy_that_is_slow_now_and_then_is_not_measured_as_quick(tmp_path):
    calls = count()
    jittery = Planned(lambda request: time.sleep(SLOW_S * (next(calls) % 3 == 0)) or np.zeros((16, 3)))
    evaluate(tmp_path, jittery, episodes=1, latency_ms="measured")
    assert read_config(tmp_path)["latency_ms"] >= 1000 * SLOW_S
