"""Whole runs by every route, with things going wrong, held to the rules in `checker.py`."""

import logging
import os
import random
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from policyloop import Controller, PolicyLoopError, RecordingFault, run_episode
from policyloop.hw.combined import Combined
from policyloop.robot import api
from policyloop.robot.control.limits import Limiter
from policyloop.robot.control.loop import ControlLoop, take_robot
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.operator import Signal
from policyloop.robot.control.robot_controller import RobotController
from policyloop.robot.control.safety import Safety
from policyloop.robot.evaluation.folder import RunLog
from policyloop.robot.evaluation.runner import Runner, describe
from tests.safety.checker import PUSHING, check_run
from tests.safety.world import HIGH, LOW, RATE_HZ, Arm, Leader, Person, Server, World


def event(name, values=None):
    """Its time is in ticks. Most are counted from the first request, since the way to the start is long."""
    ticks = st.integers(0, 2**16).map(lambda seed: 150 * random.Random(seed).random() ** 2.5)
    in_episode = st.sampled_from([True, True, False])
    return st.tuples(ticks, in_episode, st.just(name), st.just(True) if values is None else values)


SECONDS = st.sampled_from([3.0, 2.5, 1.6, 0.6, 0.15])
TROUBLE = st.one_of(
    event("server down", SECONDS),
    st.sampled_from(["sleep", "observe", "request"]).flatmap(lambda at: event(f"freeze in {at}", SECONDS)),
    event("camera frozen", SECONDS),
    event("obstacle", st.integers(0, 1)),
    event("key", st.sampled_from([Signal.PAUSE, Signal.TAKE_OVER])),
    event("key", st.sampled_from(Signal)),
)
EXITS = st.one_of(*map(event, ("stop file", "ctrl-c", "sensors fail", "nan", "bug in on_step", "disk full")))
EVENTS = st.builds(list.__add__, st.lists(TROUBLE, min_size=1, max_size=4), st.lists(EXITS, max_size=2))
SPEED_SCALES = st.sampled_from([0.25, 1.0]) | st.floats(0.2, 1)
MOTIONS = st.builds(
    MotionSettings,
    speed_scale=SPEED_SCALES,
    servo_rate_hz=st.sampled_from([None, 90]),
    on_exit=st.sampled_from(["hold", "park"]),
)
RUNS = {
    "events": EVENTS,
    "strategy": st.sampled_from(["sync", "async", "ensemble", "eager"]),
    "latency_s": st.sampled_from([0.01, 0.1]),
    "ticks": st.sampled_from([40, 8, 17, 60]),
}
STARTS = st.sampled_from([{}, {"hip": 0.2}])
POSES = st.lists(st.floats(LOW, HIGH) | st.sampled_from([LOW - 0.2, HIGH + 0.2]), min_size=2, max_size=2)


class BugInOnStep(Exception):
    pass


class SlowLog(RunLog):
    """Storing an episode takes two seconds on the injected clock."""

    def __init__(self, world, *arguments):
        self._world = world
        super().__init__(*arguments)

    def add(self, episode):
        self._world.turn_on("storing", 2)
        before_s = None
        while self._world.is_on("storing") and before_s != self._world.now_s:  # Unless nobody ticks it.
            before_s = self._world.now_s
            time.sleep(0.004)
        if self._world.take("disk full"):
            self._world.note("error")
            raise RecordingFault("The disk is full.")
        self.results.episodes.append(episode)


