"""A physical arm in motion under a remote policy, and the faults that can strike between the two."""

import signal
from contextlib import contextmanager

import numpy as np

from tests.faults.bench import ARM, policy, until
from tests.faults.parts import ROWS
from tests.faults.relay import Relay

HOLDS_WITHIN_TICKS = ROWS + 2
"""The bound in docs/faults.md: the rows of one chunk, and 2 ticks to brake."""


class Deployment:
    """`policyloop run` on an arm, through a relay. Time is counted in the arm's ticks, whatever the load."""

    def __init__(self, bench, *keys, attended=False, function="creep"):
        self.bench, self._policy = bench, policy(function)
        self.server, self.address = bench.serve(*self._policy)
        self.relay = Relay(self.address)
        link = ("policy=remote", f"policy.address={self.relay.address}", "link.connect_timeout_s=60")
        self.client = bench.start("run", *ARM, *link, "out=run", *keys, attended=attended)
        self.wait_for_motion()

    @property
    def tick(self):
        return len(self.bench.sent())

    def moves_since(self, tick):
        return np.count_nonzero(np.diff(self.bench.sent()[max(0, tick - 1) :, 1]))

    def wait_ticks(self, count):
        end = self.tick + count
        until(lambda: self.tick >= end, self.client)

    def go_ahead_if_asked(self):
        if self.client.hears("Paused."):
            self.client.type("\n")

    def wait_for_motion(self):
        """Longer than a chunk lasts, so plans are coming."""
        began = self.tick

        def moved():
            self.go_ahead_if_asked()  # The machine's load can cause an outage too.
            return self.moves_since(began) > HOLDS_WITHIN_TICKS

        until(moved, self.client)

    def restart_server(self, *keys):
        self.server.wait()
        self.server, _ = self.bench.serve(*self._policy, *keys, address=self.address)

    @contextmanager
    def suffering(self, fault):
        if fault == "kill":
            self.server.kill()
            yield
            self.restart_server()
        elif fault == "freeze":
            self.server.send_signal(signal.SIGSTOP)
            yield
            self.server.send_signal(signal.SIGCONT)
        else:
            with self.relay.doing(fault):
                yield

    def close(self):
        self.relay.close()
