import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policyloop import ActionKind, BackendFault, Channel, ConfigError, Observation, PolicyFault, RobotSpec
from policyloop.robot.control.clocks import Clock
from policyloop.robot.control.limits import Limiter
from policyloop.robot.control.safety import Safety

ARM = (Channel("joint", "rad", -1, 1, max_speed=3, max_acceleration=20), Channel("grip", "opening", 0, 1))
MAX_STEP, MAX_CHANGE = 3 / 30, 20 / 30**2


def at(*state):
    return Observation(np.array(state, float), {}, 0)


def started(state=(0, 0.5), action=ARM, kind=ActionKind.JOINT_POSITION):
    limiter = Limiter(
        RobotSpec(name="arm", rate_hz=30, state=ARM, action=action, action_kind=kind), None, 0.2
    )
    limiter.start(state)
    return limiter


def stage(*state):
    safety = Safety(RobotSpec(name="arm", rate_hz=30, state=ARM, action=ARM), Clock(30), simulated=True)
    safety.start(at(*state))
    return safety


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.floats(-3, 3) | st.floats(-1e300, 1e300), max_size=80), st.integers(1, 12))
def test_no_requests_can_break_a_limit(targets, repeats):
    safety = started()
    sent = [0.0, 0.0]
    for target in np.repeat(np.array(targets, object), repeats):
        sent.append(safety.limit(safety.held if target is None else np.array([target, 0.5]))[0])
    assert np.abs(sent).max() <= 1 + 1e-8
    assert np.abs(np.diff(sent)).max() <= MAX_STEP + 1e-8
    assert np.abs(np.diff(sent, 2)).max(initial=0) <= MAX_CHANGE + 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_check_changes_no_command(seed, monkeypatch):
    quick, full, rng = started(), started(), np.random.default_rng(seed)
    monkeypatch.setattr(full, "_is_well_within_limits", lambda _: False)
    requested, velocity, easy = np.array([0, 0.5]), np.zeros(2), 0
    for _ in range(3000):
        velocity = 0.97 * velocity + rng.normal(0, 0.6 * MAX_CHANGE, 2)
        requested = np.clip(requested + velocity, [-1.02, -0.02], [1.02, 1.02])
        easy += quick._is_well_within_limits(requested)
        assert quick.limit(requested) == pytest.approx(full.limit(requested), abs=1e-9)
    assert 300 < easy < 2700


def test_a_motion_within_the_limits_passes_unchanged():
    safety = started()
    for tick in range(200):
        requested = np.array([0.45 * (1 - np.cos(tick / 6)), 0.5])
        assert np.array_equal(safety.limit(requested), requested)


def test_a_jump_is_reached_without_overshoot():
    safety = started()
    sent = [safety.limit(np.array([0.7, 0.5]))[0] for _ in range(20)]
    assert sent == sorted(sent)
    assert sent[-1] == 0.7


def test_an_arm_that_starts_out_of_range_comes_back_gently():
    safety = started((1.5, 0.5))
    sent = [1.5] + [safety.limit(safety.held)[0] for _ in range(40)]
    assert np.abs(np.diff(sent)).max() <= 0.2 * MAX_STEP + 1e-8
    assert sent[-1] == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_actions_are_refused(bad):
    with pytest.raises(PolicyFault):
        started().limit(np.array([bad, 0]))


def test_a_fault_latches_the_measured_pose_and_keeps_the_grip():
    safety = stage(0, 0.5)
    safety.limit(np.array([0.02, 0.1]))
    safety.read(at(0.005, 0.3))
    assert safety.freeze_simulation().tolist() == [0.005, 0.1]


@pytest.mark.parametrize("newest", [[np.nan, 0.5], []])
def test_a_bad_newest_reading_is_a_fault_and_is_never_latched(newest):
    safety = stage(0.2, 0.5)
    with pytest.raises(BackendFault, match="2 finite numbers"):
        safety.read(Observation(np.array([0.2, 0.5]), {}, 0, newest_state=np.array(newest)))
    assert safety.freeze_simulation().tolist() == [0.2, 0.5]


def test_increments_hold_at_zero_while_the_gripper_keeps_its_target():
    safety = started((0.4, 0.5), (Channel("joint"), ARM[1]), ActionKind.JOINT_DELTA)
    safety.limit(np.array([0.05, 0.2]))
    assert safety.held.tolist() == [0, 0.2]


@pytest.mark.parametrize("limits", [{"max_speed": 0}, {"max_acceleration": np.nan}, {"low": 1, "high": -1}])
def test_nonsensical_limits_are_refused(limits):
    with pytest.raises(ConfigError, match="joint"):
        Channel("joint", **limits)
