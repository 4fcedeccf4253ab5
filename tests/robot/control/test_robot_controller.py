import math
from dataclasses import replace as changed

import numpy as np
import pytest
from msgspec.structs import replace

from policyloop import (
    ActionKind,
    BackendFault,
    ConfigError,
    Fault,
    PolicyFault,
    SafetySettings,
    StopReason,
    run_episode,
)
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.operator import Signal
from policyloop.robot.control.stop import StopInput
from policyloop.robot.errors import Stopped
from tests.fakes import (
    ARM,
    DirectLink,
    FakeTime,
    Planned,
    PointArm,
    Scripted,
    creeping,
    make_loop,
    play,
    ticking,
)
from tests.robot.control.test_episode import AlarmAt

START, PARK = {"a": -1.0, "b": 0.5}, {"a": 0.2, "b": -1.5}


def loop_on(arm, policy=None, **keys):
    return make_loop(policy or creeping(robot=ARM), backend=arm, max_ticks=10, **keys)


def test_checking_a_set_up_neither_powers_nor_commands_the_arm():
    loop_on(arm := PointArm(start_pose=START))
    assert not arm.powered and not arm.commands


def test_the_start_pose_is_approached_slowly_before_the_scene_is_reset():
    Episode(loop_on(arm := PointArm(start_pose=START)), 0).run()
    approach = np.array([[1.0, -0.5, 0.3], *arm.commands[: arm.reset_at]])
    assert approach[-1] == pytest.approx([-1.0, 0.5, 0.3])
    assert 0.55 < np.abs(np.diff(approach, axis=0)).max() * 30 <= 0.2 * 3.0


class Blocked(PointArm):
    def act(self, action):
        super().act(action)
        self.state[0] = max(self.state[0], 0.5)


def test_an_arm_that_was_driven_into_something_stops_pushing_and_starts_the_next_episode():
    arm, pushing = Blocked(start_pose={"a": 1.0}), Planned(lambda request: [[-1.0, 0, 0]] * 16, ARM)
    loop = loop_on(arm, pushing)
    loop.operator = Scripted(answers=[Signal.GO, Signal.FAILURE])
    Episode(loop, 0, attended=True).run()
    assert min(command[0] for command in arm.commands) < 0.15 and arm.commands[-1][0] == 0.5
    assert [Episode(loop, seed).run().ticks for seed in (1, 2)] == [10, 10]


def test_a_blocked_approach_stops_and_names_the_joint():
    with pytest.raises(BackendFault, match=r"'a' is .* behind"):
        Episode(loop_on(arm := Blocked(start_pose=START)), 0).run()
    assert arm.commands[-1][0] == 0.5


def test_interpolation_divides_each_tick_and_leaves_the_steps_at_the_policys_rate():
    arm, steps = PointArm(), []
    Episode(loop_on(arm, motion=MotionSettings(servo_rate_hz=120)), 0, steps.append).run()
    sent = np.array([[1.0, -0.5, 0.3], *(step.sent for step in steps)])
    expected = np.interp(np.arange(1, 41) / 4, np.arange(11), sent[:, 0])
    assert len(steps) == 10
    assert np.array(arm.commands)[:, 0] == pytest.approx([*expected, *[expected[-1]] * 4])


def test_a_speed_scale_keeps_the_path_and_the_command_rate():
    fast, slow = PointArm(), PointArm()
    Episode(loop_on(fast), 0).run()
    loop = loop_on(slow, motion=MotionSettings(speed_scale=0.25))
    Episode(loop, 0).run()
    assert loop.clock.rate_hz == 7.5
    assert np.array(slow.commands[3::4]) == pytest.approx(np.array(fast.commands[:10]))


@pytest.mark.parametrize(("kind", "each"), [("joint_velocity", 0.5), ("joint_delta", 0.25)])
def test_increments_are_divided_by_their_own_rule(kind, each):
    motion, robot = MotionSettings(0.5, 60), replace(ARM, action_kind=ActionKind(kind))
    commands = motion.divide(robot, np.zeros(3), np.ones(3))
    assert commands.tolist() == [[each, each, share] for share in (0.25, 0.5, 0.75, 1)]


@pytest.mark.parametrize("error", [None, KeyboardInterrupt, PolicyFault, ZeroDivisionError])
@pytest.mark.parametrize("on_exit", ["hold", "park"])
def test_every_exit_holds_or_parks_as_configured(error, on_exit):
    arm = PointArm(start_pose=START | {"grip": 0.9}, park_pose=PARK)
    loop = loop_on(arm, motion=MotionSettings(on_exit=on_exit))
    Episode(loop, 0).run()
    before = arm.state
    loop.__exit__(error, error and error(), None)
    assert arm.powered == (on_exit == "hold")
    assert arm.state == pytest.approx(before if on_exit == "hold" else [0.2, -1.5, before[2]])


