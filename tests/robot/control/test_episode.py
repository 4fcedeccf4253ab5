import math
from dataclasses import replace

import numpy as np
import pytest

from policyloop import (
    ActionKind,
    BackendFault,
    Channel,
    ConfigError,
    Finding,
    Monitor,
    Observation,
    PolicyFault,
    RobotSpec,
    StopReason,
    Verdict,
    run_episode,
)
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.safety import SafetySettings
from policyloop.robot.control.strategies import Async
from tests.fakes import SPEC, Planned, PointRobot, creeping, make_loop, play, ticking


@pytest.mark.parametrize("horizon", [1, 3, 8, 16])
def test_sync_plays_the_first_rows_of_each_chunk(horizon):
    result, steps = play(ticking(), horizon=horizon)
    assert result.policy_calls == math.ceil(40 / horizon)
    assert [(step.chunk, step.row) for step in steps] == [divmod(tick, horizon) for tick in range(40)]
    assert result.stop_reason is StopReason.TIMEOUT


def test_sync_holds_while_it_waits_and_skips_nothing():
    result, steps = play(creeping(), horizon=5, latency_ms=100, max_ticks=24)
    assert [step.row for step in steps] == [-1, -1, -1, 0, 1, 2, 3, 4] * 3
    assert result.stalled_ticks == 6  # The wait for the first chunk is not counted.
    assert all(np.array_equal(step.sent, steps[7].sent) for step in steps[8:11])


@pytest.mark.parametrize("horizon", [1, 4, 8, 16])
@pytest.mark.parametrize("latency_ms", [0, 100, 230])
def test_async_never_stalls_and_joins_without_a_jump(horizon, latency_ms):
    result, steps = play(creeping(), "async", horizon=horizon, latency_ms=latency_ms, max_ticks=80)
    assert result.stalled_ticks == 0
    played = [step.sent[0] for step in steps if not step.stalled]
    np.testing.assert_allclose(played, 0.01 * np.arange(1, len(played) + 1), atol=1e-5)


def test_async_plays_exactly_the_horizon_from_each_chunk():
    _, steps = play(ticking(), Async(fade=0), horizon=6, latency_ms=100, max_ticks=39)
    assert np.bincount([step.chunk for step in steps[3:]]).tolist() == [6] * 6
    assert all(step.sent[0] == step.tick for step in steps if step.chunk > 0)


def test_naive_asks_at_a_fixed_spacing():
    policy = ticking()
    play(policy, "naive", horizon=6, latency_ms=100, max_ticks=20)
    assert [request.tick for request in policy.requests] == [0, 6, 12, 18]


def test_history_keeps_the_policys_spacing_whatever_the_horizon():
    policy = ticking(history=(-6, -3, 0))
    play(policy, horizon=5, max_ticks=11)
    seen = [[int(frame.images["eye"][0, 0, 0]) for frame in request.history] for request in policy.requests]
    assert seen == [[0, 0, 0], [0, 2, 5], [4, 7, 10]]


def test_random_latency_repeats_with_the_seed():
    def stalls(seed):
        return [step.stalled for step in play(ticking(), horizon=2, latency_ms="0..300", seed=seed)[1]]

    assert stalls(1) == stalls(1) != stalls(2)


class AlarmAt(Monitor):
    def __init__(self, tick):
        self.tick = tick

    def check(self, scene):
        return Finding(Verdict.REPLAN if scene.tick == self.tick else Verdict.CONTINUE, score=scene.tick)


def test_an_alarm_cuts_the_chunk_voids_the_request_and_replans():
    result, steps = play(ticking(), "async", horizon=8, latency_ms=100, monitor=AlarmAt(9), max_ticks=16)
    assert result.alarm_ticks == [9]
    assert [step.chunk for step in steps[8:14]] == [0, -1, -1, -1, 2, 2]  # Request 1 was in flight.
    assert (steps[12].row, steps[12].observation_age) == (0, 3)
    assert result.policy_calls == 3


def test_a_chunk_with_nan_is_never_played_and_the_arm_is_held():
    def plan(request):
        rows = np.full((16, 3), 0.1 + request.tick)
        rows[15, 1] = np.nan if request.tick else 0
        return rows

    robot = PointRobot()
    episode = Episode(make_loop(Planned(plan), backend=robot, horizon=4), 0)
    with pytest.raises(PolicyFault, match="nan for 'b' in row 15"):
        episode.run()
    np.testing.assert_allclose(robot.commands, np.full((5, 3), 0.1))
    assert (episode.result.stop_reason, episode.result.ticks) == (StopReason.POLICY_FAULT, 4)


