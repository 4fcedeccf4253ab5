"""The backend and the leader, against the twins."""

import hashlib
import json
import logging
import math
from contextlib import contextmanager

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop.hw.servos.arm import ServoArm
from policyloop.hw.servos.description import describe
from policyloop.hw.servos.leader import LeaderArm
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Channel
from policyloop.robot.testing import BackendContract
from tests.twins import JOINTS, running_twin, wait_until

both = pytest.mark.parametrize("name", ["so101", "koch"])
PATIENT = {"reply_timeout_ms": 100}


@contextmanager
def connected(name, **keys):
    with running_twin(name) as twin:
        twin.move("all", "middle")
        with ServoArm(name, twin.port, **PATIENT | keys) as arm:
            yield twin, arm


def torques(twin):
    return list(twin.registers("torque_enable").values())


@pytest.mark.slow
class TestSo101(BackendContract):
    name = "so101"
    move_s = 0.25

    @pytest.fixture(autouse=True)
    def twin(self):
        with running_twin(self.name) as self._twin:
            self._twin.move("all", "middle")
            yield

    def make_backend(self):
        return ServoArm(self.name, self._twin.port, **PATIENT)


class TestKoch(TestSo101):
    name = "koch"


def test_the_so100_is_the_so101_by_another_name_so_one_contract_covers_both():
    so100, so101 = describe("so100"), describe("so101")
    assert replace(so100, name="so101", lerobot_folders=so101.lerobot_folders) == so101


@pytest.mark.parametrize("name", ["so101", "so100", "koch"])
def test_connecting_reads_the_true_pose_and_changes_nothing(name):
    with connected(name) as (twin, arm):
        for joint, position in zip(JOINTS, [0.3, -0.2, 0.4, -0.5, 0.6, 0.7], strict=True):
            twin.move(joint, position)
        assert arm.observe().state == pytest.approx(twin.joints, abs=0.003)
        with pytest.raises(BackendFault, match="not engaged"):
            arm.act(twin.joints)
        arm.close()
        assert not twin.log
        assert arm.details["calibration"] == str(twin.calibration)
        assert arm.details["calibration_sha256"] == hashlib.sha256(twin.calibration.read_bytes()).hexdigest()


@both
def test_goals_come_before_torque_and_the_arm_stays_holding(name):
    with connected(name) as (twin, arm):
        ticks = twin.registers("position")
        arm.engage()
        for joint in JOINTS:
            events = [(event.register, event.value) for event in twin.log if event.joint == joint]
            assert events == [("goal_position", pytest.approx(ticks[joint], abs=2)), ("torque_enable", 1)]
        assert twin.registers("p_gain")["elbow_flex"] == {"so101": 16, "koch": 1500}[name]
        assert twin.registers({"so101": "torque_limit", "koch": "goal_current"}[name])["gripper"] == 500
        arm.close()
        twin.set_register("elbow_flex", "p_gain", 20)
        twin.set_register("elbow_flex", "return_delay", 250)
        events = twin.log
        with ServoArm(name, twin.port, **PATIENT) as again:
            again.engage()
            again.engage()
        assert twin.log == events


def test_torque_drops_only_for_a_servo_whose_mode_must_change():
    with connected("koch") as (twin, arm):
        arm.engage()
        twin.set_register("gripper", "mode", 3)
        arm.engage()
        assert [event.joint for event in twin.log if event[1:3] == ("torque_enable", 0)] == ["gripper"]
        assert all(torques(twin))


@both
def test_a_pose_outside_the_calibration_is_not_engaged(name):
    with running_twin(name) as twin:
        text = twin.calibration.read_text()
        high = twin.registers("max_position")["wrist_flex"]
        twin.calibration.write_text(text.replace(f": {high}", f": {high - 150}"))
        with pytest.raises(ConfigError, match=r"range_max of wrist_flex is .* step=write"):
            ServoArm(name, twin.port)
        twin.set_register("wrist_flex", "max_position", high - 150)
        twin.move("all", "middle")
        twin.move("wrist_flex", "high")
        refusal = pytest.raises(BackendFault, match=r"would jump.* wrist_flex \(id 4\) by 13 degrees")
        with ServoArm(name, twin.port, start_pose=None) as arm:
            with pytest.raises(ConfigError, match=r"would jump.* wrist_flex \(id 4\) by 13 degrees"):
                arm.require_ready()
            with refusal:
                arm.engage()
        assert not twin.log