@pytest.mark.parametrize("error", [BackendFault, Stopped])
def test_a_faulty_or_stopped_arm_is_never_parked(error):
    arm = PointArm(park_pose=PARK)
    with pytest.raises(error), loop_on(arm, motion=MotionSettings(on_exit="park")) as loop:
        Episode(loop, 0).run()
        count = len(arm.commands)
        raise error("Something happened.")
    assert arm.powered and len(arm.commands) == count


class Pedal:
    down = False

    def pressed(self):
        was, self.down = self.down, False
        return was


@pytest.mark.parametrize("by_pedal", [False, True])
def test_the_stop_input_acts_at_the_next_tick_and_latches_until_cleared(tmp_path, by_pedal):
    arm, pedal = PointArm(), Pedal()
    stop = StopInput(tmp_path / "STOP", pedal)

    def press(step):
        if step.tick == 3:
            setattr(pedal, "down", True) if by_pedal else stop.file.touch()

    episode = Episode(loop := loop_on(arm, stop=stop), 0, press)
    with pytest.raises(Stopped, match=f"rm {stop.file}"):
        episode.run()
    assert episode.result.stop_reason is StopReason.STOP_INPUT
    assert len(arm.commands) == 6 and arm.commands[5] == pytest.approx(arm.commands[4])
    with pytest.raises(Stopped):
        loop_on(PointArm(), stop=StopInput(stop.file))
    stop.file.unlink()
    assert Episode(loop, 1).run().ticks == 10


@pytest.mark.parametrize("strategy", ["sync", "async"])
def test_an_action_latency_plays_each_row_that_much_ahead(strategy):
    _, steps = play(ticking(), strategy, motion=MotionSettings(action_latency_ms=66), horizon=4)
    assert [step.requested[0] for step in steps[:4]] == [0, 1, 2, 3]  # Nothing was on its way at the start.
    assert [step.requested[0] for step in steps[8:]] == [step.tick + 2 for step in steps[8:]]


def test_after_standing_still_an_arm_that_obeys_late_skips_no_action():
    _, steps = play(
        creeping(), motion=MotionSettings(action_latency_ms=66), latency_ms=100, monitor=AlarmAt(1)
    )
    assert next(step.requested[0] for step in steps if not step.stalled) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("attributes", "start"),
    [
        ({}, [1.0, -0.5, 0.3]),
        ({"starts_as_trained": True}, [0.5, 2.0, 0.3]),
        ({"starts_as_trained": True, "start_pose": {"a": 0.8}}, [0.8, 2.0, 0.3]),
    ],
)
def test_an_arm_starts_where_the_policys_episodes_did_unless_told_otherwise(attributes, start):
    joints = tuple(replace(channel, unit="deg", low=None, high=None) for channel in ARM.state[:2])
    policy = Planned(lambda request: np.zeros((16, 3)), ARM, state=joints, start_state=(28.648, 120.0))
    loop, steps = loop_on(PointArm(**attributes), policy, safety=SafetySettings(max_first_step=99)), []
    Episode(loop, 0, steps.append).run()
    assert steps[0].observation.state == pytest.approx(start, abs=1e-4)


def test_a_trained_start_that_the_arm_cannot_reach_is_refused():
    with pytest.raises(ConfigError, match=r"began with 'b' at 90 rad.*backend.start_pose.b"):
        loop_on(PointArm(starts_as_trained=True), creeping(robot=ARM, start_state=(0, 90, 0)))


def test_run_episode_obeys_the_default_stop_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    arm, stop_file = PointArm(), tmp_path / ".cache/policyloop/STOP"
    with pytest.raises(Stopped):
        run_episode(arm, DirectLink(creeping(robot=ARM)), clock=arm.time, on_step=lambda _: stop_file.touch())
    assert len(arm.commands) == 3


def test_commands_on_their_way_to_the_arm_count_as_committed():
    policy = ticking(methods=("prefix",), max_delay=8)
    _, steps = play(policy, "prefix", motion=MotionSettings(action_latency_ms=66), latency_ms=100)
    request = policy.requests[2]
    assert request.delay == 5
    assert request.committed.tolist() == [step.sent.tolist() for step in steps[request.tick - 2 :][:5]]


@pytest.mark.parametrize("key", ["speed_scale", "approach_speed", "servo_rate_hz"])
@pytest.mark.parametrize("value", [0, -1, 5000, math.nan, math.inf])
def test_senseless_motion_settings_are_refused(key, value):
    with pytest.raises(ConfigError, match=key):
        MotionSettings(**{key: value})