class Lab(RuleBasedStateMachine):
    """The arms keep their pose, their goal and their obstacles from one run to the next."""

    def __init__(self):
        super().__init__()
        self._folder = TemporaryDirectory()
        self.world = World(Path(self._folder.name, "STOP"))

    def teardown(self):
        self._folder.cleanup()

    @initialize(
        poses=st.lists(POSES, min_size=1, max_size=2), camera_delay_s=st.sampled_from([0.2, 0]), start=STARTS
    )
    def power_on(self, poses, camera_delay_s, start):
        arms = [Arm(self.world, pose, camera_delay_s, start) for pose in poses]
        self.backend = arms[0] if len(arms) == 1 else Combined({"left": arms[0], "right": arms[1]})

    @rule()
    def clear_the_table(self):
        for arm in self.world.arms:
            arm.walls = -np.inf, np.inf
        self.world.pass_time(1)  # An arm that went blind against an obstacle now springs to its last goal.

    @rule(motion=MOTIONS, **RUNS)
    def call_run_episode(self, events, motion, latency_s, ticks, strategy):
        def run(link):
            options = {"clock": self.world, "motion": motion, "stop_file": self.world.stop_file}
            run_episode(self.backend, link, strategy=strategy, max_ticks=ticks, on_step=self._see, **options)

        self._check(run, events, latency_s, motion.speed_scale)

    @rule(motion=MOTIONS, patience_s=st.sampled_from([None, 0.3, 1.5]), scored=st.booleans(), **RUNS)
    def run_a_command(self, events, motion, latency_s, ticks, strategy, patience_s, scored):
        """Three episodes as `run` and `eval` roll them out, with or without a person at the terminal."""

        def run(link):
            world = self.world
            arm = take_robot(self.backend, clock=world, motion=motion, stop=world.stop_file)
            with ControlLoop(
                arm, link, strategy=strategy, max_ticks=ticks, teleoperator=Leader(world)
            ) as loop:
                if patience_s:
                    loop.operator = world.person = Person(world, patience_s)
                with TemporaryDirectory() as out:
                    log = SlowLog(world, Path(out), describe(loop), None)
                    list(Runner(loop, log, scored, on_step=self._see).roll_out(0, 3))

        self._check(run, events, latency_s, motion.speed_scale)

    @rule(**RUNS)
    def run_ones_own_loop(self, events, latency_s, ticks, strategy):
        world, backend = self.world, self.backend

        def tick(controller):
            step = controller.step(backend.observe())
            backend.act(step.command)
            world.sleep(1 / RATE_HZ)

        def run(link):
            options = {"strategy": strategy, "clock": world, "stop_file": world.stop_file}
            with Controller(backend.spec, link, **options) as controller:
                backend.engage()
                for seed in range(2):
                    controller.reset(seed)
                    world.note("key", (world.now_s, Signal.GO))
                    for _ in range(ticks):
                        tick(controller)
                    while (command := controller.stop(backend.observe())) is not None:
                        backend.act(command)
                        world.sleep(1 / RATE_HZ)
                    world.sleep(0.5)

        # Whatever is raised in the caller's own code is for the caller to brake after.
        events = [each for each in events if each[2] not in ("ctrl-c", "sensors fail")]
        self._check(run, events, latency_s, 1.0, caller_owns_loop=True)

    def _see(self, step):
        if self.world.take("bug in on_step"):
            raise BugInOnStep

    def _check(self, run, events, latency_s, speed_scale, caller_owns_loop=False):
        world = self.world
        world.begin_run([(tick / (RATE_HZ * speed_scale), *rest) for tick, *rest in events])
        world.person, before = None, [arm.pose for arm in world.arms]
        with suppress(PolicyLoopError, KeyboardInterrupt, BugInOnStep):
            run(Server(world, self.backend.spec, latency_s))
        log = world.log
        world.begin_run([])
        world.pass_time(2)
        world.log = log
        check_run(world, before, 1 / (RATE_HZ * speed_scale), latency_s, caller_owns_loop)


def explore(examples):
    options = {
        "derandomize": True,
        "deadline": None,
        "database": None,
        "phases": [Phase.generate],
        "stateful_step_count": 4,
        "report_multiple_bugs": False,
    }
    logging.disable(logging.WARNING)
    try:
        chosen = settings(max_examples=examples, suppress_health_check=list(HealthCheck), **options)
        # Hypothesis also draws the constants of whatever has been imported, which depends on earlier tests.
        providers.CONSTANTS_CACHE.cache.clear()
        with mock.patch.object(providers, "_get_local_constants", Constants):
            run_state_machine_as_test(Lab, settings=chosen)
    finally:
        logging.disable(logging.NOTSET)


def test_every_command_of_every_run_is_safe():
    explore(1500 if os.environ.get("POLICYLOOP_SOAK") else 100)


def test_a_slowed_arm_that_goes_blind_is_not_sent_back_to_its_last_reading():
    lab, motion = Lab(), MotionSettings(speed_scale=0.2, servo_rate_hz=90)
    lab.power_on(poses=[[0.2, 0.0]], camera_delay_s=0, start={})
    for tick in np.arange(1, 12, 0.5):
        lab.call_run_episode([(tick, True, "sensors fail", True)], motion, 0.01, 20, "sync")
    lab.teardown()