@both
@pytest.mark.parametrize(("trouble", "words"), [("overheat", "82 C"), ("overload", "overload")])
def test_a_faulty_servo_is_not_ready(name, trouble, words):
    with connected(name) as (twin, arm):
        arm.require_ready()
        getattr(twin, trouble)("elbow_flex")
        with pytest.raises(ConfigError, match=f"elbow_flex.*{words}"):
            arm.require_ready()
        assert not twin.log


def recalibrate(twin, joint, low, high):
    content = json.loads(twin.calibration.read_text())
    content[joint] |= {"range_min": low, "range_max": high}
    twin.calibration.write_text(json.dumps(content))
    twin.set_register(joint, "min_position", low), twin.set_register(joint, "max_position", high)


@pytest.mark.parametrize(("kind", "name"), [(ServoArm, "so101"), (LeaderArm, "so101_leader")])
def test_a_sweep_across_the_wrap_is_refused_before_any_torque(kind, name):
    with running_twin() as twin:
        recalibrate(twin, "shoulder_lift", 0, 4095)
        with pytest.raises(ConfigError, match=r"'shoulder_lift'.*whole encoder"):
            kind(name, twin.port)
        assert not twin.log


@pytest.mark.parametrize(("name", "beyond"), [("koch", 40), ("so101", 0)])
def test_a_joint_just_beyond_its_sweep_is_held_there_if_its_servo_allows(name, beyond):
    with running_twin(name) as twin:
        twin.move("all", "middle"), twin.move("wrist_flex", "high")
        high = twin.registers("max_position")["wrist_flex"] - 40
        recalibrate(twin, "wrist_flex", twin.registers("min_position")["wrist_flex"], high)
        with ServoArm(name, twin.port, **PATIENT) as arm:
            pose = arm.observe().state
            arm.engage()
            for ticks in (0, 100, -10, 100):
                arm.act(pose + ticks * math.tau / 4096 * np.eye(6)[3])
        goals = [event.value - high for event in twin.log if event[:2] == ("wrist_flex", "goal_position")]
        assert goals == [beyond] * 3 + [max(0, beyond - 10)] * 2


def test_the_so101_rests_on_its_stop_which_is_its_limit_and_its_park_pose():
    with running_twin() as twin, ServoArm("so101", twin.port, **PATIENT) as arm:
        stop = -math.radians(110)
        assert (twin.joints[1], arm.observe().state[1]) == pytest.approx((stop, stop), abs=0.004)
        assert arm.park_pose["shoulder_lift"] == arm.spec.action[1].low == pytest.approx(stop, abs=0.001)
        assert twin.joints[:4] == pytest.approx(list(arm.park_pose.values()), abs=0.08)
        arm.require_ready()


@pytest.mark.parametrize(
    ("keys", "pose", "as_trained"),
    [
        ({}, {}, True),
        ({"start_pose": {"gripper": 1}}, {"gripper": 1}, True),
        ({"start_pose": None}, {}, False),
    ],
)
def test_an_arm_starts_as_trained_unless_its_start_pose_is_null(keys, pose, as_trained):
    with connected("so101", **keys) as (_, arm):
        assert (arm.start_pose, arm.starts_as_trained) == (pose, as_trained)


def test_mixed_firmware_is_named(caplog):
    caplog.set_level(logging.WARNING, "policyloop")  # A command that ran earlier has lowered it.
    with connected("so101") as (twin, arm):
        assert arm.details["firmware"] == "3.10" and not caplog.records
        arm.close()
        twin.old_firmware("elbow_flex"), twin.power_cycle()
        with ServoArm("so101", twin.port, **PATIENT) as mixed:
            assert mixed.details["firmware"].startswith("mixed: 3.10 in shoulder_pan")
            assert "3.9 in elbow_flex (id 3)" in mixed.details["firmware"]
        assert "mixed firmware" in caplog.text and "3.9 in elbow_flex (id 3)" in caplog.text


