"""The servo process, with a driver whose feedback a test can slow down or cut off through files."""

import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from policyloop import BackendFault, Channel, ConfigError
from policyloop.hw.lab.arm import LabArm, Options
from policyloop.hw.lab.driver import Driver, Feedback
from tests.twins import wait_until

pytestmark = pytest.mark.slow


class Slide(Driver):
    title, causes = "The slide", ""

    def __init__(self, folder):
        self.folder, self.identity, self.position, self.stamp = folder, f"slide {folder.name}", 0.0, 0.0

    def connect(self):
        return {}

    def read(self):
        gap_s = 0.125 if (self.folder / "slow").exists() else 1e9 if (self.folder / "cut").exists() else 0
        if time.monotonic() - self.stamp > gap_s:
            self.stamp = time.monotonic()
        return Feedback(np.array([self.position]), self.stamp, None, {})

    def engage(self, pose):
        pass

    def send(self, setpoint, moves_gripper):
        if setpoint[0] != self.position and not (self.folder / "blocked").exists():
            self.position = setpoint[0]
            (self.folder / "moved").touch()

    def close(self):
        pass


def slide(folder, unit="rad", speed=1.5, timeout_s=2.0):
    channels = (Channel("slide", unit, -2, 2, speed, 5.0),)
    return closing(LabArm("slide", Slide(folder), channels, Options(timeout_s=timeout_s)))


def head_for(arm, position):
    arm.act(np.array([position]))


def await_fault(arm, cause):
    with pytest.raises(BackendFault, match=cause):
        wait_until(lambda: arm.observe() is None, 60)


def test_slow_feedback_is_refused_before_any_motion(tmp_path):
    (tmp_path / "slow").touch()
    with pytest.raises(ConfigError, match="reports too seldom"):
        slide(tmp_path)


def test_feedback_that_becomes_slow_is_a_fault_and_not_a_silent_stop(tmp_path):
    with slide(tmp_path) as arm:
        arm.engage()
        (tmp_path / "slow").touch()
        await_fault(arm, "reports too seldom")


@pytest.mark.parametrize("closes", [False, True])
def test_a_long_silence_is_not_made_up_however_patient_the_timeout(tmp_path, closes):
    with slide(tmp_path, timeout_s=60) as arm:
        arm.engage()
        (tmp_path / "cut").touch()
        wait_until(lambda: time.monotonic_ns() - arm.observe().capture_ns > 1.5e9, 60)
        head_for(arm, 1.0)
        (tmp_path / "cut").unlink()
        if not closes:
            await_fault(arm, "does not go on by itself")
    assert not (tmp_path / "moved").exists()


def test_a_blocked_linear_axis_is_noticed_within_centimetres(tmp_path):
    (tmp_path / "blocked").touch()
    with slide(tmp_path, "m", speed=0.04) as arm:
        arm.engage()
        head_for(arm, 0.03)
        await_fault(arm, "does not follow")


def test_a_franka_hand_starts_nothing_after_a_fault(monkeypatch):
    franka, calls = pytest.importorskip("policyloop.hw.lab.franka"), []

    def move(*_):
        calls.append("move")
        driver.give_up()
        return False  # Something is in the way, which would call for a grasp.

    gripper = SimpleNamespace(max_width=0.08, width=0.08, move=move, grasp=lambda *_: calls.append("grasp"))
    monkeypatch.setattr(franka.franky, "Gripper", lambda _: gripper)
    monkeypatch.setattr(franka, "Repeating", lambda *_: None)
    driver = franka._Fci("", None, False, (1, 1), 40.0)
    driver._hand = hand = franka._Hand("", 40.0)
    hand.target = 0.6
    hand._follow()
    assert calls == ["move"] and hand.target is None
