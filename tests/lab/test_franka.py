"""franky against franka-sim, a third party's simulator that enforces the FR3's motion limits."""

import os
import signal
import time

import numpy as np
import pytest

import policyloop as pl
from tests.commands import policyloop, started
from tests.hw.videos import write_video
from tests.lab import rigs
from tests.lab.rigs import PATIENT, connect
from tests.lab.test_arms import SLOW_MACHINE, WILD
from tests.peers import websocket_peer
from tests.twins import wait_until

DURATION_S = 300 if os.environ.get("POLICYLOOP_SOAK") == "1" else 15


def test_a_wild_policy_with_freezes_raises_no_reflex(tmp_path):
    with rigs.franka() as rig:
        keys = [*rig.keys, *WILD, *SLOW_MACHINE, "latency_ms=30..900", "max_ticks=1000000", "record=true"]
        with started("run", *keys, f"out={tmp_path}/run") as client:
            wait_until(lambda: (tmp_path / "run/results.json").exists() or client.poll() is not None)
            for pause_s in np.random.default_rng(0).uniform(0.05, 1.5, DURATION_S // 5):
                time.sleep(5 - pause_s)
                assert client.poll() is None, client.stderr.read()
                client.send_signal(signal.SIGSTOP)
                time.sleep(pause_s)
                client.send_signal(signal.SIGCONT)
            client.send_signal(signal.SIGINT)
            assert client.wait(60) == 130, client.stderr.read()
        assert "violation" not in rig.output() and "discontinuity" not in rig.output()
    joints = pl.Dataset(tmp_path / "run").columns(0)["observation.state"][:, :7]
    print(f"In {len(joints)} ticks, the joints swept {np.ptp(joints, axis=0).round(2)} rad.")
    assert np.ptp(joints, axis=0).min() > 0.1


def test_a_reflex_is_named_and_not_cleared(monkeypatch):
    from policyloop.hw.lab import franka

    # Far more than the robot takes, to make the simulator object.
    monkeypatch.setattr(franka, "_SHARE", 10)
    reckless = [
        "backend.max_speed=15",
        "backend.max_acceleration=60",
        "backend.max_jerk=4000",
        "backend.max_lag_s=60",
    ]
    with rigs.franka() as rig, connect(*rig.keys, *PATIENT, *reckless) as arm:
        arm.engage()
        arm.act(arm.observe().state + np.eye(8)[0] * 2.5)
        for _ in range(2):
            with pytest.raises(pl.BackendFault, match=r"reflex.*\w+_violation"):
                wait_until(lambda: arm.observe() is None)


@pytest.mark.parametrize(
    ("keys", "action"),
    [
        (["policy.preset=droid", "action_space=joint_velocity"], [0.3, 0, 0, 0, 0, 0, 0, 0]),
        (["policy.preset=droid_position"], [0.3, -0.628, 0, -2.513, 0, 1.885, 0, 0]),
    ],
)
def test_a_droid_policy_drives_it_from_droids_start(keys, action, tmp_path):
    write_video(video := tmp_path / "camera.mp4")
    cameras = [f"backend.cameras.{name}_left={video}" for name in ("exterior_image_1", "wrist_image")]
    with rigs.franka() as rig, websocket_peer(lambda _: {"actions": [action] * 15}) as (address, requests):
        keys = ["backend=franka_droid", *rig.keys[1:], *cameras, *keys, *SLOW_MACHINE, "max_ticks=20"]
        policyloop(
            "run", *keys, "policy=openpi", f"policy.address={address}", "episodes=1", f"out={tmp_path}/run"
        )
    assert requests[-1]["observation/joint_position"][0] > 0.1
    assert requests[-1]["observation/joint_position"][3] == pytest.approx(-2.513, abs=0.05)


def test_the_hand_closes_on_an_object_and_lets_go():
    with rigs.franka() as rig, connect(*rig.keys, *PATIENT) as arm:
        arm.engage()
        for target, opening in ((0, 0.03 / 0.08), (1, 1), (0.6, 0.6), (0.2, 0.03 / 0.08)):
            arm.act(np.array([*arm.observe().state[:7], target]))
            wait_until(lambda: abs(arm.observe().state[7] - opening) < 0.02)  # noqa: B023
