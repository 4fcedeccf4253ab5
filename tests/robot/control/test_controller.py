"""`Controller` in a caller's own loop."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from policyloop import (
    BackendFault,
    ConfigError,
    Controller,
    Finding,
    Monitor,
    Observation,
    PolicyFault,
    SafetySettings,
    Verdict,
    run_episode,
)
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.errors import Stopped
from tests.fakes import ARM, SPEC, DirectLink, Planned, PointArm, PointRobot, creeping
from tests.golden.rollouts import STRATEGIES
from tests.golden.stand_ins import Alarms, Arm, Nudger, Waver


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_its_commands_are_those_of_run_episode(strategy):
    def options():
        return {"strategy": strategy, "latency_ms": "30..190", "monitor": Alarms(), "corrector": Nudger()}

    arm = Arm()
    with Controller(arm.spec, Waver(), clock="virtual", instruction="wave", **options()) as controller:
        for seed in (3, 4):
            expected, commands = [], []
            run_episode(arm, Waver(), seed=seed, on_step=expected.append, **options())
            arm.reset(seed), controller.reset(seed)
            for _ in expected:
                commands.append(controller.step(arm.observe()).command)
                arm.act(commands[-1])
            assert np.array_equal(commands, [step.command for step in expected])


@pytest.fixture
def arm(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return PointArm(powered=True)


def started(arm, policy=None, **options):
    controller = Controller(ARM, DirectLink(policy or creeping(robot=ARM)), clock=arm.time, **options)
    controller.reset()
    return controller


def loop(controller, arm, ticks, period_s=1 / 30, **options):
    steps = []
    for _ in range(ticks):
        steps.append(controller.step(arm.observe(), **options))
        arm.act(steps[-1].command)
        arm.time.sleep(period_s)
    return steps


def test_on_the_wall_clock_a_step_does_not_wait_for_the_policy(arm):
    def plan(request):
        assert not request.seed or may_answer.wait(60)
        return np.tile(request.state, (16, 1))

    may_answer = threading.Event()
    with Controller(ARM, Planned(plan, ARM), clock=arm.time) as controller:
        controller.reset(seed=1)
        assert all(step.stalled for step in loop(controller, arm, 10))
        may_answer.set()


def test_a_loop_that_runs_too_fast_does_not_speed_the_arm_up(arm, caplog):
    loop(started(arm), arm, 300, period_s=1 / 300)
    assert arm.state[0] - 1 == pytest.approx(0.01 * 31, abs=1e-4)
    assert caplog.text.count("faster than 30 Hz") == 1


def test_a_fault_is_raised_only_once_the_arm_has_braked(arm):
    def plan(request):
        return request.state - [0.1, 0, 0] * np.arange(1, 9)[:, None] * (np.nan if request.tick else 1)

    controller = started(arm, Planned(plan, ARM, rows=8), horizon=8)
    with pytest.raises(PolicyFault, match="nan"):
        loop(controller, arm, 20)
    assert len(arm.commands) == 9 and (arm.commands[8] == arm.commands[7]).all()
    controller.close()


def test_a_fault_is_not_lost_when_the_loop_ends_first(arm, tmp_path):
    controller = started(arm)
    loop(controller, arm, 3)
    (tmp_path / ".cache/policyloop/STOP").touch()
    loop(controller, arm, 1)
    with pytest.raises(Stopped):
        controller.close()


def test_after_a_freeze_it_holds_where_the_arm_now_is_until_it_is_resumed(arm, caplog):
    controller = started(arm)
    loop(controller, arm, 3)
    arm.time.sleep(3)
    arm.state = arm.state - [0.7, 0, 0]
    assert {round(step.command[0], 6) for step in loop(controller, arm, 5)} == {0.33}
    assert "frozen for 3.0 s" in controller.hold_reason and "resume()" in caplog.text
    controller.resume()
    assert loop(controller, arm, 1)[0].command[0] == pytest.approx(0.34)


def test_a_monitors_stop_holds_until_the_next_episode(arm):
    class Stop(Monitor):
        def check(self, scene):
            return Finding(Verdict.STOP, cause="Enough.") if scene.tick == 2 else Finding()

    controller = started(arm, monitor=Stop())
    assert [step.stalled for step in loop(controller, arm, 6)] == [False] * 2 + [True] * 4
    assert controller.hold_reason == "Enough."
    controller.reset()
    assert not loop(controller, arm, 1)[0].stalled


def test_a_takeover_passes_the_safety_stage(arm):
    (step,) = loop(started(arm), arm, 1, takeover=np.array([9, -0.5, 0.3]))
    assert step.intervention and step.command[0] == pytest.approx(1.1)


def test_other_units_are_refused_before_the_first_motion(arm):
    with pytest.raises(ConfigError, match="implausible"):
        loop(started(arm, Planned(lambda request: np.full((16, 3), 45.0), ARM)), arm, 3)
    assert not arm.commands


def test_mistakes_in_the_call_are_named(arm):
    with pytest.raises(ConfigError, match=r"reset\(\)"), Controller(ARM, creeping(robot=ARM)) as controller:
        controller.step(arm.observe())
    with pytest.raises(ConfigError, match="declare low, high and max_speed"):
        Controller(SPEC, creeping())
    with pytest.raises(ConfigError, match="cannot interpolate"):
        Controller(ARM, creeping(robot=ARM), motion=MotionSettings(servo_rate_hz=120))


def test_stopping_starts_from_where_the_caller_has_since_moved_the_arm(arm):
    controller = started(arm)
    loop(controller, arm, 5)
    arm.time.sleep(2)
    arm.state = np.array([-1.0, 0.0, arm.state[2]])
    assert controller.stop(arm.observe()) is None


class Gripping(PointArm):
    """`a` lags far behind or is blocked, and the gripper has closed on something."""

    def act(self, action):
        self.commands.append(action)
        self.state = np.array([1.0, action[1], max(action[2], 0.2)])


def pushing(request):
    return np.tile([0.1, -0.5, 0.0], (16, 1))


def test_a_pause_relieves_a_blocked_joint_and_keeps_the_grip(arm):
    arm = Gripping()
    controller = started(arm, Planned(pushing, ARM))
    assert loop(controller, arm, 30)[-1].command[0] == 0.1
    controller.pause()
    assert loop(controller, arm, 30)[-1].command.tolist() == [1.0, -0.5, 0.0]


@pytest.mark.parametrize(("gap_s", "first"), [(0, 0.4), (2, 0.9)])
def test_a_reset_keeps_the_limits_and_the_grip(arm, gap_s, first):
    arm = Gripping()
    controller = started(arm, Planned(pushing, ARM))
    loop(controller, arm, 5)
    arm.time.sleep(gap_s)
    controller.reset()
    assert loop(controller, arm, 1)[0].command == pytest.approx([first, -0.5, 0.0])


def test_history_survives_a_buffer_that_the_caller_reuses():
    policy, image = creeping(history=(-2, -1, 0)), np.zeros((8, 8, 3), np.uint8)
    with Controller(SPEC, policy, clock="virtual", horizon=np.int64(4)) as controller:
        controller.reset()
        for tick in range(5):
            image[:] = tick
            controller.step(Observation(np.zeros(3), {"eye": image}, time.monotonic_ns()))
    assert [frame.images["eye"].max() for frame in policy.requests[-1].history] == [2, 3, 4]


def test_a_slow_caller_changes_nothing_on_the_virtual_clock():
    robot, safety = PointRobot(), SafetySettings(stale_after_ms=20)
    with Controller(SPEC, creeping(), clock="virtual", safety=safety) as controller:
        controller.reset()
        observation = robot.observe()
        time.sleep(0.05)
        assert not controller.step(observation).stalled
        assert controller.step(observation).stalled  # The same one again is stale.


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c, o: c.step(o, takeover=[1.0]), ConfigError, "`takeover` needs 3 numbers"),
        (lambda c, o: c.schedule([1.0, 2.0, 3.0]), ConfigError, "`actions` needs 3 numbers"),
        (
            lambda c, o: c.step({"state": o.state}),
            ConfigError,
            "`observation` must be of the type Observation",
        ),
        (lambda c, o: c.step(replace(o, images={})), BackendFault, "'eye' gave no image"),
        (
            lambda c, o: c.step(replace(o, images={"eye": np.zeros((3, 8, 8))})),
            BackendFault,
            "height, width, 3",
        ),
        (lambda c, o: Controller(SPEC, creeping(), safety={}), ConfigError, "`safety` must be"),
        (lambda c, o: Controller(ARM, Planned, clock="virtual"), ConfigError, "is the class Planned"),
    ],
)
def test_an_argument_of_the_wrong_form_is_named(call, error, words):
    with Controller(SPEC, creeping(), clock="virtual") as controller, pytest.raises(error, match=words):
        controller.reset()
        call(controller, PointRobot().observe())
