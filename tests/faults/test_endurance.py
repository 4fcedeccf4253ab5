"""One long run on the wall clock, with a policy that asks too much and one random fault after another."""

import random
import signal
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from tests.faults.bench import SOAK, assert_in_agreement, assert_within_limits, listed, policy, until
from tests.faults.relay import Relay

DURATION_S = 1800 if SOAK else 5
PAUSE_S = (1, 5) if SOAK else (0.1, 0.3)
FAULT_S = (0.1, 4) if SOAK else (0.1, 0.5)
FAULTS = ("lose", "delay", "duplicate", "reorder", "garble", "scramble", "cut", "reset", "freeze")
FLAT_MIB = 8
"""The most that a process may grow between the second and the last quarter of the run."""


class Session:
    """The processes, and an operator who gives each go-ahead."""

    def __init__(self, bench):
        self.bench, self.go_aheads = bench, 0
        self.server, self.address = bench.serve(*policy("reckless"))
        self.relay = Relay(self.address)
        keys = ("policy=remote", f"policy.address={self.relay.address}", "max_ticks=900", "out=run")
        patient = ("link.request_timeout_s=2", "link.reconnect_timeout_s=120", "link.connect_timeout_s=60")
        self.client = bench.play("run", "arm", *keys, *patient, attended=True)
        until(lambda: len(bench.sent()), self.client)
        [self.writer] = bench.processes("robot.data.worker")

    def attend(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if (asked := self.client.output.count("Paused.")) > self.go_aheads:
                self.go_aheads = asked
                self.client.type("\n")
            time.sleep(0.1)
            assert self.client.running, self.client.output[-2000:]

    @contextmanager
    def suffering(self, fault):
        if fault == "kill":
            self.server.kill()
            yield
            self.server.wait()
            self.server, _ = self.bench.serve(*policy("reckless"), address=self.address)
        elif fault == "freeze":
            self.server.send_signal(signal.SIGSTOP)
            yield
            self.server.send_signal(signal.SIGCONT)
        else:
            with self.relay.doing(fault):
                yield

    def usage(self):
        """Resident MiB and open files of the client, the writer and the server."""
        folders = [Path(f"/proc/{pid}") for pid in (self.client.pid, self.writer, self.server.pid)]
        kib = [(folder / "status").read_text().partition("VmRSS:")[2].split()[0] for folder in folders]
        return [[int(size) / 1024 for size in kib], [len(list(folder.glob("fd/*"))) for folder in folders]]

    def close(self):
        self.relay.close()


def test_memory_stays_flat_and_no_command_breaks_a_limit(bench):
    dice, faults, quarters = random.Random(0), Counter(), [[], [], [], []]
    with closing(Session(bench)) as session:
        began = time.monotonic()
        while (quarter := int(4 * (time.monotonic() - began) / DURATION_S)) < 4:
            # The server is killed in the first quarter alone, so that a leak in the last one has time to show.
            faults[fault := dice.choice(FAULTS + ("kill",) * (2 * SOAK * (quarter == 0)))] += 1
            with session.suffering(fault):
                session.attend(dice.uniform(*FAULT_S))
            session.attend(dice.uniform(*PAUSE_S))
            quarters[quarter].append(session.usage())
        bench.note_shared_memory()
        for command in (session.client, session.server):
            command.interrupt()
            command.ends(130)
    bench.assert_nothing_left()
    episodes, sent = listed(bench.folder / "run"), bench.sent()
    clipped = sum(episode["clipped_ticks"] for episode in episodes)
    print(f"\n{faults.total()} faults {dict(faults)}, {session.go_aheads} go-aheads")
    print(f"{len(episodes)} episodes, {len(sent)} commands, {clipped} of them limited")
    assert_within_limits(sent)
    assert_in_agreement(bench.folder / "run")
    if SOAK:
        usage = np.array([np.median(samples, axis=0) for samples in quarters])
        for name, mib, files in zip(("client", "writer", "server"), usage[:, 0].T, usage[:, 1].T, strict=True):
            print(f"{name}, by quarter: {mib.round(1)} MiB, {files} open files")
        assert clipped > 1000
        assert (usage[3] - usage[1] <= [[FLAT_MIB], [2]]).all()
