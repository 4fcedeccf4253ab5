from collections import Counter

import pytest
from msgspec.structs import replace

from policyloop.robot.control.latency import Timing
from policyloop.robot.evaluation.report.findings import Evidence, find, percent
from policyloop.robot.evaluation.report.traces import DatasetStatistics
from policyloop.robot.evaluation.results import Results, summarise
from policyloop.robot.evaluation.statistics import wilson_interval
from tests.runs import SETUP, ended


def words(episodes, dataset=None, latency_ms=0, faults=(), **setup):
    results = Results(
        setup=replace(SETUP, **setup), summary=summarise(episodes), episodes=episodes, faults=list(faults)
    )
    found = find(Evidence(results, {"latency_ms": latency_ms}, dataset or DatasetStatistics()))
    return "\n".join(f"{finding.title}. {finding.detail}" for finding in found)


def taking(ms):
    return Timing(capture_ms=1, encode_ms=0, transfer_ms=0, queue_ms=0, model_ms=ms)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (
            {"dataset": DatasetStatistics(waits=[1] * 8 + [12, 99])},
            "Inference (p90 400 ms) outlasts the chunk (333 ms)",
        ),
        (
            {"dataset": DatasetStatistics(waits=[6])},
            "Inference (p90 200 ms) takes over half of the chunk (333 ms)",
        ),
        ({"dataset": DatasetStatistics(waits=[5])}, "It had no action"),
        (
            {"dataset": DatasetStatistics(waits=[6]), "strategy": "sync"},
            "Inference (p90 200 ms) holds the arm under",
        ),
        (
            {"dataset": DatasetStatistics(waits=[3], stalled_after_alarm=15)},
            "15 of those 19 came straight after an",
        ),
        (
            {"dataset": DatasetStatistics(waits=[12]), "speed_scale": 0.5},
            "Inference (p90 800 ms) outlasts the chunk (667",
        ),
        ({"latency_ms": "0..500"}, "Inference (p90 467 ms) outlasts"),
        ({"clock": "wall"}, "Inference (median 600 ms) outlasts"),
        ({"clock": "virtual"}, "It had no action"),
    ],
)
def test_a_stall_is_blamed_on_what_the_records_show(given, cause):
    episode = ended(ticks=100, stalled_ticks=19, timing=taking(590))
    assert f"The arm stalled on 19% of ticks. {cause}" in words([episode], **given)


def test_a_clean_run_has_one_finding():
    episodes = [
        ended(seed, ticks=100, stalled_ticks=1, clipped_ticks=1, timing=taking(20)) for seed in range(30)
    ]
    assert words(episodes, DatasetStatistics(flags={0: {}})) == "No failure in 30 episodes. "


def test_faults_come_first_and_are_no_failures():
    episodes = [ended(0), ended(1, "timeout"), ended(2, "monitor"), ended(3, "interrupted")]
    fault, failure, *_ = words(episodes, faults=[ended(4, "link_fault", cause="Gone.")]).splitlines()
    assert fault.startswith("A fault cut 1 episode short. 1 link fault.") and fault.endswith("Gone.")
    assert failure == "2 of 3 episodes failed. 1 ran out of time, 1 stopped by the monitor."


def test_a_success_after_a_takeover_is_not_the_policys():
    said = words([ended(seed, policy_calls=1, intervention_ticks=5) for seed in range(3)])
    assert "A teleoperator took over in 3 episodes. 3 of them then succeeded." in said
    assert "anywhere from 0% to 56%" in said and "No failure" not in said
    assert "took over" not in words([ended(intervention_ticks=5)])


def test_the_monitor_is_judged_on_disturbed_and_calm_episodes():
    episodes = [
        ended(0, disturbance_ticks=[10], alarm_ticks=[13]),
        ended(1, "timeout", disturbance_ticks=[10], alarm_ticks=[14]),
        ended(2, alarm_ticks=[5]),
    ]
    said = words(episodes, monitored=True)
    assert "flagged 1 of 2 disturbances" in said and "1 of 1 calm successes had an alarm" in said
    assert "1 of 2 disturbed episodes succeeded. So did 1 of 1 undisturbed ones." in said
    assert "flagged" not in words(episodes)


def test_clips_name_the_joint_and_flags_are_counted():
    recording = DatasetStatistics(clipped=Counter(a=2, b=9), flags={0: {"clipping": ""}})
    said = words([ended(ticks=100, clipped_ticks=10, overruns=2, unreachable_ticks=1)], recording)
    assert "clipped 10% of ticks" in said and "changed b, on 9 ticks" in said
    assert "Quality flags on 1 episode. Clipping in 1." in said
    assert "late on 2 ticks. A tick has 33 ms." in said and "out of reach on 1 tick." in said


def test_only_a_simulated_clock_can_flatter_a_slow_policy():
    slow = [ended(timing=taking(200))]
    assert "really took 200 ms, and the simulation allowed 100 ms" in words(slow, latency_ms=100)
    assert "really took" not in words(slow, latency_ms=200) + words(slow, clock="wall")


def test_what_is_said_of_small_numbers_is_true():
    assert words([]).startswith("No episode has an outcome yet")
    assert "With 100 episodes it is under 20 points wide" in words([ended()])
    assert max(high - low for low, high in (wilson_interval(n, 100) for n in range(101))) < 0.2
    assert [percent(x) for x in (0, 0.001, 0.999, 1)] == ["0%", "under 1%", "over 99%", "100%"]
