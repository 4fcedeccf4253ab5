"""One long run on the wall clock, with a policy that asks too much and one random fault after another."""

import random
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.faults.bench import SOAK, assert_in_agreement, assert_within_limits, listed
from tests.faults.deployment import Deployment

DURATION_S = 1800 if SOAK else 3
PAUSE_S = (1, 5) if SOAK else (0.1, 0.3)
FAULT_S = (0.1, 4) if SOAK else (0.1, 0.5)
FAULTS = ("lose", "delay", "duplicate", "reorder", "garble", "scramble", "cut", "reset", "freeze")
FLAT_MIB = 8
"""The most that a process may grow between the second and the last quarter of the run."""


def attend(run, seconds):
    """Be an operator who gives every go-ahead."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        run.go_ahead_if_asked()
        time.sleep(0.1)
        assert run.client.running, run.client.output[-2000:]


def measure(run):
    """Resident MiB, and open files, of the client, the writer and the server."""
    [writer] = run.bench.processes("policyloop.robot.data.worker")
    folders = [Path(f"/proc/{pid}") for pid in (run.client.pid, writer, run.server.pid)]
    kib = [(folder / "status").read_text().partition("VmRSS:")[2].split()[0] for folder in folders]
    return [[int(size) / 1024 for size in kib], [len(list(folder.glob("fd/*"))) for folder in folders]]


def test_memory_stays_flat_and_no_command_breaks_a_limit(bench):
    dice, faults, quarters = random.Random(0), Counter(), [[], [], [], []]
    keys = ("max_ticks=900", "link.request_timeout_s=2", "link.reconnect_timeout_s=120")
    with closing(Deployment(bench, *keys, attended=True, function="reckless")) as run:
        began = time.monotonic()
        while (quarter := int(4 * (time.monotonic() - began) / DURATION_S)) < 4:
            # The server is killed in the first quarter alone, so that a leak in it has time to show.
            faults[fault := dice.choice(FAULTS + ("kill",) * (2 * SOAK * (quarter == 0)))] += 1
            with run.suffering(fault):
                attend(run, dice.uniform(*FAULT_S))
            attend(run, dice.uniform(*PAUSE_S))
            quarters[quarter].append(measure(run))
        bench.note_shared_memory()
        for command in (run.client, run.server):
            command.interrupt()
            command.ends(130)
    bench.assert_nothing_left()
    episodes, sent = listed(bench.folder / "run"), bench.sent()
    clipped = sum(episode["clipped_ticks"] for episode in episodes)
    print(f"\n{faults.total()} faults {dict(faults)}, {run.client.output.count('Paused.')} go-aheads")
    print(f"{len(episodes)} episodes, {len(sent)} commands, {clipped} of them limited")
    assert_within_limits(sent)
    assert_in_agreement(bench.folder / "run")
    if SOAK:
        usage = np.array([np.median(samples, axis=0) for samples in quarters])
        for name, mib, files in zip(
            ("client", "writer", "server"), usage[:, 0].T, usage[:, 1].T, strict=True
        ):
            print(f"{name}, by quarter: {mib.round(1)} MiB, {files} open files")
        assert clipped > 1000
        assert (usage[3] - usage[1] <= [[FLAT_MIB], [2]]).all()


def test_the_check_excuses_a_sudden_stop_only_after_a_late_command():
    def sent(ticks, last):
        return np.column_stack([np.divide(ticks, 30), [0, 0.05, 0.15, last, last], np.zeros((5, 2))])

    assert_within_limits(sent([0, 1, 2, 5, 6], last=0.15))
    for ticks, last in (([0, 1, 2, 3, 4], 0.15), ([0, 1, 2, 5, 6], 0.05)):
        with pytest.raises(AssertionError):
            assert_within_limits(sent(ticks, last))