@both
def test_goals_are_clamped_and_finite(name):
    with connected(name) as (twin, arm):
        arm.engage()
        with pytest.raises(BackendFault, match="finite"):
            arm.act(np.full(6, np.nan))
        arm.act(np.full(6, 99.0))
        wait_until(lambda: twin.registers("goal_position") == twin.registers("max_position"))


@pytest.mark.slow
def test_the_wrong_kind_of_arm_is_refused():
    with running_twin("koch") as twin:
        with pytest.raises(ConfigError, match="is a xl430-w250, but 'koch_leader' has a xl330-m077"):
            LeaderArm("koch_leader", twin.port)
        with pytest.raises(ConfigError, match=r"No servo .* answers"):
            ServoArm("so101", twin.port)


@both
def test_a_restarted_servo_is_named_and_no_goal_powers_it(name):
    with connected(name) as (twin, arm):
        arm.engage()
        pose = arm.observe().state
        twin.brown_out("elbow_flex")
        with pytest.raises(BackendFault, match=r"^elbow_flex \(id 3\) .* restarted.* brown-out"):
            for _ in range(20):
                arm.observe()
                arm.act(pose)
        arm.act(pose)
        with pytest.raises(BackendFault, match="restarted"):
            arm.engage()
        assert torques(twin) == [1, 1, 0, 1, 1, 1]


def test_a_restart_is_noticed_even_if_a_goal_came_first():
    with connected("so101") as (twin, arm):
        arm.engage()
        twin.power_cycle()
        arm.act(twin.joints)
        assert all(torques(twin))
        with pytest.raises(BackendFault, match=r"shoulder_pan \(id 1\), .* restarted"):
            wait_until(lambda: not arm.observe())


def test_a_servo_that_was_silent_catches_up_at_its_speed_limit():
    with connected("so101") as (twin, arm):
        arm.engage()
        goal = arm.observe().state + 0.5 * np.eye(6)[0]
        twin.silence("shoulder_pan")
        stamp = arm.observe().capture_ns
        twin.mend()
        arm.act(goal)
        wait_until(lambda: arm.observe().capture_ns > stamp)
        wait_until(lambda: arm.act(goal) or arm.observe().state[0] > goal[0] - 0.02)
        ticks = [event.value for event in twin.log if event[:2] == ("shoulder_pan", "goal_position")]
        assert 0 < np.diff(ticks).max() <= 4 / 30 * 4096 / math.tau + 1


@both
def test_lost_and_corrupt_replies_are_retried(name):
    with connected(name, reply_timeout_ms=20, fault_after_ticks=1000) as (twin, arm):
        twin.drop(0.05), twin.corrupt(0.05)
        for _ in range(30):
            assert arm.observe().state == pytest.approx(twin.joints, abs=0.003)
        assert arm.counts()["retried_reads"] >= 5


@pytest.mark.slow
def test_a_silent_servo_is_named_and_the_others_are_still_driven_and_released():
    with connected("koch", fault_after_ticks=3) as (twin, arm):
        arm.engage()
        last = arm.observe()
        twin.silence("shoulder_lift")
        assert [arm.observe().capture_ns for _ in range(2)] == [last.capture_ns] * 2
        with pytest.raises(BackendFault, match=r"from shoulder_lift \(id 2\) .* cable.* 3 ticks"):
            arm.observe()
        count = len(twin.log)
        arm.act(last.state)
        wait_until(lambda: len(twin.log) == count + 5)
        with pytest.raises(BackendFault, match=r"Torque may still be on in shoulder_lift \(id 2\)\."):
            arm.release()
        assert torques(twin) == [0, 1, 0, 0, 0, 0]


def test_a_pause_of_the_bus_is_no_fault():
    with connected("so101", reply_timeout_ms=8) as (twin, arm):
        with twin._bus.now():  # Holding its lock stops the twin, for five ticks.
            stamps = {arm.observe().capture_ns for _ in range(5)}
        assert len(stamps) == 1
        wait_until(lambda: arm.observe().capture_ns not in stamps)


