from dataclasses import replace

import numpy as np
import pytest

from policyloop import Dataset
from policyloop.robot.data.quality import FLAGS, Quality, assess
from policyloop.robot.data.recorder import Recorder
from tests.robot.data.recordings import SPEC, make_step

TICKS = np.arange(100)
PERIOD_NS = 33_333_333


def during(start, stop):
    return (start <= TICKS) & (stop > TICKS)


def judged(changes=(), overruns=0, length=100):
    never = during(0, 0)
    columns = {
        "observation.state": TICKS[:, None] * [0.02, 0.0],
        "trace.capture_ns": TICKS * PERIOD_NS,
        "trace.skew_ns": np.full(100, PERIOD_NS // 2),
        "trace.repeated": never,
        "trace.stalled": during(0, 20),  # The wait for the first chunk.
        "trace.clipped": never,
    } | dict(changes)
    return assess({key: values[:length] for key, values in columns.items()}, {"overruns": overruns}, 30)


def test_a_clean_episode_has_no_flags():
    assert judged() == Quality({}, ())


@pytest.mark.parametrize(
    ("flag", "column", "values", "evidence"),
    [
        ("stale", "capture_ns", TICKS // 2 * PERIOD_NS, "50 of 100 ticks, up to 1 in a row"),
        ("repeated", "repeated", during(40, 48), "8 of 100 ticks, up to 8 in a row"),
        ("skew", "skew_ns", during(0, 30) * 2 * PERIOD_NS, "30 of 100 ticks, up to 30 in a row"),
        ("stalls", "stalled", during(0, 5) | during(91, 100), "9 of 100 ticks, up to 9 in a row"),
        ("stalls", "stalled", during(0, 100), "100 of 100 ticks, up to 100 in a row"),
        ("clipping", "clipped", TICKS % 9 == 1, "11 of 100 ticks, up to 1 in a row"),
    ],
)
def test_each_symptom_raises_its_own_flag(flag, column, values, evidence):
    assert judged({f"trace.{column}": values}).flags == {flag: evidence}


def test_overruns_and_short_episodes():
    assert list(judged(overruns=1).flags) == ["overruns"]
    assert judged(length=29).flags == {"short": "0.97 s"}
    assert judged(length=30).flags == {}


def test_what_is_rare_brief_or_harmless_is_not_flagged():
    assert not judged({"trace.clipped": during(10, 17) | during(50, 53)}).flags
    assert not judged({"trace.repeated": during(1, 100), "observation.state": np.ones((100, 2))}).flags


def test_a_foreign_episode_is_judged_only_by_its_length():
    quality = assess({"action": np.zeros((3, 2))}, None, 30)
    assert (*quality.unjudged, *quality.flags) == FLAGS


def test_the_recorder_notes_a_frozen_and_a_late_camera(tmp_path):
    frozen = make_step(0, 3).observation.images["wrist"]
    with Recorder(tmp_path, SPEC) as recorder:
        recorder.begin("")
        for tick in range(6):
            step, now_ns = make_step(0, tick), 10**9 + tick * PERIOD_NS
            late_ns = now_ns - tick * 10**7
            seen = replace(
                step.observation,
                images=step.observation.images | ({"wrist": frozen} if tick > 3 else {}),
                capture_ns=late_ns,
                image_ns={"front": late_ns, "wrist": late_ns},
                state_ns=now_ns,
            )
            recorder.add(replace(step, observation=seen))
        recorder.commit({})
    columns = Dataset(tmp_path).columns(0)
    assert columns["trace.repeated"].tolist() == [False] * 4 + [True] * 2
    assert columns["trace.skew_ns"].tolist() == [tick * 10**7 for tick in range(6)]
    assert {"repeated", "skew"} <= set(assess(columns, {}, 30).flags)
