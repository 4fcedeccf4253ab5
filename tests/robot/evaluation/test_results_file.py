"""A long run, whose `results.json` is not rewritten after every episode."""

import json
from itertools import count
from types import SimpleNamespace

import pytest

from policyloop import ConfigError, EpisodeResult
from policyloop.robot.evaluation import results_file
from policyloop.robot.evaluation.folder import RunLog, StoredRun, open_log
from policyloop.robot.evaluation.results_file import ALWAYS_WHOLE, JOURNAL
from policyloop.robot.evaluation.runner import describe
from tests.commands import results
from tests.fakes import SPEC, creeping, make_loop


@pytest.fixture
def setup(monkeypatch):
    """Each look at the clock takes a second, so a rewrite is due at about every 20th episode."""
    monkeypatch.setattr(results_file, "time", SimpleNamespace(monotonic=count().__next__))
    return describe(make_loop(creeping()))


def fill(log, until):
    for seed in range(len(log.results.episodes), until):
        log.add(EpisodeResult(seed=seed, ticks=1, success=True))


def test_a_follower_sees_each_early_episode_and_then_steady_steps(tmp_path, setup):
    seen = []
    with open_log(tmp_path, setup, SPEC, record=False) as log:
        for episodes in range(1, 206):
            fill(log, episodes)
            seen.append(len(results(tmp_path)["episodes"]))
            assert len(StoredRun(tmp_path).results.episodes) == episodes
    assert seen[:ALWAYS_WHOLE] == list(range(1, ALWAYS_WHOLE + 1))
    assert 4 <= len(set(seen[ALWAYS_WHOLE:])) <= 8
    assert results(tmp_path)["summary"]["successes"] == 205 and not (tmp_path / JOURNAL).exists()


@pytest.mark.parametrize("torn", [b"", b'{"format":1,"ind'])
def test_every_finished_episode_survives_a_crash(tmp_path, setup, torn):
    fill(RunLog(tmp_path, setup, None), 110)
    (journal := tmp_path / JOURNAL).write_bytes(journal.read_bytes() + torn)
    assert len(results(tmp_path)["episodes"]) < 110 == StoredRun(tmp_path).results.summary.successes
    with open_log(tmp_path, setup, SPEC, record=False) as resumed:
        fill(resumed, 115)
    assert [episode["seed"] for episode in results(tmp_path)["episodes"]] == list(range(115))


def test_a_journal_that_outlived_its_rewrite_adds_nothing(tmp_path, setup):
    fill(log := RunLog(tmp_path, setup, None), 110)
    lines = (tmp_path / JOURNAL).read_bytes()
    log.flush()
    (tmp_path / JOURNAL).write_bytes(lines)
    assert len(StoredRun(tmp_path).results.episodes) == 110


def test_a_damaged_journal_is_named(tmp_path, setup):
    fill(RunLog(tmp_path, setup, None), 110)
    (tmp_path / JOURNAL).write_text(json.dumps({"index": "x"}) + "\n")
    with pytest.raises(ConfigError, match=f"{JOURNAL} is damaged"):
        StoredRun(tmp_path)