def test_a_bad_pose_or_old_observations_are_refused_before_motion():
    class Laggard(PointArm):
        def observe(self):
            seen = super().observe()
            return changed(seen, capture_ns=seen.capture_ns - 10**9)

    still = Planned(lambda request: request.state[None], ARM)
    for arm, keys, message in [
        (PointArm(start_pose={"a": 2.5}), {}, "between -2 and 2"),
        (PointArm(park_pose={"c": 0}), {}, "Valid choices: a, b, grip"),
        (PointArm(), {"motion": MotionSettings(on_exit="park")}, "needs backend.park_pose"),
        (Laggard(), {}, "ms old when they arrive"),
    ]:
        with pytest.raises(ConfigError, match=message):
            loop_on(arm, still, **keys)


def pushed_into_an_obstacle(arm, error, on_step):
    loop = make_loop(Planned(lambda request: [[-1.0, 0, 0]] * 16, ARM), backend=arm, max_ticks=None)
    with pytest.raises(error), loop:
        Episode(loop, 0, on_step).run()


def test_a_blocked_joint_is_relieved_when_the_readings_have_long_stopped(caplog):
    class Loose(Blocked):
        last = None

        def observe(self):
            if len(self.commands) < 40:
                self.last = super().observe()
            if len(self.commands) >= 55:
                raise BackendFault("A servo is silent.")
            return self.last

    pushed_into_an_obstacle(arm := Loose(), BackendFault, lambda step: None)
    assert arm.commands[-1][0] == 0.5 and "cannot be read" in caplog.text


def test_fresh_joints_are_used_although_the_camera_is_stale():
    class Blind(Blocked):
        def observe(self):
            seen = super().observe()
            self.frame = seen if len(self.commands) < 3 else self.frame
            return changed(self.frame, newest_state=seen.state)

    pushed_into_an_obstacle(arm := Blind(), BackendFault, lambda step: None)
    assert min(command[0] for command in arm.commands) < 0.1 and arm.commands[-1][0] == 0.5


def test_an_arm_that_sags_sinks_only_once():
    class Sagging(PointArm):
        def act(self, action):
            super().act(action)
            self.state = self.state - [0.04, 0, 0]

    def interrupt(step):
        if step.tick == 30:
            raise KeyboardInterrupt

    pushed_into_an_obstacle(arm := Sagging(), KeyboardInterrupt, interrupt)
    assert arm.commands[-1][0] == pytest.approx(-1.04)


def test_short_freezes_add_up_to_an_outage():
    loop = make_loop(creeping(robot=ARM), backend=(arm := PointArm()), latency_ms=100)
    with pytest.raises(Fault, match="go-ahead"):
        Episode(loop, 0, lambda step: arm.time.sleep(0.8 * (step.tick in (8, 10, 12)))).run()


def test_a_slow_reset_is_no_outage_and_a_loop_that_is_always_late_is_warned_of(caplog):
    arm = PointArm()
    arm.reset = lambda seed: arm.time.sleep(5)
    assert Episode(loop_on(arm), 0, lambda step: arm.time.sleep(0.07)).run().ticks == 10
    assert caplog.text.count("a whole period late") == 1


def test_ctrl_c_while_the_arm_brakes_loses_no_step():
    class Interrupted(PointArm):
        def act(self, action):
            super().act(action)
            if len(self.commands) == 11:
                raise KeyboardInterrupt

    episode = Episode(loop_on(Interrupted()), 0)
    with pytest.raises(KeyboardInterrupt):
        episode.run()
    assert (episode.result.ticks, episode.result.stop_reason) == (10, StopReason.TIMEOUT)


class FreezingTime(FakeTime):
    """Three seconds pass unseen just before one reading of the clock."""

    readings_left = math.inf

    def monotonic_ns(self):
        self.readings_left -= 1
        self.now_ns += 3 * 10**9 * (self.readings_left == 0)
        return self.now_ns


@pytest.mark.parametrize("servo_rate_hz", [None, 60])
@pytest.mark.parametrize("doing", ["holding", "moving"])
def test_a_freeze_is_noticed_wherever_in_a_tick_it_falls(doing, servo_rate_hz):
    for reading in range(1, 60):
        arm = PointArm(time=FreezingTime())
        robot = loop_on(arm, motion=MotionSettings(servo_rate_hz=servo_rate_hz)).robot
        robot.engage()
        robot.idle()
        arm.time.readings_left = reading
        if doing == "moving":
            robot.move_to(START)
            assert arm.state[0] > 0.5
        while arm.time.readings_left > -20:
            robot.idle()
        assert "frozen for 3.0 s" in str(robot.safety.outage), reading
