"""Runs that began with the checkpoints of 0.1.0 carry on with them once others are shipped."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from policyloop import ConfigError, evaluate, load_config, load_corrector, load_monitor
from policyloop.robot import checkpoints
from policyloop.robot.evaluation.folder import read_config
from policyloop.sim.backend import SimBackend
from policyloop.sim.expert import ExpertPolicy
from policyloop.sim.tasks.pick_place import PickPlace
from tests.commands import in_process, results

FIRST = checkpoints.RELEASED / "0.1.0"
OLD = "pick_place@0.1.0"
SHORT = ["max_ticks=4", "record=false", "out=run"]
EXPERT = ["policy=expert", "policy.rows=4", *SHORT]
CARRIES_ON = "began with the released checkpoints"


@pytest.fixture
def retrain(tmp_path, monkeypatch):
    """This process ships the files of 0.1.0, until the function is called to make them differ."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "SHIPPED", shipped := shutil.copytree(FIRST, tmp_path / "shipped"))

    def retrain(runs_are_of_the_release=True):
        for card in shipped.glob("*/*.json"):
            content = json.loads(card.read_text())
            if "peaks" in content:
                content["peaks"] = [-1] * len(content["peaks"])  # It alarms whenever it judges.
            card.write_text(json.dumps(content))
        for file in Path().glob("run/**/config.yaml") if runs_are_of_the_release else ():
            file.write_text(re.sub(r"(?m)^# The shipped files.*\n", "", file.read_text()))

    return retrain


def alarms(run="run"):
    return [bool(episode["alarm_ticks"]) for episode in results(Path(run))["episodes"]]


def test_the_released_files_never_change():
    content = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(FIRST.glob("*/*"))))
    assert content.hexdigest()[:16] == "3411ae9cefdd5a36"


@pytest.mark.parametrize("monitor", ["latent", "full"])
@pytest.mark.parametrize("noted", [False, True])
def test_a_run_keeps_its_monitor_through_every_resume(retrain, monitor, noted):
    keys = ["eval", *EXPERT, f"monitor={monitor}"]
    in_process(*keys, "episodes=1")
    retrain(runs_are_of_the_release=not noted)
    assert in_process(*keys, "episodes=2", "resume=true").stdout.count(CARRIES_ON) == 1
    in_process(*keys, "episodes=3", "resume=true")
    in_process("eval", "--config", "run/config.yaml", "episodes=4", "resume=true")
    assert alarms() == [False] * 4


def test_a_run_with_the_new_monitor_keeps_that_one_and_takes_no_other(retrain):
    retrain()
    keys = ["eval", *EXPERT, "monitor=latent", "resume=true"]
    in_process(*keys, "episodes=1")
    assert CARRIES_ON not in in_process(*keys, "episodes=2").stdout
    assert alarms() == [True, True]
    refusal = in_process(*keys, "episodes=3", f"monitor.path={OLD}", status=2).stderr
    assert f"was the shipped monitor of pick_place and is now {OLD}" in refusal
    (checkpoints.SHIPPED / "pick_place/monitor_more").write_text("retrained once more")
    assert "no longer shipped" in in_process(*keys, "episodes=3", status=2).stderr


def test_a_sweep_gives_its_new_cells_the_same_release(retrain):
    keys = ["eval", "-m", *EXPERT, "monitor=latent"]
    in_process(*keys, "horizon=2,3", "episodes=1")
    retrain()
    assert in_process(*keys, "horizon=2,3,4", "episodes=2", "resume=true").stdout.count(CARRIES_ON) == 1
    assert [alarms(cell.parent) for cell in Path("run").glob("*/results.json")] == [[False, False]] * 3


def test_a_trial_keeps_each_candidates_monitor(retrain):
    keys = ["eval", *EXPERT, "monitor=latent", "trial.b=monitor=full"]
    in_process(*keys, "episodes=1")
    retrain()
    assert in_process(*keys, "episodes=2", "resume=true").stdout.count(CARRIES_ON) == 1
    assert alarms("run/a") == alarms("run/b") == [False, False]


def test_evaluate_keeps_a_named_monitor_and_refuses_a_newer_object(retrain):
    def run(monitor, episodes):
        options = {"max_ticks": 4, "record": False, "out": "run", "resume": True}
        evaluate(backend, ExpertPolicy(PickPlace(), rows=4), monitor=monitor, episodes=episodes, **options)

    with SimBackend(PickPlace()) as backend:
        run("pick_place", 1)
        retrain()
        with pytest.raises(ConfigError, match=f"monitor.folder was {OLD} and is now the shipped monitor"):
            run(load_monitor("pick_place"), 2)
        stored = Path("run/config.yaml")
        stored.write_text(stored.read_text().replace(str(checkpoints.SHIPPED), "/gone/policies/checkpoints"))
        run("pick_place", 2)
        run(load_monitor(OLD), 3)
    assert alarms() == [False] * 3


@pytest.mark.slow
def test_a_stored_run_keeps_its_policy(retrain, caplog):
    pytest.importorskip("torch")
    shutil.copytree(Path(__file__).with_name("format_1") / "choices/a", "run")
    retrain()
    evaluate(load_config("run"), out="run", resume=True, episodes=2)
    assert CARRIES_ON in caplog.text
    assert (read_config(Path("run"))["policy.path"], alarms()) == (OLD, [False, False])


def test_a_corrector_for_a_released_policy_names_it():
    expert = ExpertPolicy(PickPlace())
    with pytest.raises(ConfigError, match=r"load the policy 'conveyor@0\.1\.0'"):
        load_corrector(FIRST / "conveyor").attach(expert.spec, expert.spec)


def test_an_unknown_release_lists_the_known_ones():
    with pytest.raises(ConfigError, match=OLD):
        load_monitor("pick_place@0.0.9")