class Freezing(PointRobot):
    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen

    def observe(self):
        observation = super().observe()
        age_ns = 10**9 * (len(self.commands) in self.frozen)
        return replace(observation, capture_ns=observation.capture_ns - age_ns)


def test_stale_observations_hold_the_arm_and_a_fresh_plan_follows():
    policy = creeping()
    _, steps = play(policy, backend=Freezing(range(5, 9)), horizon=16, max_ticks=12)
    assert [step.chunk for step in steps] == [0] * 5 + [-1] * 4 + [1] * 3
    assert [request.tick for request in policy.requests] == [0, 9]


def test_observations_that_stay_stale_stop_the_run():
    with pytest.raises(BackendFault, match="ms old"):
        play(creeping(), backend=Freezing(range(5, 99)), safety=SafetySettings(stale_limit_s=0.3))


def test_only_the_last_step_of_a_success_is_marked():
    class Arriving(PointRobot):
        def observe(self):
            return replace(super().observe(), success=True if self.state[0] > 0.045 else None)

    result, steps = play(creeping(), backend=Arriving())
    assert result.success
    assert [step.success for step in steps] == [False] * 4 + [True]


@pytest.mark.parametrize("horizon", [0, -1, 17])
def test_an_impossible_horizon_is_refused_before_any_motion(horizon):
    robot = PointRobot()
    with pytest.raises(ConfigError, match="1 to 16"):
        make_loop(ticking(), backend=robot, horizon=horizon)
    assert not robot.commands


def test_a_physical_backend_needs_the_wall_clock_and_limits():
    robot = PointRobot()
    robot.simulated = False
    with pytest.raises(ConfigError, match="clock='wall'"):
        make_loop(ticking(), backend=robot, clock="virtual")
    with pytest.raises(ConfigError, match="declare low, high and max_speed"):
        make_loop(ticking(), backend=robot)


def test_the_wall_clock_plays_through_real_sockets():
    steps = []
    result = run_episode(
        PointRobot(), creeping(), clock="wall", latency_ms=100, max_ticks=45, on_step=steps.append
    )
    played = [step for step in steps if not step.stalled]
    assert played
    assert min(step.observation_age for step in played) >= 3
    assert result.rate_hz < 31


def test_a_monitor_that_never_stops_alarming_cannot_starve_the_arm():
    class Nervous(Monitor):
        def check(self, scene):
            return Finding(Verdict.REPLAN)

    _, steps = play(creeping(), "async", latency_ms=100, monitor=Nervous())
    assert steps[-1].sent[0] > 0.05


def test_velocities_keep_the_joints_range_and_end_at_zero():
    state = (Channel("a", low=-1, high=1), *SPEC.state[1:])
    action = (Channel("a", max_acceleration=10), Channel("b", max_acceleration=10), SPEC.action[2])
    robot = PointRobot(
        RobotSpec(name="v", rate_hz=30, state=state, action=action, action_kind=ActionKind.JOINT_VELOCITY)
    )
    _, steps = play(Planned(lambda request: np.ones((16, 3)), robot.spec), backend=robot, max_ticks=60)
    assert max(step.observation.state[0] for step in steps) == pytest.approx(1)
    assert steps[-1].sent[1] == 1
    assert robot.commands[-1].tolist() == [0, 0, 1]
    assert np.abs(np.diff(robot.commands, axis=0))[:, :2].max() <= 10 / 30 + 1e-9


def test_a_stamp_from_the_wrong_clock_is_refused():
    with pytest.raises(BackendFault, match="monotonic"):
        make_loop(
            creeping(),
            backend=type(
                "Wrong", (PointRobot,), {"observe": lambda _: Observation(np.zeros(3), {}, 2**62)}
            )(),
        )


def test_the_jump_at_each_join_is_measured_apart_from_the_rest():
    stairs = Planned(lambda request: np.full((4, 3), 0.01 * request.tick**2))
    result, steps = play(stairs, horizon=4, max_ticks=12)
    assert [step.tick for step in steps if step.asked] == [0, 4, 8]
    assert (result.joins, result.join_second_difference) == (2, pytest.approx((0.16 + 0.48) / 2))
