"""Asking between ticks, and with several requests in flight."""

import threading
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from policyloop import ConfigError, LinkFault, run_episode
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.scheduler import Scheduler
from policyloop.robot.control.strategies import Eager
from policyloop.robot.policy import Frame, Request
from policyloop.robot.transport.client import connect_servers
from policyloop.robot.transport.server import serving
from tests.commands import in_process, results, served
from tests.fakes import ARM, SPEC, DirectLink, Planned, PointArm, PointRobot, creeping, play, ticking
from tests.robot.control.test_strategies import progress

FILMED = msgspec.structs.replace(ARM, cameras=SPEC.cameras)


def asked(steps):
    return [step.tick for step in steps if step.asked]


def test_the_virtual_clock_asks_when_a_reply_lands_and_not_at_the_next_tick():
    """110 ms are 3.3 ticks. `async` waits for every fourth."""
    assert asked(play(creeping(), "async", latency_ms=110, horizon=1)[1])[:4] == [0, 4, 8, 12]
    result, steps = play(creeping(), "eager", latency_ms=110)
    assert asked(steps) == [int(3.3 * number + 1e-9) for number in range(13)]
    assert result.policy_calls == 13 and not result.stalled_ticks


@pytest.mark.parametrize("requests", [1, 2, 4])
def test_seeds_repeat_and_the_arm_keeps_its_path_when_replies_overtake_each_other(requests):
    (_, steps), (_, again) = (
        play(creeping(), Eager(requests), latency_ms="30..190", seed=3, max_ticks=200) for _ in range(2)
    )
    assert [(step.chunk, step.row) for step in steps] == [(step.chunk, step.row) for step in again]
    moving = [step for step in steps if not step.stalled]
    assert len(moving) > 190 and (np.diff([step.chunk for step in moving]) >= 0).all()
    np.testing.assert_allclose(np.diff([step.sent[0] for step in moving]), 0.01, atol=1e-5)
    # A report finds a chunk's request by counting those in the trace.
    assert all(asked(steps)[step.chunk] == step.tick - step.observation_age for step in moving)


def test_with_a_request_a_tick_no_action_is_older_than_a_reply():
    _, steps = play(ticking(), Eager(4, fade=0), latency_ms=110)
    assert {step.observation_age for step in steps[4:]} == {4}
    assert asked(play(ticking(), Eager(2), latency_ms=110)[1]) == list(range(0, 40, 2))


class Slow(DirectLink):
    """Its replies take `reply_s` on the arm's clock."""

    def __init__(self, policy, time, reply_s=0.11):
        super().__init__(policy)
        self.time, self.reply_s, self.due_s = time, reply_s, {}

    def warm_up(self, request):
        return replace(super().warm_up(request), round_trip_s=self.reply_s)

    def send(self, request):
        self.due_s[number := super().send(request)] = self.time.now_ns / 1e9 + self.reply_s
        return number

    def cancel(self, request_id):
        self.replies = [reply for reply in self.replies if reply.request_id != request_id]

    def receive(self, timeout_s):
        left_s = self.due_s[self.replies[0].request_id] - self.time.now_ns / 1e9 if self.replies else np.inf
        self.time.sleep(max(0, min(left_s, timeout_s)))
        return self.replies.pop(0) if left_s <= timeout_s else None


