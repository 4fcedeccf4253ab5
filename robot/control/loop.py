"""The rollout loop.

Backend.observe -> Monitor -> Scheduler <-> policy server
                                  |
                               Safety -> Backend.act -> subscribers

`Controller.step` is the middle of that, and `Episode._roll_out` is the loop around it.
"""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from policyloop.robot.backend import Backend, Observation
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.controller import Controller
from policyloop.robot.control.instruction_file import InstructionFile
from policyloop.robot.control.latency import Timing
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.operator import Operator, OperatorInput
from policyloop.robot.control.preflight import require_fresh, survey
from policyloop.robot.control.result import EpisodeResult, Tally
from policyloop.robot.control.robot_controller import RobotController
from policyloop.robot.control.safety import SafetySettings, make_safety
from policyloop.robot.control.stop import StopInput
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.errors import ConfigError, Fault, RecordingFault, StopReason, for_caller
from policyloop.robot.link import PolicyLink
from policyloop.robot.policy import Policy
from policyloop.robot.spec import Array, require_positive
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber, Subscribers, as_subscribers
from policyloop.robot.transport.process import PolicyProcess

log = logging.getLogger(__name__)
_DECIDED = (StopReason.SUCCESS, StopReason.FAILURE)
_UNDECIDED = (StopReason.TIMEOUT, StopReason.MONITOR)


def take_robot(
    backend: Backend,
    *,
    clock: str | TimeSource | None = None,
    motion: MotionSettings | None = None,
    safety: SafetySettings | None = None,
    workspace: Workspace | None = None,
    stop: StopInput | Path | str | None = None,
) -> RobotController:
    """Put a safety stage before `backend`, and refuse an arm that is not fit to move. Nothing moves yet."""
    motion = motion or MotionSettings()
    stage = make_safety(backend.spec, backend.simulated, clock, motion, safety, workspace, stop)
    robot = RobotController(backend, stage, motion)
    if not backend.simulated:
        require_fresh(survey(backend, source=stage.clock.source), stage.clock.rate_hz, stage.settings)
    return robot


class ControlLoop:
    """What episodes are rolled out on. Constructing one warms the policy up. `options` are `Controller`'s.

    Without a `policy`, the teleoperator drives throughout. Several loops may take turns on one `robot`.
    Leaving a `with` block holds or parks the arm.
    """

    def __init__(
        self,
        robot: RobotController,
        policy: Policy | PolicyProcess | PolicyLink | str | None,
        *,
        teleoperator: Teleoperator | None = None,
        instruction: str | None = None,
        max_ticks: int | None = None,
        subscribers: Subscribers = (),
        instruction_file: Path | str | None = None,
        **options: Any,
    ) -> None:
        self.robot, self.backend, self.clock, self.teleoperator = (
            robot,
            robot.backend,
            robot.clock,
            teleoperator,
        )
        self.teleoperation_only = policy is None
        self.operator, self.subscribers = Operator(), as_subscribers(subscribers)
        self.newest_step: Step | None = None
        """For a live view, which cannot wait a tick as subscribers do. None while the arm is only held,
        unless this step called the operator.
        """
        self.instruction = self.backend.instruction if instruction is None else instruction
        self.max_ticks = self.backend.max_ticks if max_ticks is None else max_ticks
        self.instruction_file = None if instruction_file is None else InstructionFile(instruction_file)
        if self.max_ticks is not None:
            require_positive("max_ticks", self.max_ticks)
        if teleoperator is not None:
            teleoperator.attach(self.backend.spec)
        elif self.teleoperation_only:
            advice = "With policy=none something else must drive, such as teleop=keyboard."
            raise ConfigError(for_caller("`policy` must be a policy or an address, and not None.", advice))
        self.controller = Controller(
            self.backend.spec,
            policy,
            safety=robot.safety,
            motion=robot.motion,
            instruction=self.instruction,
            **options,
        )
        self.controller.follows_observations = instruction is None
        self.spec, self.link = self.controller.spec, self.controller.inference.link
        if self.backend.simulated and getattr(self.controller.monitor, "recalibrate", None) is True:
            log.warning("The monitor does not recalibrate in simulation, where episodes must be independent.")
        try:
            self._warm_up()
        except BaseException:
            self.controller.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self.controller:
            self.robot.finish(error)

    @property
    def monitor_may_learn(self) -> bool:
        """Seeded episodes must not depend on each other, so in simulation it may not."""
        return self.controller.monitor is not None and not self.backend.simulated

    def tell_monitor(self, result: EpisodeResult) -> None:
        """Pass on the outcome of the last episode, which was judged. It may be slow, so hold the arm."""
        if self.monitor_may_learn and result.ticks and result.stop_reason in _DECIDED + _UNDECIDED:
            self.controller.end_episode(result.success)
            result.monitor_notice = self.controller.monitor_notice

    def _warm_up(self) -> None:
        if not self.teleoperation_only:
            self.robot.adopt_start(self.controller.inference.binding.start_pose())
            if self.backend.simulated:
                self.backend.reset(0)
            self.controller.warm_up(self.backend.observe(), self.robot.start_pose)


