"""The rollout loop.

Backend.observe -> Monitor -> Scheduler <-> policy server
                                  |
                               Safety -> Backend.act -> subscribers

`Controller.step` is the middle of that, and `Episode._roll_out` is the loop around it.
"""

from collections.abc import Callable
from contextlib import ExitStack

from policyloop.robot.backend import Observation
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.operator_input import OperatorInput
from policyloop.robot.control.result import EpisodeResult, Tally
from policyloop.robot.control.timing import Timing
from policyloop.robot.errors import ConfigError, Fault, RecordingFault, StopReason
from policyloop.robot.spec import Array
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscriber, as_subscribers


class Episode:
    """`result` describes what has been executed, even if `run` raises.

    If `attended`, the operator says when the scene is ready, and how the episode went. `actions` are
    executed open loop, in place of the policy's.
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
    ) -> None:
        if seed < 0:
            raise ConfigError(f"The seed must be 0 or more, not {seed}.")
        self.result = EpisodeResult(
            seed=seed, instruction=loop.instruction if instruction is None else instruction
        )
        self._loop, self._robot, self._controller = loop, loop.robot, loop.controller
        self._subscribers, self._attended = [*as_subscribers(subscribers), *loop.subscribers], attended
        self._actions = actions
        self._operator = OperatorInput(loop, should_stop, loop.teleoperator if actions is None else None)
        self._tally = Tally(self.result, loop.spec)
        self._last_step: Step | None = None
        self._interrupt: KeyboardInterrupt | None = None

    @property
    def last_timing(self) -> Timing | None:
        timings = self._controller.inference.timings
        return timings[-1] if timings else None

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
                self._publish(None)
            raise
        finally:
            if is_reset:
                self._sum_up(counts)

    def _roll_out(self) -> StopReason:
        robot, controller, operator = self._robot, self._controller, self._operator
        robot.clock.overruns = self._loop.operator.milestone = 0
        while True:
            observation = robot.observe(meanwhile=self._receive_reply)
            pauses = operator.pauses
            if (reason := self._reason_to_stop(observation)) is not None:
                return reason
            if operator.pauses > pauses:
                self._tally.skip_time()
                continue  # What was observed before the pause is out of date.
            step = controller.step(observation, operator.takeover(observation))
            robot.act(step.command)
            operator.show(step)
            self._publish(step)

    def _receive_reply(self, timeout_s: float) -> None:
        """Between ticks, that times a reply truly and spares the next tick."""
        if (request := self._controller.scheduler.in_flight) is not None:
            self._controller.inference.poll(request, timeout_s)

    def _reason_to_stop(self, observation: Observation) -> StopReason | None:
        if (last := self._last_step) is None:
            return self._operator.handle_outage()
        if self._controller.stop_cause:
            self.result.cause = self._controller.stop_cause
            return StopReason.MONITOR
        if observation.success is not None:
            return StopReason.SUCCESS if observation.success else StopReason.FAILURE
        if last.tick + 1 == self._loop.max_ticks:
            return StopReason.TIMEOUT
        return self._operator.handle_signal()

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
        self.result.overruns = self._robot.clock.overruns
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
        if self._last_step is not None:
            self._last_step.success = self.result.success
            self._publish(None)

    def _notify_end(self, subscribers: list[Subscriber], error: BaseException | None) -> None:
        def notify() -> None:
            with ExitStack() as calls:  # Each is called, in order, even if an earlier one raises.
                for subscriber in reversed(subscribers):
                    calls.callback(subscriber.on_episode_end, self.result, error)

        if any(type(each).on_episode_end is not Subscriber.on_episode_end for each in subscribers):
            self._robot.hold_during(notify)

    def _sum_up(self, counts_before: dict[str, int]) -> None:
        controller = self._controller
        self.result.policy_calls = controller.scheduler.calls
        self.result.late_replies = controller.scheduler.late_replies
        counts = self._loop.backend.counts()
        self.result.device_counts = {key: count - counts_before.get(key, 0) for key, count in counts.items()}
        self.result.timing = Timing.median(controller.inference.timings)