class Filmed(PointArm):
    """Its camera shows the time, in milliseconds."""

    def observe(self):
        image = np.zeros((8, 8, 3), np.uint8)
        image[0, 0, :2] = divmod(self.time.now_ns // 10**6 % 65536, 256)
        return replace(super().observe(), images={"eye": image})


def on_the_wall_clock(strategy, link=Slow, **keys):
    arm, steps = Filmed(FILMED, unattended=True), []
    policy = Planned(lambda request: np.tile(request.state, (16, 1)), FILMED)
    robot = take_robot(arm, clock=arm.time)
    loop = ControlLoop(robot, link(policy, arm.time), strategy=strategy, max_ticks=60, **keys)
    result = Episode(loop, 0, steps.append).run()
    return result, steps, [request.images["eye"][0, 0] @ [256, 1, 0] for request in policy.requests]


@pytest.mark.parametrize(("latency_ms", "spacing_ms"), [(0, 110), (145, 145)])
def test_an_arm_is_looked_at_anew_when_a_reply_lands(latency_ms, spacing_ms):
    result, steps, seen_ms = on_the_wall_clock("eager", latency_ms=latency_ms)
    assert np.median(np.diff(seen_ms)) == spacing_ms and np.diff(seen_ms).max() <= spacing_ms + 3
    assert len(asked(steps)) == result.policy_calls == len(seen_ms) and not result.stalled_ticks


def test_more_requests_than_servers_are_refused_on_the_wall_clock():
    with pytest.raises(ConfigError, match="2 requests in flight need as many servers, and this run has 1"):
        on_the_wall_clock(Eager(2))


def test_replies_from_before_an_outage_are_all_dropped():
    """Taken one after another, they would pass for a policy that has become slower."""
    scheduler, requests = Scheduler(Eager(3), progress(horizon=1, delay=3), 30), []
    for tick in range(60):
        scheduler.begin_tick(tick, np.zeros(3))
        requests += filter(None, [scheduler.next_request()])
        scheduler.next_action()
    assert scheduler.deliver(requests[0], np.ones((16, 3))) == requests[1:] and len(requests) == 3
    assert scheduler.overdue_ticks
    scheduler.deliver(requests[2], np.ones((16, 3)))
    assert not scheduler.timeline and scheduler.state.delay.worst == 3


def request(tick):
    return Request(tick=tick, state=np.zeros(3), history=(Frame(tick, np.zeros(3), {}),), realtime=True)


def test_replicas_work_at_the_same_time_and_lone_requests_stay_with_the_first():
    together = threading.Barrier(3, timeout=60)

    def plan(asked):
        if asked.tick < 3:
            together.wait()
        return np.full((16, 3), float(asked.tick))

    policies = [Planned(plan) for _ in range(3)]
    with ExitStack() as stack:
        addresses = [stack.enter_context(serving(policy)) for policy in policies]
        link = stack.enter_context(connect_servers(", ".join(addresses), request_timeout_s=60))
        ticks = {link.send(request(tick)): tick for tick in range(3)}
        replies = [link.receive(60) for _ in ticks]
        assert {reply.request_id: reply.chunk[0, 0] for reply in replies} == ticks
        for tick in (3, 4):
            link.send(request(tick))
            assert link.receive(60).chunk[0, 0] == tick
    assert [[each.tick for each in policy.requests] for policy in policies] == [[0, 3, 4], [1], [2]]


def test_replicas_of_different_policies_are_refused():
    with (
        serving(creeping()) as one,
        serving(creeping(fingerprint="other")) as two,
        pytest.raises(ConfigError, match="Replicas must serve the same policy"),
    ):
        run_episode(PointRobot(), f"{one},{two}", max_ticks=1)


def test_a_replica_that_dies_is_a_fault_although_the_others_answer():
    with serving(creeping()) as lasting, ExitStack() as dying:
        addresses = [lasting, dying.enter_context(serving(creeping()))]
        with connect_servers(addresses, reconnect_timeout_s=0.5) as link:
            dying.close()
            with pytest.raises(LinkFault, match=addresses[1]):
                run_episode(PointRobot(), link, strategy=Eager(2), clock="wall", max_ticks=900)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{},{}", "[{},{}]"])
def test_the_command_takes_replicas(tmp_path, form):
    with served("policy=expert") as (_, one), served("policy=expert") as (_, two):
        keys = [
            "policy=remote",
            f"policy.address={form.format(one, two)}",
            "strategy=eager",
            "strategy.requests=2",
        ]
        in_process("eval", *keys, "latency_ms=100", "episodes=1", "record=false", f"out={tmp_path}")
    assert results(tmp_path)["summary"]["successes"] == 1
    assert results(tmp_path)["summary"]["calls_per_100_ticks"] > 60
