"""Workers with the real simulator, policy and monitor, and their slower failures."""

from tests.commands import policyloop, results
from tests.toys import sweep_content, toy_keys


def test_workers_store_what_a_serial_sweep_does(tmp_path):
    keys = ("latency_ms=0,50..150", "disturbance=mixed", "monitor=latent", "teleop=expert", "episodes=3")
    for workers in (1, 2):
        policyloop("eval", "-m", *keys, f"workers={workers}", f"out={tmp_path}/{workers}")
    assert sweep_content(tmp_path / "2") == sweep_content(tmp_path / "1")


def test_a_seed_that_kills_every_worker_is_a_fault_and_not_a_failure(tmp_path):
    (tmp_path / "die-12").touch()
    keys = (*toy_keys(tmp_path), "seed=10", "episodes=4", "workers=2", f"out={tmp_path}/out")
    assert "3 workers were lost on seed 12" in policyloop("eval", *keys, status=1).stderr
    stored = results(tmp_path / "out")
    assert [episode["seed"] for episode in stored["episodes"]] == [10, 11]
    assert [(fault["seed"], fault["stop_reason"]) for fault in stored["faults"]] == [(12, "backend_fault")]