@both
@pytest.mark.parametrize(("trouble", "words"), [("overload", "overload"), ("overheat", "82 C")])
def test_a_faulty_servo_is_named_and_released(name, trouble, words):
    with connected(name) as (twin, arm):
        arm.engage()
        getattr(twin, trouble)("elbow_flex")
        with pytest.raises(BackendFault, match=rf"elbow_flex \(id 3\) .* reports .*{words}"):
            for _ in range(3):
                arm.observe()
        arm.release()
        assert not any(torques(twin))


def test_a_feetech_gripper_may_report_overload():
    with connected("so101") as (twin, arm):
        twin.overload("gripper")
        for _ in range(5):
            arm.observe()
        assert arm.counts()["gripper_overload_ticks"] == 5


def test_an_unplugged_arm_can_still_be_closed():
    with connected("koch") as (twin, arm):
        arm.engage()
        twin.unplug()
        with pytest.raises(BackendFault, match="unplugged and cannot be held"):
            arm.observe()


@pytest.mark.parametrize("resume", ["engage", "act"])
@pytest.mark.slow
def test_a_tripped_watchdog_is_cleared(resume):
    with connected("koch") as (twin, arm):
        arm.engage()
        pose = arm.observe().state
        assert set(twin.registers("bus_watchdog").values()) == {127}
        if resume == "engage":
            twin.set_register("shoulder_pan", "bus_watchdog", -1)
            arm.engage()
        else:
            wait_until(lambda: set(twin.registers("bus_watchdog").values()) == {-1})
        wait_until(lambda: arm.act(pose + 0.1) or arm.observe().state[0] > pose[0] + 0.05)
        assert arm.counts()["watchdog_trips"] == 1
        assert set(twin.registers("bus_watchdog").values()) == {127}
        arm.close()
        assert set(twin.registers("bus_watchdog").values()) == {0}
        assert all(torques(twin))


def test_a_servo_that_wakes_a_turn_away_is_read_and_driven_as_calibrated():
    with running_twin("koch") as twin:
        twin.move("all", "middle")
        twin._bus.servos["elbow_flex"]._encoder_at_zero -= 4096
        with ServoArm("koch", twin.port, **PATIENT) as arm:
            assert arm.observe().state == pytest.approx(twin.joints, abs=0.003)
            arm.engage()
            assert abs(twin.registers("goal_position")["elbow_flex"] - (1987 - 4096)) <= 2


def test_the_leader_takes_over_without_a_jump_and_converges_only_by_moving():
    with connected("so101") as (_, arm), running_twin("so101", leader=True) as hand:
        hand.move("all", "middle")
        hand.set_register("gripper", "torque_enable", 1)
        leader = LeaderArm("so101_leader", hand.port, **PATIENT)
        with pytest.raises(ConfigError, match=r"takes joint_position for waist \(rad\)"):
            leader.attach(replace(arm.spec, action=(Channel("waist"),)))
        leader.attach(replace(arm.spec, action=arm.spec.action[::-1]))
        assert any(torques(hand))
        seen, command = arm.observe(), hand.joints[::-1] + 0.2
        leader.take(command)
        assert not any(torques(hand))
        for jitter in [0.0, 0.002, -0.002] * 3:
            hand.move("shoulder_pan", jitter)
            assert leader.steer(seen) == pytest.approx(command, abs=0.004)
        pans = []
        for pan in np.linspace(0, 0.6, 13):
            hand.move("shoulder_pan", pan)
            *others, last = leader.steer(seen)
            pans.append(last)
        assert np.diff(pans).min() > 0.02 and np.diff(pans).max() < 0.055
        assert pans[-1] == pytest.approx(0.6, abs=0.003)
        assert others == pytest.approx(command[:-1], abs=0.003)
        hand.unplug()
        with pytest.raises(BackendFault, match=r"The leader on .* is unplugged"):
            leader.steer(seen)
        leader.close()