class Episode:
    """`result` describes what has been executed, even if `run` raises.

    If `attended`, the operator says when the scene is ready, and how the episode went. `actions` are
    executed open loop, in place of the policy's. If it is `reviewed`, the outcome may yet change, so it
    is for the caller to `tell_monitor`.
    """

    def __init__(
        self,
        loop: ControlLoop,
        seed: int,
        *subscribers: Subscriber | Callable[[Step], object],
        should_stop: Callable[[], bool] = lambda: False,
        attended: bool = False,
        instruction: str | None = None,
        actions: Array | None = None,
        reviewed: bool = False,
    ) -> None:
        if seed < 0:
            raise ConfigError(f"The seed must be 0 or more, not {seed}.")
        self.result = EpisodeResult(
            seed=seed, instruction=loop.instruction if instruction is None else instruction
        )
        self._loop, self._robot, self._controller = loop, loop.robot, loop.controller
        self._subscribers, self._attended = [*as_subscribers(subscribers), *loop.subscribers], attended
        self._actions, self._reviewed = actions, reviewed
        self._operator = OperatorInput(loop, should_stop, loop.teleoperator if actions is None else None)
        self._tally = Tally(self.result, loop.spec)
        self._last_step: Step | None = None
        self._is_cut_off = False
        if loop.instruction_file is not None and not self.result.instruction:
            loop.instruction_file.last_read = None  # With no instruction of its own, it takes the file's.
        self._interrupt: KeyboardInterrupt | None = None

    def run(self, in_place: bool = False) -> EpisodeResult:
        """`in_place` leaves the arm and the scene as they are."""
        started: list[Subscriber] = []
        try:
            for subscriber in self._subscribers:
                subscriber.on_episode_start(self._loop.spec, self.result)
                started.append(subscriber)
            self._run(in_place)
        except BaseException as error:
            self._notify_end(started, error)
            raise
        self._notify_end(started, None)
        if self._interrupt is not None:
            raise self._interrupt
        return self.result

    def _run(self, in_place: bool) -> None:
        counts, is_reset = dict(self._loop.backend.counts()), False
        try:
            with self._robot.halting_on_error(), ExitStack() as on_leaving:
                if self._actions is None:
                    self._controller.reset(self.result.seed, self.result.instruction)
                else:
                    self._controller.schedule(self._actions)
                is_reset = True
                on_leaving.callback(self._controller.pause)
                if self._operator.begin(self.result.seed, self._attended, in_place):
                    self._end(self._roll_out())
        except Fault as fault:
            self.result.stop_reason, self.result.cause = fault.reason, str(fault)
            if not isinstance(fault, RecordingFault):
                self._publish_last()
            raise
        finally:
            self._loop.newest_step = None
            if is_reset:
                self._sum_up(counts)

    def _roll_out(self) -> StopReason:
        robot, controller, operator = self._robot, self._controller, self._operator
        robot.clock.overruns = self._loop.operator.milestone = 0
        while True:
            observation = robot.observe(meanwhile=self._between_ticks)
            self._take_news(observation)
            pauses = operator.pauses
            if (reason := self._reason_to_stop(observation)) is not None:
                return reason
            if operator.pauses > pauses:
                self._tally.skip_time()
                continue  # What was observed before the pause is out of date.
            step = controller.step(observation, operator.takeover(observation))
            robot.act(step.command)
            self._loop.newest_step = step
            operator.show(step)
            self._publish(step)

    def _between_ticks(self, timeout_s: float) -> None:
        """Taking a reply in now times it truly, spares the next tick, and lets `eager` ask again."""
        scheduler, inference = self._controller.scheduler, self._controller.inference
        until_s = self._robot.clock.now_s() + timeout_s
        inference.receive(timeout_s)
        if not scheduler.is_eager or self._last_step is None or self._controller.hold_reason:
            return
        at_tick = inference.await_landing(scheduler.in_flight, until_s)
        if at_tick is not None and (request := scheduler.next_request(has_landed=True)):
            inference.send(request, at_tick, self._robot.glance(until_s))
            self._last_step.asked = True

    def _take_news(self, observation: Observation) -> None:
        if self._last_step is not None:
            self._last_step.reward = observation.reward
        self._is_cut_off = observation.truncated and not (observation.terminated or observation.success)
        if self._loop.instruction_file is not None and (text := self._loop.instruction_file.read_news()):
            self._controller.set_instruction(text)

    def _reason_to_stop(self, observation: Observation) -> StopReason | None:
        if (last := self._last_step) is None:
            return self._operator.handle_outage()
        cause = self._controller.stop_cause
        if cause and not (last.calls_operator and self._actions is None and self._operator.takes_calls):
            self.result.cause = cause
            return StopReason.MONITOR
        if observation.success is not None or observation.terminated:
            return StopReason.SUCCESS if observation.success else StopReason.FAILURE
        if last.tick + 1 >= (self._loop.max_ticks or math.inf) or observation.truncated:
            return StopReason.TIMEOUT
        return self._operator.handle_call(cause) if cause else self._operator.handle_signal()

    def _publish(self, step: Step | None) -> None:
        """Steps go out one tick late, because the next observation says whether they succeeded."""
        previous, self._last_step = self._last_step, step
        if step is not None and step.alarm:
            self.result.alarm_causes.append(step.alarm_cause)
        if step is not None and not self._robot.clock.is_virtual:
            self._tally.note_time(self._robot.observed_ns)
        if previous is not None:
            self._tally.add(previous)
            for subscriber in self._subscribers:
                subscriber.on_step(previous)

    def _end(self, reason: StopReason) -> None:
        self.result.overruns, self._loop.newest_step = self._robot.clock.overruns, None
        self._controller.pause()
        try:
            self._robot.hold_position()
        except KeyboardInterrupt as interrupt:  # The arm is at rest all the same, and the episode is whole.
            self._interrupt = interrupt
        if self._attended:
            reason = self._operator.judge(reason, can_ask=self._interrupt is None)
        self.result.stop_reason = reason
        self.result.success = self.result.stop_reason is StopReason.SUCCESS
        self.result.milestone = self._loop.operator.milestone
        self._publish_last()

    def _publish_last(self) -> None:
        result, last = self.result, self._last_step
        is_decided = result.stop_reason in _DECIDED
        result.terminated = is_decided and not self._is_cut_off
        result.truncated = not result.terminated
        if last is not None:
            last.success, last.terminated, last.truncated = (
                result.success,
                result.terminated,
                result.truncated,
            )
            self._publish(None)

    def _notify_end(self, subscribers: list[Subscriber], error: BaseException | None) -> None:
        loop = self._loop
        is_judged = self.result.stop_reason in _DECIDED or self._attended or loop.backend.unattended
        tells = error is None and is_judged and not self._reviewed and loop.monitor_may_learn

        def notify() -> None:
            with ExitStack() as calls:  # Each is called, in order, even if an earlier one raises.
                for subscriber in reversed(subscribers):
                    calls.callback(subscriber.on_episode_end, self.result, error)
                if tells:  # Before the result is stored, since the monitor's notice may change.
                    loop.tell_monitor(self.result)

        if tells or any(type(each).on_episode_end is not Subscriber.on_episode_end for each in subscribers):
            self._robot.hold_during(notify)

    def _sum_up(self, counts_before: dict[str, int]) -> None:
        controller = self._controller
        self.result.policy_calls = controller.scheduler.calls
        self.result.late_replies = controller.scheduler.late_replies
        self.result.monitor_notice = controller.monitor_notice
        counts = self._loop.backend.counts()
        self.result.device_counts = {key: count - counts_before.get(key, 0) for key, count in counts.items()}
        self.result.timing = Timing.median(controller.inference.timings)
