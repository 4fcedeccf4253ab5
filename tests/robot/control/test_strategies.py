import logging
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from policyloop import ActionKind, ConfigError, Finding, Monitor, PolicySpec, Verdict, run_episode
from policyloop.robot.control.latency import DelayForecast
from policyloop.robot.control.scheduler import Scheduler
from policyloop.robot.control.strategies import (
    Async,
    Auto,
    Ensemble,
    SchedulerState,
    StrategyContext,
    Stream,
    named_strategy,
)
from policyloop.robot.control.strategies.base import Chunk, Timeline
from tests.fakes import SPEC, Planned, PointRobot, creeping, make_loop, play, ticking

EVERY = ["sync", "naive", "async", "ensemble", "rtc", "prefix", "future_state", "stream", "eager"]
ABLE = {"methods": ("rtc", "prefix", "future_state", "stream")}
ROWS = 16


def progress(horizon=4, delay=0):
    policy = PolicySpec.for_robot(SPEC, name="p", chunk_rows=ROWS, **ABLE)
    return SchedulerState(SPEC, policy, Timeline(3), DelayForecast(delay), horizon, np.zeros(3))


@pytest.mark.parametrize("name", EVERY)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    horizon=st.integers(1, 7),
    slowest=st.integers(0, 20),
    loss=st.sampled_from([0, 0.3]),
    cuts=st.sampled_from([0, 0.1]),
)
def test_rows_play_when_meant_and_never_from_an_old_epoch(name, seed, horizon, slowest, loss, cuts):
    """A row holds its epoch and its place along the path, which advances by one for each row played."""
    rng, state = np.random.default_rng(seed), progress(horizon)
    strategy, _ = named_strategy(name).prepare(StrategyContext(state.policy, 0, horizon))
    scheduler, network, epoch, place = Scheduler(strategy, state, 30), [], 0, 0

    def deliver(tick):
        rng.shuffle(network)
        for due, asked, rows in network:
            if due == tick:
                scheduler.deliver(asked, rows)

    for tick in range(120):
        scheduler.begin_tick(tick, np.zeros(3))
        if rng.random() < cuts:
            epoch += 1
            if rng.random() < 0.5:
                scheduler.cut()
            else:  # A reset: the old episode's replies are still on their way.
                scheduler = Scheduler(strategy, progress(horizon), 30)
                scheduler.begin_tick(tick, np.zeros(3))
        deliver(tick)
        if asked := scheduler.next_request():
            rows = np.array([[place + asked.options.lead + row, epoch, 0.0] for row in range(ROWS)])
            due = tick + rng.integers(slowest + 1)
            network.append((due, asked, None if rng.random() < loss else rows))
            network.append((due + rng.integers(1, 30), asked, rows))  # A late duplicate.
            deliver(tick)
        if row := scheduler.next_action():
            np.testing.assert_allclose(row.action[:2], [place, epoch], atol=1e-9)
            place += 1
    assert place > 0 or cuts or loss


def path_policy(kind, relative):
    """Heads along x = 0.01 a tick, in the terms that it declares, and checks what it is told."""
    robot = replace(SPEC, action_kind=kind)

    def plan(request):
        ahead = 0.01 * np.arange(1, ROWS + 1)[:, None]
        rows = np.full((ROWS, 3), 0.01) if kind.is_incremental else ahead + request.state * (not relative)
        if request.committed is not None:
            np.testing.assert_allclose(
                request.committed[:, :2], rows[: len(request.committed), :2], atol=1e-5
            )
        return rows

    return PointRobot(robot), Planned(
        plan, robot, ROWS, relative=("a", "b", "grip") if relative else (), **ABLE
    )


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    ("kind", "relative"),
    [(ActionKind.JOINT_POSITION, False), (ActionKind.JOINT_POSITION, True), (ActionKind.JOINT_DELTA, False)],
)
@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_every_strategy_follows_the_path_over_zeromq(name, kind, relative, clock):
    (robot, policy), steps = path_policy(kind, relative), []
    keys = {"strategy": name, "horizon": 3, "latency_ms": "30..130", "clock": clock, "max_ticks": 24}
    run_episode(robot, policy, on_step=steps.append, **keys)
    assert robot.state[0] == pytest.approx(0.01 * sum(not step.stalled for step in steps), abs=1e-5)
    if clock == "virtual":
        assert named_strategy(name).method in {request.method for request in policy.requests}
        assert robot.state[0] > 0.05


