import json
import os
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from policyloop.robot.cli.main import main
from policyloop.robot.config.compose import compose
from policyloop.robot.evaluation.runs import ConfiguredRun
from policyloop.robot.evaluation.workers.pool import WorkerLost
from policyloop.robot.evaluation.workers.worker import Job, WorkerProcess
from tests.commands import results, started, wait_for_episodes
from tests.toys import content, is_running, player_of, sweep_content, toy_keys, wait_until

GRID = ("eval", "-m", "latency_ms=0,100", "episodes=4", "seed=10")


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    assert main([*GRID, *toy_keys(folder / "notes"), f"out={folder}/out"]) == 0
    return folder


def test_a_sweep_plays_the_same_seeds_with_one_load_of_the_policy(serial):
    assert len((serial / "notes/loads").read_text().split()) == 1
    cells = json.loads((serial / "out/sweep.json").read_text())["cells"]
    assert [cell["values"] for cell in cells] == [{"latency_ms": "0"}, {"latency_ms": "100"}]
    for cell in cells:
        run = results(serial / "out" / cell["folder"])
        assert [episode["seed"] for episode in run["episodes"]] == [10, 11, 12, 13]
        assert cell["summary"] == run["summary"]
    assert cells[0]["summary"]["ticks"] != cells[1]["summary"]["ticks"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["latency_ms=0,100", "seed=10"], "resume=true"),
        (["latency_ms=0,200", "seed=10", "resume=true"], "latency_ms=0,100"),
        (["latency_ms=0,100", "seed=11", "resume=true"], "seed was 10"),
    ],
)
def test_an_earlier_sweep_is_neither_overwritten_nor_mixed(serial, capsys, keys, words):
    before = (serial / "out/sweep.json").read_bytes()
    assert main(["eval", "-m", *keys, *toy_keys(serial / "notes"), f"out={serial}/out"]) == 2
    assert words in capsys.readouterr().err
    assert (serial / "out/sweep.json").read_bytes() == before


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["-m", "horizon=4,99,8"], "With horizon=99"),
        (["workers=2", "clock=wall"], "clock=virtual"),
        (["workers=2", "teleop=keyboard"], "device"),
        (["workers=0"], "workers"),
        (["strategy=sync,rtc"], "-m strategy=sync,rtc"),
    ],
)
def test_bad_input_is_found_before_anything_is_written(tmp_path, capsys, keys, words):
    assert main(["eval", *keys, *toy_keys(tmp_path), f"out={tmp_path}/out"]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_workers_refuse_an_arm_without_opening_its_port(tmp_path, capsys):
    arm = ["backend=so101", f"backend.port={tmp_path}/none", "policy=none"]
    assert main(["eval", *arm, "workers=2", "episodes=1", f"out={tmp_path}/out"]) == 2
    assert "simulated backend" in capsys.readouterr().err


def test_losing_a_worker_then_the_parent_changes_no_result(serial, tmp_path):
    keys, first = (*GRID, *toy_keys(tmp_path), f"out={tmp_path}/out"), tmp_path / "out/latency_ms-0"
    for seed in (12, 13):
        (tmp_path / f"wait-{seed}").touch()
    with started(*keys, "workers=2") as parent:
        wait_for_episodes(first, 2, parent)
        os.kill(player_of(tmp_path, 12, parent), signal.SIGKILL)
        assert any("takes over seed 12 of latency_ms=0" in line for line in parent.stdout)
        (tmp_path / "wait-12").unlink()
        wait_for_episodes(first, 3, parent)
        stuck = player_of(tmp_path, 13, parent)
    for pid in (stuck, *map(int, (tmp_path / "loads").read_text().split())):
        wait_until(lambda pid=pid: not is_running(pid))
    assert len(results(first)["episodes"]) == 3
    (first / "results.json").unlink()  # The dataset is the authority.
    (tmp_path / "wait-13").unlink()
    assert main([*keys, "workers=2", "resume=true"]) == 0
    assert sweep_content(tmp_path / "out") == sweep_content(serial / "out")


def test_ctrl_c_ends_stuck_workers_and_a_serial_run_carries_on(serial, tmp_path):
    keys = ("eval", "episodes=4", "seed=10", *toy_keys(tmp_path), f"out={tmp_path}/out")
    (tmp_path / "wait-11").touch()
    with started(*keys, "workers=2") as parent:
        wait_for_episodes(tmp_path / "out", 1, parent)
        stuck = player_of(tmp_path, 11, parent)
        parent.send_signal(signal.SIGINT)
        assert parent.wait(60) == 130
        assert not is_running(stuck)
        assert "Traceback" not in parent.stderr.read()
    (tmp_path / "wait-11").unlink()
    assert main([*keys, "resume=true"]) == 0
    assert content(tmp_path / "out") == content(serial / "out/latency_ms-0")


def test_a_frozen_worker_counts_as_lost(tmp_path):
    job = Job(0, ConfiguredRun(compose("eval", [*toy_keys(tmp_path), "record=false"]), tmp_path), seed=0)
    (tmp_path / "wait-1").touch()
    with closing(WorkerProcess(1, tmp_path)) as worker:
        assert worker.ask(job).result.ticks > 0
        job.run.silence_s = 0.2
        with pytest.raises(WorkerLost, match="no progress"):
            worker.ask(replace(job, seed=1))


def test_the_table_tells_a_policys_own_successes_from_those_of_the_expert(tmp_path, capsys):
    keys = ["policy=expert", "backend.cameras=[]", "teleop=expert", "teleop.after_ticks=2", "record=false"]
    assert main(["eval", "-m", *keys, "episodes=1", f"out={tmp_path}"]) == 0
    printed = capsys.readouterr().out
    assert "1/1 = 100%" in printed and "takeover" in printed and "0/1 = 0%" in printed
