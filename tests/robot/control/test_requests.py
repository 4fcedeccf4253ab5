"""What a policy is sent, and what is said of the time that it takes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from policyloop import run_episode
from policyloop.robot.control.latency import Timing
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.strategies import Async
from policyloop.robot.link import Reply
from tests.fakes import ARM, DirectLink, Planned, PointRobot, creeping, make_loop, play, ticking
from tests.robot.control.test_strategies import ABLE, EVERY


@pytest.mark.parametrize("name", ["rtc", "prefix"])
def test_a_prefix_is_the_rows_not_yet_played_and_is_never_padded(name):
    policy = ticking(**ABLE)
    _, steps = play(policy, name, latency_ms=100, horizon=4)
    leaning = [request for request in policy.requests if request.committed is not None and request.tick < 35]
    assert len(leaning) > 4
    for request in leaning:
        step = steps[request.tick]
        left = 16 - step.row if name == "rtc" else 3
        assert request.committed[:, 0].tolist() == (step.sent[0] + np.arange(left)).tolist()


def test_an_unchanged_state_is_asked_about_as_often_as_any_other():
    still = Planned(lambda request: np.zeros((16, 3)))
    blind = PointRobot()
    blind.act = lambda action: None
    result = run_episode(blind, still, strategy="async", horizon=4, latency_ms=100, max_ticks=40)
    moving, _ = play(creeping(), "async", horizon=4, latency_ms=100)
    assert len(still.requests) - 1 == result.policy_calls == moving.policy_calls > 8  # One is the warm-up.


def test_a_slow_first_call_is_left_out_of_the_expected_delay():
    class Compiling(DirectLink):
        def warm_up(self, request):
            return replace(super().warm_up(request), round_trip_s=next(durations_s))

    durations_s = iter([20.0, 9.0, 0.09, 0.09])
    loop = ControlLoop(take_robot(PointRobot(), clock="wall"), Compiling(creeping()), strategy=Async())
    assert loop.controller.expected_delay == 3


def test_what_warm_up_leaves_in_the_server_is_gone_before_the_episode():
    def counting(request):
        request.memory["calls"] = request.memory.get("calls", 0) + 1
        counts.append(request.memory["calls"])
        return np.zeros((16, 3))

    counts = []
    run_episode(PointRobot(), Planned(counting), horizon=4, max_ticks=8)
    assert counts == [1, 1, 2]


def test_a_policy_slower_than_its_chunk_is_warned_of_with_a_speed_that_fits(caplog):
    robot = PointRobot()
    loop = make_loop(creeping(), "async", backend=robot, latency_ms=700, max_ticks=80)
    scale = float(re.search(r"will stall.*speed_scale by ([\d.]+)", caplog.text)[1])
    assert not robot.commands and Episode(loop, 0).run().stalled_ticks
    caplog.clear()
    slower = make_loop(creeping(), "async", latency_ms=700, clock="wall", motion=MotionSettings(scale))
    result, _ = play(
        creeping(), "async", latency_ms=int(1000 * slower.controller.expected_delay / 30), max_ticks=80
    )
    assert (slower.controller.expected_delay, result.stalled_ticks, caplog.text) == (8, 0, "")


@pytest.mark.parametrize("name", EVERY)
def test_an_episode_is_the_same_after_another_as_alone(name):
    def second(*seeds):
        policy = Planned(lambda r: np.random.default_rng([r.seed, r.tick]).random((16, 3)), **remembering)
        loop = make_loop(policy, name, latency_ms="50..150", max_ticks=23)
        for seed in seeds:
            steps = []
            policy.requests.clear()
            Episode(loop, seed, steps.append).run()
        seen = [frame.state for request in policy.requests for frame in request.history]
        assert {request.seed for request in policy.requests} == {seeds[-1]}
        return [step.requested for step in steps], seen

    remembering = {"history": (-4, 0), **ABLE}
    np.testing.assert_equal(second(1, 2), second(2))


def test_a_clipped_step_keeps_both_commands():
    result, steps = play(Planned(lambda request: np.ones((16, 3)), ARM), backend=PointRobot(ARM))
    assert steps[0].clipped and result.clipped_ticks
    assert (steps[0].requested[0], steps[0].sent[0]) == (1, pytest.approx(0.1))


def test_each_part_of_a_requests_time_is_a_duration_on_one_clock():
    reply = Reply(1, np.zeros((1, 3)), round_trip_s=0.064, queue_s=0.008, model_s=0.016)
    parts = "capture 1.0, encode 2.0, transfer 40.0, queue 8.0, model 16.0"
    assert Timing.of(0.001, 0.002, reply).describe() == parts
    timing = run_episode(PointRobot(), creeping(), max_ticks=8).timing
    assert min(timing.capture_ms, timing.encode_ms, timing.transfer_ms, timing.queue_ms, timing.model_ms) > 0
