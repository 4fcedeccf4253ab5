"""What all four backends must do, each through its real client library."""

import signal
import time

import numpy as np
import pytest

import policyloop as pl
from policyloop.hw.combined import Combined
from policyloop.robot.control.strategies.base import built_in_strategies
from policyloop.robot.spec import names
from policyloop.robot.testing import BackendContract
from policyloop.sim.kinematics import MujocoModels
from tests.commands import policyloop, results, started
from tests.consoles import console
from tests.fakes import Planned
from tests.lab import rigs
from tests.lab.rigs import PATIENT, connect
from tests.twins import wait_until

EVERY = pytest.mark.parametrize("rig", ["ur", "piper", "franka", "ros2_twin"], indirect=True)
EMULATED = pytest.mark.parametrize("rig", ["ur", "piper"], indirect=True)
WATCHED = pytest.mark.parametrize("rig", ["ur", "piper", "franka", "rclpy"], indirect=True)
"""These show their true pose."""
SLOW_MACHINE = [*PATIENT, "safety.stale_limit_s=60", "safety.outage_after_s=60", "link.request_timeout_s=60"]
SLOW_MACHINE += ["link.connect_timeout_s=60", "confirm=false", "backend.max_lag_s=60"]
WILD = ["policy=python", f"policy.target={__file__}:wild"]


def wild(request):
    """It oscillates at the control rate, and jumps with every chunk."""
    jump = request.rng().uniform(-0.4, 0.4, len(request.state))
    return request.state + jump + 0.2 * (-1) ** np.arange(16)[:, None]


def lower(request):
    return [[0, 0, -0.001, 0.5]] * 16


class Contract(BackendContract):
    """One connection serves all its tests, since some take seconds to make."""

    def __init__(self, backend):
        self._backend = backend

    def make_backend(self):
        return self

    def __enter__(self):
        return self._backend

    def __exit__(self, *_):
        pass

    def _assert_at(self, backend, target):
        """A simulator falls behind the wall clock on a busy machine."""
        deadline = time.monotonic() + 20
        while abs(backend.observe().state - target).max() > 0.01 and time.monotonic() < deadline:
            time.sleep(0.02)
        super()._assert_at(backend, target)


@EVERY
def test_the_contract(rig):
    with connect(*rig.keys, *PATIENT) as backend:
        if backend.spec.name == "so101":  # The twin starts folded, beyond the range that the example gives.
            backend.engage()
            backend.act(np.array([0, -0.5, 0.5, 0.5, 0, 0.5]))
            wait_until(lambda: abs(backend.observe().state - [0, -0.5, 0.5, 0.5, 0, 0.5]).max() < 0.01)
        tests = [name for name in dir(Contract) if name.startswith("test_")]
        for name in sorted(tests, key=lambda name: "closing" in name):
            getattr(Contract(backend), name)()


@EVERY
def test_check_and_a_recorded_run_within_a_workspace(rig, tmp_path):
    policyloop("check", *rig.keys, *PATIENT, f"out={tmp_path}/check")
    assert not getattr(rig, "goals", ()) and not getattr(rig, "scripts", 0)
    keys = [*WILD, *SLOW_MACHINE, "workspace=box", "workspace.floor=-2", "episodes=1", "max_ticks=30"]
    policyloop("run", *rig.keys, *keys, "record=true", f"out={tmp_path}/run")
    assert results(tmp_path / "run")["summary"]["ticks"] == 30
    assert np.ptp(pl.Dataset(tmp_path / "run").columns(0)["action"][:, 0]) > 0.01


def is_at_rest(rig):
    before = list(rig.pose)
    time.sleep(0.3)
    return rig.pose == before


