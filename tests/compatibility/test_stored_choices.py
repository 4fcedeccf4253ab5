"""Runs with other group choices resume and take overrides, whether they stored those choices or not."""

import shutil
from pathlib import Path

import pytest

from policyloop.robot.cli.main import main
from policyloop.robot.config.compose import choices_of, compose, to_plain
from policyloop.robot.evaluation.folder import StoredRun, require_usable
from policyloop.robot.evaluation.resuming import pin_run
from policyloop.robot.evaluation.runs import stored_config

HERE = Path(__file__).parent
SHORT = "episodes=1 max_ticks=6 record=false"
TYPED = {
    "format_1/choices/a": "monitor=latent strategy=async",
    "format_1/choices/b": "task=push policy=expert strategy=sync monitor=full disturbance=bump "
    "mapping=lerobot_degrees",
    "format_1/choices/c": "task=conveyor policy=expert strategy=ensemble monitor=rules monitor.camera=null "
    "workspace=box workspace.floor=0.001",
    "format_2/run": "task=push policy=expert strategy=async monitor=rules",
}


@pytest.fixture(params=TYPED)
def run(request, tmp_path, monkeypatch):
    """A copy of the run's folder, and the keys that made it."""
    monkeypatch.chdir(tmp_path)
    folder = Path(Path(request.param).name)
    shutil.copytree(HERE / request.param, folder)
    return folder, f"{TYPED[request.param]} {SHORT} out={folder}".split()


def test_the_stored_file_equals_the_original_command(run):
    folder, typed = run
    original, stored = compose("eval", typed), compose("eval", ["--config", f"{folder}/config.yaml"])
    assert choices_of(stored) == choices_of(original)
    for config in (original, stored):
        pin_run(config, folder)  # As a resume does, since these runs had the checkpoints of 0.1.0.
        require_usable(folder, stored_config(config, folder), resume=True)


def test_overrides_reach_every_copy(run):
    folder, typed = run
    more = ["task=pick_place" if "task=push" in typed else "task=push", "disturbance=slip", "strategy=rtc"]
    more += ["safety.stale_limit_s=3", "policy.path=mine" if "monitor=latent" in typed else "policy.rows=16"]
    stored = compose("eval", ["--config", f"{folder}/config.yaml", *more])
    assert to_plain(stored) == to_plain(compose("eval", [*typed, *more]))


@pytest.mark.slow
def test_it_resumes_by_its_file_and_by_its_command(run):
    folder, typed = run
    if "policy=expert" not in typed:
        pytest.importorskip("torch")
    shutil.copytree(folder, "again")
    assert main(["eval", "--config", f"{folder}/config.yaml", "resume=true", "episodes=2"]) == 0
    assert main(["eval", *typed, "out=again", "resume=true", "episodes=2"]) == 0
    for resumed in (folder, Path("again")):
        assert [episode.seed for episode in StoredRun(resumed).results.episodes] == [0, 1]
        assert "defaults:\n- backend: sim\n" in (resumed / "config.yaml").read_text()
