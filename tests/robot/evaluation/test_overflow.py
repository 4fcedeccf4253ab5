"""Numbers too large for float32, or for JSON, must leave files that can be read."""

import json

import numpy as np
import pytest

from policyloop import Dataset, EpisodeResult
from policyloop.robot.control.result import Tally
from policyloop.robot.data.audit import audit
from policyloop.robot.data.stats import ColumnSummary
from policyloop.robot.evaluation.folder import RunLog, StoredRun
from policyloop.robot.evaluation.report.site import write_report
from tests.robot.data.recordings import SPEC, steps, write_dataset
from tests.runs import SETUP

LARGEST = float(np.finfo(np.float32).max)


def huge(episode, step):
    step.requested = np.array([1e308, 1e308 * (-1) ** step.tick, -np.inf])
    step.monitor_score, step.monitor_threshold = 1e308, np.inf
    return step


@pytest.mark.filterwarnings("error")
def test_an_action_of_1e308_leaves_results_a_dataset_and_a_report(tmp_path):
    tally = Tally(result := EpisodeResult(seed=0), SPEC)
    for step in steps(0):
        tally.add(huge(0, step))
    write_dataset(tmp_path / "dataset", [0], change=huge, result=lambda _: {"ticks": result.ticks})
    RunLog(tmp_path, SETUP, None).add(result)

    results = StoredRun(tmp_path).results
    assert results.episodes == [result]
    assert result.max_second_difference == results.summary.join_second_difference == LARGEST
    columns = Dataset(tmp_path).columns(0)
    assert columns["trace.requested_action"][1].tolist() == [LARGEST, -LARGEST, -LARGEST]
    assert (columns["trace.monitor_score"][0], columns["trace.monitor_threshold"][0]) == (LARGEST, np.inf)
    assert audit(Dataset(tmp_path)).damage == []
    assert b"null" not in (tmp_path / "dataset/meta/stats.json").read_bytes()
    assert write_report([tmp_path]).exists()


def test_results_that_hold_a_null_open_and_resume(tmp_path):
    RunLog(tmp_path, SETUP, None).add(EpisodeResult(seed=0, joins=3))
    content = json.loads((path := tmp_path / "results.json").read_bytes())
    content["episodes"][0] |= {"max_second_difference": None, "join_second_difference": None}
    path.write_text(json.dumps(content))
    assert StoredRun(tmp_path).results.episodes[0].max_second_difference == LARGEST
    resumed = RunLog(tmp_path, SETUP, None, stored=content["episodes"])
    assert resumed.results.summary.join_second_difference == LARGEST


def test_statistics_of_float64_stay_finite():
    found = ColumnSummary(np.array([1e308, -1e308])).stats()
    assert (found["mean"], found["std"], found["max"]) == ([0], [LARGEST], [LARGEST])