@EMULATED
@pytest.mark.parametrize("ending", [signal.SIGSTOP, signal.SIGKILL])
def test_without_its_client_the_arm_brakes_within_its_limits(rig, ending, tmp_path):
    start, rate_hz = rig.pose, 100
    keys = [*rig.keys, *WILD, *SLOW_MACHINE, f"backend.servo_rate_hz={rate_hz}", f"out={tmp_path}/run"]
    with started("run", *keys) as client:
        wait_until(lambda: len(rig.goals) > 150 and rig.goals[-1] != rig.goals[-2], 120)
        client.send_signal(ending)
        sent = len(rig.goals)
        wait_until(lambda: is_at_rest(rig))
        goals = np.array([start, *rig.goals])
        client.kill()
    rigs.await_servo_processes()
    moving = np.flatnonzero(np.abs(np.diff(goals, axis=0)).max(1) > 1e-6)
    print(f"It came to rest {(moving[-1] - sent) / rate_hz:.2f} s after the signal.")
    assert moving[-1] - sent < 0.6 * rate_hz
    speeds = np.abs(np.diff(goals, axis=0)).max(1) * rate_hz
    assert 0.1 < speeds.max() <= 1.5 + 0.01
    # A cycle that a busy machine holds up for long starts from rest, as the arm then does.
    assert np.percentile(np.abs(np.diff(goals, 2, axis=0)).max(1) * rate_hz**2, 99) <= 5 + 0.4


def under_way(rig, arm):
    """Send it a long way off, and return once it is at speed."""
    arm.engage()
    goal = arm.observe().state + 1.2 * np.eye(len(arm.spec.state))[0]
    arm.act(goal)
    wait_until(lambda: rig.pose[0] > goal[0] - 1.0)
    return goal


@EMULATED
@pytest.mark.parametrize("trouble", ["silence", "fault", "frozen servo"])
def test_trouble_in_motion_is_named_and_nothing_moves_once_it_has_passed(rig, trouble):
    with connect(*rig.keys, "backend.timeout_s=2", "backend.max_speed=0.5") as arm:
        goal, servo = under_way(rig, arm), arm._servo._child.process
        rig.is_silent = trouble == "silence"
        if trouble == "fault":
            rig.fail()
        if trouble == "frozen servo":
            servo.send_signal(signal.SIGSTOP)
        with pytest.raises(
            pl.BackendFault, match="protective stop|collision" if trouble == "fault" else "silent"
        ):
            wait_until(lambda: arm.observe() is None)
        time.sleep(0.5)
        stopped = rig.pose
        rig.is_silent, rig.safety_bits, rig.status = False, 1, 0
        servo.send_signal(signal.SIGCONT)
        arm.act(goal)
        time.sleep(0.5)
        assert rig.pose == stopped and stopped[0] < goal[0] - 0.1
        with pytest.raises(pl.BackendFault):
            arm.observe()


@EMULATED
def test_after_a_dropout_it_goes_on_from_where_it_stands(rig):
    with connect(*rig.keys, *PATIENT, "backend.servo_rate_hz=100", "backend.max_lag_s=60") as arm:
        goal = under_way(rig, arm)
        rig.is_silent = True
        time.sleep(0.6)
        rig.is_silent = False
        wait_until(lambda: abs(arm.observe().state[0] - goal[0]) < 1e-3)
    assert np.abs(np.diff(rig.goals, axis=0)).max() < 0.0151


def test_a_ur_that_stops_following_is_noticed_and_a_second_client_is_refused():
    with rigs.ur() as rig, connect(*rig.keys, *PATIENT) as arm:
        with connect(*rig.keys, *PATIENT) as second:
            under_way(rig, arm)
            rig.is_blocked = True
            with pytest.raises(pl.BackendFault, match="already driven"):
                second.engage()
        with pytest.raises(pl.BackendFault, match="does not follow: its joint number 1"):
            wait_until(lambda: arm.observe() is None)
        wait_until(lambda: rig.runtime_state == 1)
        assert rig.goals[-1] == rig.pose


@WATCHED
def test_each_strategy(rig):
    patient = pl.SafetySettings(stale_limit_s=60, outage_after_s=60)
    with connect(*rig.keys, *PATIENT, "backend.max_lag_s=60") as arm:
        policy = Planned(
            lambda request: np.tile(request.state + 0.02, (16, 1)),
            robot=arm.spec,
            methods=("rtc", "prefix", "future_state", "stream"),
        )
        for strategy in built_in_strategies():
            before = rig.pose[0]
            pl.run_episode(arm, policy, strategy=strategy, max_ticks=12, safety=patient)
            wait_until(lambda: rig.pose[0] > before + 0.005)  # noqa: B023