def merged(strategy, *chunks):
    state = progress()
    for number, (start, value) in enumerate(chunks):
        for tick in range(state.tick, start):
            state.timeline.pop(tick)
        state.tick = start
        strategy.merge(Chunk(np.full((6, 3), value, float), start, number, start), state)
    return state.timeline.upcoming()


def test_the_fade_is_bounded_and_leaves_the_gripper_out():
    full, adaptive = (merged(Async(4, adaptive), (0, 0), (1, 3)) for adaptive in (False, True))
    assert full[:, 0] == pytest.approx([0, 1, 2, 3, 3, 3])
    assert adaptive[:, 0] == pytest.approx([1, 2, 3, 3, 3, 3])
    assert full[:, 2].tolist() == adaptive[:, 2].tolist() == [3] * 6


@pytest.mark.parametrize(("swing", "faded"), [(0, 2), (0.15, 1), (0.5, 0)])
def test_a_jump_is_faded_only_as_far_as_it_stands_out_from_the_chunks_own_changes(swing, faded):
    state, gait = progress(), 1 + swing * np.resize([0.0, 2.0], (3, 6)).T
    state.timeline.splice(Chunk(np.zeros((6, 3)), 0, 0, 0), 0)
    Async().merge(Chunk(gait, 0, 1, 0), state)
    assert (state.timeline.upcoming() != gait).any(axis=1).tolist() == [row < faded for row in range(6)]


def test_the_ensemble_weighs_the_oldest_most_and_leaves_the_gripper_out():
    rows = merged(Ensemble(decay=math.log(2)), (0, 0), (2, 1), (4, 8))
    assert rows[:, 0] == pytest.approx([2.5 / 1.75] * 2 + [5 / 1.5] * 2 + [8] * 2)
    assert rows[:, 2].tolist() == [8] * 6


def test_future_state_sends_the_state_that_the_arm_then_has():
    policy = creeping(**ABLE)
    _, steps = play(policy, "future_state", latency_ms=100, horizon=5)
    ahead = [request for request in policy.requests if request.method == "future_state" and request.tick < 40]
    assert len(ahead) > 3
    for request in ahead:
        assert request.history[-1].tick == request.tick - 3
        np.testing.assert_allclose(request.state, steps[request.tick].observation.state, atol=1e-6)


def test_a_stream_has_fresh_joints_and_sends_each_slow_image_once():
    policy = creeping(**ABLE)
    _, steps = play(policy, Stream(image_latency_ms=200), latency_ms=60, max_ticks=21)
    assert [request.tick for request in policy.requests] == list(range(6, 21, 2))
    sent = [(request.tick, request.images["eye"][0, 0, 0]) for request in policy.requests if request.images]
    assert sent == [(6, 0), (12, 6), (18, 12)]
    assert all(
        request.state == pytest.approx(steps[request.tick].observation.state) for request in policy.requests
    )


@pytest.mark.parametrize("name", ABLE["methods"])
def test_asking_for_more_than_a_policy_supports_lists_the_alternatives(name):
    with pytest.raises(ConfigError, match=r"Valid choices: async, auto, eager, ensemble, naive, sync\."):
        make_loop(ticking(), name)


def test_a_delay_beyond_the_training_is_refused():
    with pytest.raises(ConfigError, match=r"up to 2 ticks.*rtc"):
        make_loop(ticking(max_delay=2, **ABLE), "prefix", latency_ms=100)


