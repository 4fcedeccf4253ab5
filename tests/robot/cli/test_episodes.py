import signal

import av
import pytest

from policyloop import Dataset
from tests.commands import (
    actions_by_seed,
    in_process,
    policyloop,
    results,
    served,
    started,
    wait_for_episodes,
)

BUSY = ("disturbance=shove", "monitor=latent", "latency_ms=50..150", "max_ticks=45")


def test_a_seed_gives_the_same_actions_alone_in_a_batch_resumed_and_remotely(tmp_path):
    policyloop("eval", *BUSY, "episodes=3", f"out={tmp_path}/batch")
    batch = actions_by_seed(tmp_path / "batch")
    assert batch[1] != batch[2]
    in_process("eval", *BUSY, "episodes=1", "seed=1", f"out={tmp_path}/alone")
    assert actions_by_seed(tmp_path / "alone") == {1: batch[1]}
    in_process("eval", "--config", f"{tmp_path}/alone/config.yaml", "episodes=2", "resume=true")
    assert actions_by_seed(tmp_path / "alone") == {1: batch[1], 2: batch[2]}
    with served() as (_, address):
        in_process(
            "eval", *BUSY, "episodes=3", "policy=remote", f"policy.address={address}", f"out={tmp_path}/far"
        )
    assert actions_by_seed(tmp_path / "far") == batch


def test_a_killed_run_resumes_with_results_and_dataset_in_agreement(tmp_path):
    keys = ("eval", "policy=expert", "max_ticks=20", f"out={tmp_path}/run")
    with started(*keys, "episodes=1000") as child:
        wait_for_episodes(tmp_path / "run", 2, child)
    wanted = len(Dataset(tmp_path / "run")) + 2
    assert "resume=true" in in_process(*keys, status=2).stderr
    assert "seed was 0" in in_process(*keys, "seed=5", "resume=true", status=2).stderr
    (tmp_path / "run/results.json").unlink()
    in_process(*keys, f"episodes={wanted}", "resume=true")
    assert [episode["seed"] for episode in results(tmp_path / "run")["episodes"]] == list(range(wanted))
    assert list(actions_by_seed(tmp_path / "run")) == list(range(wanted))


def test_ctrl_c_ends_a_wall_clock_run_and_keeps_what_was_executed(tmp_path):
    with started("run", "policy=expert", "max_ticks=30", f"out={tmp_path}") as child:
        wait_for_episodes(tmp_path, 1, child)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    ticks = [episode["ticks"] for episode in results(tmp_path)["episodes"]]
    assert [episode.length for episode in Dataset(tmp_path).episodes] == ticks


def test_a_dead_server_is_a_fault_and_not_a_failed_episode(tmp_path):
    quick = ("link.request_timeout_s=1", "link.reconnect_timeout_s=1", "episodes=1000", "max_ticks=30")
    with (
        served("policy=expert") as (server, address),
        started("eval", "policy=remote", f"policy.address={address}", *quick, f"out={tmp_path}") as child,
    ):
        wait_for_episodes(tmp_path, 1, child)
        server.kill()
        assert child.wait(120) == 1
        assert address in child.stderr.read()
    stored = results(tmp_path)
    assert [fault["stop_reason"] for fault in stored["faults"]] == ["link_fault"]
    assert stored["summary"]["episodes"] == len(Dataset(tmp_path))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["horizn=8"], ["horizn", "horizon"]),
        (["policy=expert", "horizon=0"], ["horizon=0", "1 to 32"]),
        (["policy=expert", "horizon=33"], ["horizon=33", "1 to 32"]),
        (
            ["policy=remote", "policy.address=ipc://nobody", "link.connect_timeout_s=0.2"],
            ["policyloop serve"],
        ),
        (["policy.path=nowhere"], ["nowhere", "policyloop train", "pick_place"]),
        (["backend.cameras=[front]"], ["[front, wrist]", "[front]"]),
    ],
)
def test_bad_input_gives_one_message_and_leaves_nothing(tmp_path, keys, words):
    message = in_process("eval", *keys, cwd=tmp_path, status=2).stderr
    assert len(message.splitlines()) == 1
    assert all(word in message for word in words)
    assert not list(tmp_path.iterdir())


def test_the_demo_runs_beside_folders_that_share_our_names(tmp_path):
    for name in ("configs", "policies"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('shadowed')")
    assert "success" in policyloop("demo", "episodes=1", "out=demo", cwd=tmp_path).stdout
    plain, watched = (results(tmp_path / "demo" / name)["episodes"][0] for name in ("no_monitor", "monitor"))
    assert watched["disturbance_ticks"]
    assert watched["alarm_ticks"]
    assert not plain["alarm_ticks"]
    with av.open(tmp_path / "demo/demo.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) > max(plain["ticks"], watched["ticks"])