@pytest.mark.parametrize("freeze_s", [None, 0.15, 0.6])
@pytest.mark.parametrize("servo_rate_hz", [None, 90])
@pytest.mark.parametrize("speed_scale", [1.0, 0.25])
def test_an_arm_that_goes_blind_as_it_starts_against_an_obstacle_is_relieved(
    speed_scale, servo_rate_hz, freeze_s
):
    lab, motion = Lab(), MotionSettings(speed_scale=speed_scale, servo_rate_hz=servo_rate_hz)
    lab.power_on(poses=[[0.0, 0.0]], camera_delay_s=0, start={})
    lab.backend.walls = -np.inf, 0.0
    for tick in np.arange(1.5, 7):
        freeze = [(tick, True, "freeze in observe", freeze_s)] if freeze_s else []
        lab.call_run_episode([*freeze, (tick, True, "sensors fail", True)], motion, 0.01, 17, "sync")
        assert lab.backend.goal[0] <= PUSHING
    lab.teardown()


def test_an_obstacle_that_no_two_readings_showed_cannot_be_known():
    lab = Lab()
    lab.power_on(poses=[[0.2, 0.0]], camera_delay_s=0, start={"hip": 0.2})
    events = [
        (2.74, False, "obstacle", 0),
        (4.85, True, "freeze in observe", 0.15),
        (5.23, True, "sensors fail", True),
    ]
    lab.call_run_episode(events, MotionSettings(speed_scale=0.25), 0.01, 17, "sync")
    *_, before, last = (lab.backend.pose_at(at_s) for at_s, name, _ in lab.world.log if name == "frame age")
    assert last[0] - before[0] > 0.015, "The last readings should show the hip in motion."
    lab.teardown()


# Each of these puts a fault back, to show that the checker would find it.


def no_braking_between_episodes(patch):
    hold = RobotController.hold_position
    patch(RobotController, "hold_position", lambda self, *tolerance: tolerance and hold(self, *tolerance))


def a_fault_sends_the_last_pose_at_once(patch):
    def halt(self, error):
        self._has_failed = True
        if self.is_engaged:
            limiter = self.safety._limiter
            limiter.jump(limiter.measured_target(limiter.positioned))
            self.safety.note_delivered(limiter.held, 1 / RATE_HZ)
            self.backend.act(limiter.held)

    patch(RobotController, "halt", halt)


def a_blocked_arm_is_left_pushing(patch):
    patch(Limiter, "measured_target", lambda self, joints: self.held)


def a_freeze_goes_unnoticed(patch):
    report = Safety.report_outage
    patch(Safety, "report_outage", lambda self, cause: "frozen" in str(cause) or report(self, cause))


def outages_are_counted_in_ticks(patch):
    def in_ticks(self, overdue_s):
        if overdue_s * self._clock.rate_hz / RATE_HZ > 1:
            report(self, overdue_s)

    report = Controller._report_outage
    patch(Controller, "_report_outage", in_ticks)


def run_episode_ignores_the_stop_file(patch):
    def without_stop(backend, stop, **options):
        return take_robot(backend, stop=stop.with_name("OTHER"), **options)

    patch(api, "take_robot", without_stop)


def two_arms_drop_their_newest_joints(patch):
    observe = Combined.observe
    patch(Combined, "observe", lambda self: replace(observe(self), newest_state=None))


def an_arm_snaps_into_range(patch):
    init = Limiter.__init__
    patch(Limiter, "__init__", lambda self, spec, workspace, *physical: init(self, spec, workspace))


@pytest.mark.parametrize(
    ("put_back", "finding"),
    [
        (no_braking_between_episodes, "accelerated too hard|without a go-ahead|left pushing"),
        (a_fault_sends_the_last_pose_at_once, "too fast|accelerated too hard|in a burst"),
        (a_blocked_arm_is_left_pushing, "left pushing"),
        (a_freeze_goes_unnoticed, "after a freeze|after an outage between"),
        (outages_are_counted_in_ticks, "after an outage"),
        (run_episode_ignores_the_stop_file, "after stop"),
        (two_arms_drop_their_newest_joints, "without a go-ahead|left pushing|left the range"),
        (an_arm_snaps_into_range, "snapped into range"),
    ],
)
def test_a_fault_that_is_put_back_is_found(put_back, finding, monkeypatch):
    put_back(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=finding):
        explore(600)
