"""`kill -9` at random moments, again and again in one run's folder."""

import csv
import os
import random
import signal
import time
from collections import Counter

import pytest

from policyloop.robot.cli.main import main
from tests.commands import results
from tests.faults.bench import MODEL, SOAK, assert_in_agreement, listed, loadable, policy, until

FOLDERS, KILLS = (4, 50) if SOAK else (1, 3)
KEYS = (*policy(), "max_ticks=12", "out=run", "resume=true")


def kill(bench, victim, wait):
    """Returns once all of the run's processes have ended."""
    client = bench.start("eval", *MODEL, *KEYS, "episodes=1000000")
    pid = (
        client.pid
        if victim == "client"
        else until(lambda: bench.processes("policyloop.robot.data.worker"), client)[0]
    )
    wait(client)
    bench.note_shared_memory()
    os.kill(pid, signal.SIGKILL)
    if victim == "client":
        client.wait()
    else:
        client.ends(1, "killed by signal 9", "resume=true")
    bench.assert_nothing_left()
    assert "Traceback" not in client.output, client.output


@pytest.mark.parametrize("seed", range(FOLDERS))
def test_no_finished_episode_is_lost_and_nothing_is_left_behind(bench, seed):
    dice, out = random.Random(seed), bench.folder / "run"
    stored, start_up_s, kills = [], [], Counter()

    def in_mid_work(client):
        began, before = time.monotonic(), len(bench.sent())
        until(lambda: len(bench.sent()) > before, client)
        start_up_s.append(time.monotonic() - began)
        time.sleep(dice.uniform(0, 0.4))

    def at_start_up(client):
        time.sleep(
            dice.uniform(0, start_up_s[-2])
        )  # As long as it took when this victim was last waited for.

    for number in range(KILLS):
        victim = ("client", "writer")[number % 2]
        wait = at_start_up if number % 6 in (2, 3) else in_mid_work
        kill(bench, victim, wait)
        before, stored = stored, loadable(out, first=len(stored))
        assert stored[: len(before)] == before
        assert stored[: len(listed(out))] == listed(out)
        kills[f"{victim} {wait.__name__}"] += 1
        kills["results behind the dataset"] += len(listed(out)) < len(stored)
    bench.start("eval", *MODEL, *KEYS, f"episodes={len(stored) + 1}").ends(0)
    bench.assert_nothing_left()
    assert_in_agreement(out)
    assert listed(out)[:-1] == stored
    print(f"\n{dict(kills)}, {len(stored)} episodes kept")


@pytest.mark.parametrize("victims", ["both", "client", "writer"] if SOAK else ["both"])
def test_a_run_without_a_time_limit_keeps_all_but_its_last_seconds(bench, victims):
    out, keys = bench.folder / "run", (*MODEL, *policy(), "out=run", "resume=true")
    client = bench.start("run", *keys)
    until(lambda: list(out.glob("dataset/data/*/file-000_*.parquet")), client)
    [writer] = bench.processes("policyloop.robot.data.worker")
    for pid in {"both": [writer, client.pid], "client": [client.pid], "writer": [writer]}[victims]:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not client.running)
    bench.assert_nothing_left()

    [kept], times = loadable(out), bench.sent()[:, 0]
    assert (kept["seed"], kept["stop_reason"], kept["success"]) == (0, "interrupted", False)
    assert times[-1] - times[kept["ticks"] - 1] <= 10
    assert listed(out) == ([kept] if victims == "writer" else [])
    assert main(["dataset", "check", str(out)]) == main(["report", str(out)]) == 0
    with (out / "report/episodes.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["ticks"] == str(kept["ticks"])

    resumed = bench.start("run", *keys)
    until(lambda: len(bench.sent()) > len(times) + 30, resumed)
    resumed.interrupt()
    resumed.ends(130)
    assert_in_agreement(out)
    assert listed(out)[:-1] == [kept]
    assert results(out)["summary"]["episodes"] == 0


@pytest.mark.skipif(not SOAK, reason="for make soak")
@pytest.mark.parametrize("moment", ["loading", "planning"])
def test_a_killed_local_policy_is_named_as_the_cause(bench, moment):
    client = bench.start("eval", *MODEL, *KEYS, "episodes=1000000", "link.reconnect_timeout_s=1")
    [child] = until(lambda: bench.processes("policyloop.robot.transport.process"), client)
    until(lambda: moment == "loading" or listed(bench.folder / "run"), client)
    os.kill(child, signal.SIGKILL)
    client.ends(1, "The policy's process ended with status -9")
    bench.assert_nothing_left()
