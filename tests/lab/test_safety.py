"""Whole runs on the wall clock with things going wrong, judged by what the arm itself saw.

tests/safety does this on an injected clock, which a servo process and a maker's library cannot follow. The
rules here are in distances and in servo cycles, so that a busy machine does not break them.
"""

import os
import random
import signal
import time
from contextlib import suppress

import numpy as np
import pytest

import policyloop as pl
from tests.commands import served, started
from tests.fakes import Planned
from tests.lab.rigs import PATIENT, FrankaArm, connect
from tests.lab.test_arms import WATCHED
from tests.twins import wait_until

IS_SOAK = os.environ.get("POLICYLOOP_SOAK") == "1"
SPEED, ACCELERATION, RATE_HZ, FAR = 0.5, 5.0, 100, 2.4
BRAKING = SPEED**2 / (2 * ACCELERATION) + 2 * SPEED / 30
"""In radians, with two ticks to notice."""
ENDINGS = ("stop file", "ctrl-c", "bug", "long freeze")
TROUBLE = ("short freeze", "dropout", "slow reply", "nan")


class Bug(Exception):
    pass


class Mishaps:
    """One episode's policy and `on_step`. The policy throws the first joint far from where it is."""

    def __init__(self, rig, stop_file, draw, ending):
        self._rig, self._stop_file, self._ending = rig, stop_file, ending
        self._events = {draw.randrange(3, 20): draw.choice(TROUBLE) for _ in range(2)}
        self._events[draw.randrange(10, 30)] = ending
        self._throw, self._pending = np.copysign(9, -rig.pose[0] + draw.uniform(-1, 1)), None
        self.last = None
        """The first joint's pose and its command when the arm had to stop."""

    def plan(self, request):
        chunk, pending, self._pending = np.tile(request.state, (16, 1)), self._pending, None
        chunk[:, 0], chunk[:, 1] = self._throw, chunk[:, 1] + 0.1 * (-1) ** np.arange(16)
        chunk[3] *= np.nan if pending == "nan" else 1
        time.sleep(0.6 * (pending == "slow reply"))
        return chunk

    def on_step(self, step):
        if self.last is not None:
            return
        event = self._events.pop(step.tick, None)
        if event in ENDINGS:
            self.last = self._rig.pose[0], step.command[0]
        if event == "stop file":
            self._stop_file.touch()
        elif event in ("ctrl-c", "bug"):
            raise KeyboardInterrupt if event == "ctrl-c" else Bug
        elif event == "dropout":
            self._rig.is_silent = True
            time.sleep(0.3)
            self._rig.is_silent = False
        elif event in ("long freeze", "short freeze"):
            time.sleep(2.5 if event == "long freeze" else 0.3)
        self._pending = event or self._pending


def rest(rig):
    """Its pose, once that has not changed for a while."""
    poses = [None, np.array(rig.pose)]
    while poses[-2] is None or np.abs(poses[-1] - poses[-2]).max() > 1e-3:
        assert len(poses) < 100, "It never came to rest."
        time.sleep(0.4)
        poses.append(np.array(rig.pose))
    return poses[-1]