@pytest.mark.parametrize(
    ("abilities", "smooth", "delay", "choice"),
    [
        (ABLE, False, 0, ("sync", 8)),
        (ABLE, False, 9, ("async", 9)),
        (ABLE, True, 9, ("rtc", 9)),
        ({**ABLE, "action_kind": ActionKind.JOINT_DELTA}, False, 3, ("stream", 3)),
        ({**ABLE, "action_kind": ActionKind.JOINT_DELTA}, False, 20, ("rtc", 20)),
        ({"methods": ("prefix",), "action_kind": ActionKind.JOINT_VELOCITY}, False, 3, ("prefix", 8)),
        ({"methods": ("prefix",), "max_delay": 4}, True, 9, ("async", 9)),
        ({"action_kind": ActionKind.JOINT_DELTA}, False, 3, ("async", 8)),
    ],
)
def test_auto_chooses_and_says_why(abilities, smooth, delay, choice, caplog):
    with caplog.at_level(logging.INFO, "policyloop"):
        strategy, horizon = Auto(smooth).prepare(StrategyContext(ticking(32, **abilities).spec, delay, None))
    assert (strategy.name, horizon) == choice
    assert f"chose {choice[0]}" in caplog.text


@pytest.mark.parametrize("name", EVERY)
def test_after_an_alarm_no_request_leans_on_the_rejected_plan(name):
    class Alarm(Monitor):
        def check(self, scene):
            return Finding(Verdict.REPLAN if scene.tick == 10 else Verdict.CONTINUE)

    policy = creeping(**ABLE)
    play(policy, name, latency_ms=100, monitor=Alarm())
    [request] = [request for request in policy.requests if request.history[-1].tick == 10]
    assert (request.committed, request.delay) == (None, 0)


def answered_after(name, ticks, planned=ROWS):
    """A scheduler that expects a delay of 2, plays zeros, and gets ones after `ticks`."""
    scheduler = Scheduler(named_strategy(name), progress(horizon=1, delay=2), 30)
    scheduler.timeline.splice(Chunk(np.zeros((planned, 3)), 0, 0, 0), 0)
    asked = scheduler.next_request()
    for tick in range(1, ticks + 1):
        scheduler.next_action()
        scheduler.begin_tick(tick, np.zeros(3))
    scheduler.deliver(asked, np.ones((ROWS, 3)))
    return scheduler


@pytest.mark.parametrize("name", ABLE["methods"][:3])
def test_a_reply_later_than_the_policy_was_told_is_faded_in_and_counted(name):
    prompt, late = answered_after(name, 2), answered_after(name, 4)
    assert (prompt.late_replies, prompt.timeline.upcoming()[0, 0]) == (0, 1)
    assert (late.late_replies, late.timeline.upcoming()[0, 0]) == (1, 0)


def test_a_reply_that_comes_out_of_an_outage_is_dropped():
    assert len(answered_after("async", 20, planned=1).timeline) > 0
    assert len(answered_after("async", 40, planned=1).timeline) == 0


def test_a_horizon_that_the_latency_overrides_is_warned_of(caplog):
    make_loop(ticking(), "async", horizon=2, latency_ms=200)
    assert "the horizon will be 6 and not 2" in caplog.text


@pytest.mark.parametrize(
    ("kind", "adaptive", "is_made_up"),
    [
        (ActionKind.EE_DELTA, True, True),
        (ActionKind.EE_DELTA, False, False),
        (ActionKind.JOINT_DELTA, True, False),
    ],
)
def test_async_makes_up_the_end_effectors_travel_that_a_new_chunk_skips(kind, adaptive, is_made_up):
    state = progress(horizon=1, delay=4)
    state.robot = replace(SPEC, action_kind=kind)
    scheduler = Scheduler(Async(fade=0, adaptive=adaptive), state, 30)
    scheduler.timeline.splice(Chunk(np.full((ROWS, 3), -0.25), 0, 0, 0), 0)
    asked, executed = scheduler.next_request(), []
    for tick in range(1, 5):
        executed.append(scheduler.next_action().action)
        scheduler.begin_tick(tick, state.state)
    scheduler.deliver(asked, np.ones((ROWS, 3)))
    travel = np.sum([*executed, *scheduler.timeline.upcoming()], axis=0)
    np.testing.assert_allclose(travel[SPEC.arm_mask], ROWS if is_made_up else ROWS - 5)
    np.testing.assert_allclose(travel[~SPEC.arm_mask], ROWS - 5)