@WATCHED
def test_end_effector_actions_from_the_console(rig, tmp_path):
    keys = [*rig.keys, *SLOW_MACHINE, "policy=python", f"policy.target={__file__}:lower"]
    with connect(*rig.keys, *PATIENT) as arm:
        [model], joints = (
            (each.kinematics for each in MujocoModels().arms(arm.spec, "")),
            names(arm.spec.state),
        )

    def position():
        return model.forward(dict(zip(joints, rig.pose, strict=False))).position

    start = position()
    with console(tmp_path, *keys, "action_space=ee_delta", "action_space.rotation=none") as client:
        client.send("run")
        client.until(lambda _: position()[2] < start[2] - 0.03)
        client.settle()
    np.testing.assert_allclose(position()[:2], start[:2], atol=0.01)


def test_a_ur_has_a_watchdog_and_an_active_gripper_keeps_its_load():
    with rigs.ur() as rig:
        for activations in (2, 2):
            with connect(*rig.keys, *PATIENT) as arm:
                arm.engage()
                wait_until(lambda: len(rig.goals) > 20)
                assert rig.has_watchdog and len(rig.gripper_lines) == activations
                assert arm.observe().sensors["tcp_torque"].tolist() == [4, 5, 6]
            wait_until(lambda: rig.runtime_state == 1)
        with connect(*rig.keys, *PATIENT) as arm:
            arm.engage()
            rig.runtime_state = 1
            with pytest.raises(pl.BackendFault, match="stopped its program"):
                wait_until(lambda: arm.observe() is None)
        assert (rig.scripts, rig.runtime_state) == (3, 1)
    with pytest.raises(pl.ConfigError, match="cannot be reached"):
        connect(*rig.keys)


def test_a_piper_never_goes_to_an_old_goal_and_is_never_dropped():
    with rigs.piper() as rig:
        start = rig.pose
        with connect(*rig.keys, *PATIENT) as arm:
            np.testing.assert_allclose(arm.observe().state, [*start, 3 / 7], atol=1e-6)
            arm.engage()
            wait_until(lambda: len(rig.goals) > 20)
            rig.fail()
            with pytest.raises(pl.BackendFault):
                wait_until(lambda: arm.observe() is None)
        np.testing.assert_allclose(rig.goals, np.tile(start, (len(rig.goals), 1)), atol=1e-6)
        assert rig.is_enabled and not {0x150, 0x159} & set(dict(rig.frames))
    with rigs.piper() as rig:
        rig.withheld = 0x2A6
        with pytest.raises(pl.ConfigError, match="gave no feedback"):
            connect(*rig.keys)


def test_a_ur_and_a_piper_are_one_robot():
    with rigs.ur() as left, rigs.piper() as right:
        arms = {"left": connect(*left.keys, *PATIENT), "right": connect(*right.keys, *PATIENT)}
        with Combined(arms) as both:
            both.engage()
            both.send_waypoint(goal := both.observe().state + 0.1, time.monotonic_ns() + 10**8)
            wait_until(lambda: abs(both.observe().state - goal).max() < 0.005)
            assert both.observe().sensors["left_tcp_force"].tolist() == [1, 2, 3]
            assert [arm.prefix for arm in MujocoModels().arms(both.spec, "")] == ["left_", "right_"]


@pytest.mark.parametrize("rig", ["ros2_twin"], indirect=True)
def test_a_program_that_changes_its_ros_domain_gets_no_camera_from_the_old_one(rig, monkeypatch):
    connect(*rig.keys, *PATIENT).close()
    monkeypatch.setenv("ROS_DOMAIN_ID", "8")
    monkeypatch.setattr("policyloop.robot.transport.ros2.DISCOVERY_S", 1)
    with pytest.raises(pl.ConfigError, match=r"Nobody publishes sensor_msgs/msg/Image .* domain 8"):
        connect(*rig.keys)