@WATCHED
def test_every_command_of_every_run_is_safe(rig, tmp_path):
    keys = [f"backend.max_speed={SPEED}", f"backend.servo_rate_hz={RATE_HZ}", "backend.max_lag_s=60"]
    safety, stop_file, ended = (
        pl.SafetySettings(stale_limit_s=60, outage_after_s=2, max_first_step=20),
        tmp_path / "STOP",
        set(),
    )
    with connect(*rig.keys, *PATIENT, *keys) as arm:
        low, high = np.array([(joint.low, joint.high) for joint in arm.spec.action[: len(rig.pose)]]).T
        for seed in range(40 if IS_SOAK else 8):
            draw, ending = random.Random(seed), ENDINGS[seed % len(ENDINGS)]
            mishaps = Mishaps(rig, stop_file, draw, ending)
            options = {"strategy": draw.choice(["sync", "async", "ensemble"]), "on_step": mishaps.on_step}
            with suppress(pl.PolicyLoopError, KeyboardInterrupt, Bug):
                policy = Planned(mishaps.plan, robot=arm.spec)
                pl.run_episode(arm, policy, max_ticks=90, safety=safety, stop_file=stop_file, **options)
            stop_file.unlink(missing_ok=True)
            pose = rest(rig)
            arm.observe()  # It raises a reflex or any other fault.
            assert ((low <= pose) & (pose <= high)).all()
            if mishaps.last is not None:
                ended.add(ending)
                assert min(mishaps.last) - BRAKING <= pose[0] <= max(mishaps.last) + BRAKING, ending
    assert len(ended) > 1
    if not isinstance(rig, FrankaArm):  # That simulator enforces the limits itself.
        goals = np.array(rig.goals)
        assert ((low <= goals) & (goals <= high)).all()
        # ROS drops a command that a newer one has overtaken.
        speeds = np.abs(np.diff(goals, axis=0)).max(1) * RATE_HZ
        assert SPEED / 2 < np.percentile(speeds, 100 if hasattr(rig, "close") else 98) <= SPEED + 0.01
        assert np.percentile(np.abs(np.diff(goals, 2, axis=0)).max(1) * RATE_HZ**2, 95) <= ACCELERATION + 0.4


def far(request):
    return np.tile([FAR, *request.state[1:]], (16, 1))


CAUSES = {
    "silence": ("silent",),
    "fault": ("is in a protective stop", "collision", "communication_constraints_violation", "not follow"),
    "frozen client": ("frozen",),
    "dead server": ("policy server",),
}


@WATCHED
@pytest.mark.parametrize("trouble", CAUSES)
def test_trouble_at_speed_ends_in_a_hold_and_is_named(rig, trouble, tmp_path):
    """With POLICYLOOP_SOAK=1 it has the default settings, and prints the times of docs/lab-arms.md."""
    keys = [*rig.keys, "policy=remote", "confirm=false", "record=false", "max_ticks=10000", "episodes=1"]
    keys.append("safety.max_first_step=3")
    if not IS_SOAK:
        keys += ["backend.max_speed=0.25", "backend.max_lag_s=3", "backend.timeout_s=3"]
        keys += ["safety.stale_limit_s=60", "safety.outage_after_s=3", "link.connect_timeout_s=60"]
        keys += ["link.request_timeout_s=5", "link.reconnect_timeout_s=6"]
    with (
        served("policy=python", f"policy.target={__file__}:far", "bind=127.0.0.1:*") as (server, address),
        started("run", *keys, f"policy.address={address}", f"out={tmp_path}/run") as client,
    ):
        wait_until(lambda: rig.pose[0] > 0.5 or client.poll() is not None, 120)
        assert client.poll() is None, client.stderr.read()
        began_s, path = time.monotonic(), []
        {
            "silence": lambda: setattr(rig, "is_silent", True),
            "fault": rig.fail,
            "frozen client": lambda: client.send_signal(signal.SIGSTOP),
            "dead server": server.kill,
        }[trouble]()
        while client.poll() is None:
            path.append((after_s := time.monotonic() - began_s, rig.pose[0]))
            assert after_s < 90
            if after_s > 4 and trouble == "frozen client":
                client.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        error = client.stderr.read()
    assert client.returncode == 1 and any(cause in error for cause in CAUSES[trouble]), error
    times, positions = np.array(path).T
    moving_s = times[np.abs(positions - positions[-1]) > 0.005].max(initial=0)
    print(
        f"\n{trouble}: at rest after {moving_s:.2f} s. The run ended after {times[-1]:.1f} s: {error.strip()}"
    )
    assert rest(rig)[0] == pytest.approx(positions[-1], abs=0.01) and positions[-1] < FAR - 0.3
