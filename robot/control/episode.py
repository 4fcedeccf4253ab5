"""One episode, tick by tick.

Backend.observe -> Monitor -> Planner <-> policy
                                 |
                              Timeline -> ActionSpace -> Safety -> Backend.act -> on_step
"""

from collections.abc import Callable

from robot.backend import Observation
from robot.control.loop import ControlLoop
from robot.control.monitors import Finding, Scene, Verdict
from robot.control.oversight import Oversight
from robot.control.result import EpisodeResult, Tally
from robot.control.timeline import Row
from robot.control.timing import Timing
from robot.errors import ConfigError, Fault, RecordingFault, StopReason
from robot.spec import Array
from robot.step import Step

_UNWATCHED = Finding()


class Episode:
    """`result` describes what has been played, even if `run` raises.

    If `attended`, the operator says when the scene is ready, and how the episode went.
    One that is played `in_place` starts with the arm and the scene as they are.
    """

    def __init__(
        self,
        loop: ControlLoop,
        seed: int,
        on_step: Callable[[Step], None] = lambda step: None,
        should_stop: Callable[[], bool] = lambda: False,
        attended: bool = False,
    ) -> None:
        if seed < 0:
            raise ConfigError(f"The seed must be 0 or more, not {seed}.")
        self.result = EpisodeResult(seed=seed, instruction=loop.instruction)
        self._loop = loop
        self._on_step = on_step
        self._attended = attended
        self._planner = loop.new_planner()
        self._exchange = loop.new_exchange(seed, loop.strategy.lookback)
        self._oversight = Oversight(loop, should_stop, self._drop_plan)
        self._tally = Tally(self.result, loop.spec)
        self._last_step: Step | None = None
        self._stopped = False

    @property
    def last_timing(self) -> Timing | None:
        return self._exchange.timings[-1] if self._exchange.timings else None

    def run(self, in_place: bool = False) -> EpisodeResult:
        loop, counts = self._loop, dict(self._loop.backend.counts())
        try:
            loop.reset(self.result.seed)
            if self._oversight.begin(self.result.seed, self._attended, in_place):
                self._end(self._play())
        except BaseException as error:
            self._halt(error)
            raise
        finally:
            self._sum_up(counts)
        return self.result

    def _play(self) -> StopReason:
        loop, tick = self._loop, 0
        loop.clock.overruns = loop.operator.milestone = 0
        while True:
            sensed = loop.drive.sense(self._exchange.listen)
            pauses = self._oversight.pauses
            if tick > 0 and (reason := self._reason_to_stop(tick, sensed)) is not None:
                return reason
            if self._oversight.pauses > pauses:
                self._tally.skip_time()  # What was sensed before the pause is out of date.
                continue
            if not loop.clock.waits_for_replies:
                self._tally.note_time(loop.drive.sensed_ns)
            step = self._tick(tick, sensed)
            self._oversight.show_pilot(step)
            self._publish(step)
            tick += 1

    def _tick(self, tick: int, sensed: Observation) -> Step:
        loop, planner = self._loop, self._planner
        observation = loop.space.view(sensed)
        planner.begin_tick(tick, observation.state)
        self._exchange.note(observation, self._executed())
        if loop.corrector is not None:
            loop.corrector.note(observation)
        if loop.drive.stale:
            self._drop_plan()
            return self._command(tick, observation, None)
        if loop.pilot is not None and self._oversight.piloted:
            step = self._command(tick, observation, loop.pilot.steer(sensed))
            step.intervention = True
            return step
        finding, calls = self._check(tick, observation), planner.calls
        if finding.verdict is Verdict.STOP:
            step = self._stop(tick, observation, finding)
        else:
            if planner.heed(finding):
                self._void()
            self._converse()
            step = self._follow(tick, observation, planner.next_row())
        step.asked, step.alarm = planner.calls > calls, finding.verdict is not Verdict.CONTINUE
        step.monitor_score, step.monitor_threshold = finding.score, finding.threshold
        return step

    def _follow(self, tick: int, observation: Observation, row: Row | None) -> Step:
        if row is None:
            return self._command(tick, observation, None)
        loop, action = self._loop, row.action
        if loop.corrector is not None and row.chunk.number >= 0:
            action = loop.corrector.adjust(action)
        command = loop.space.to_command(action, loop.drive.holding)
        step = self._command(tick, observation, command)
        step.requested, step.stalled, step.unreachable = action, False, command is None
        step.chunk, step.row, step.observation_age = row.chunk.number, row.index, tick - row.chunk.observed
        return step

    def _command(self, tick: int, observation: Observation, command: Array | None) -> Step:
        """Send a command in the backend's terms, or hold for None."""
        space, previous = self._loop.space, self._loop.drive.holding
        wanted = previous if command is None else command
        sent = self._loop.drive.send(wanted)
        return Step(
            tick=tick,
            observation=observation,
            requested=space.to_action(wanted, previous),
            sent=space.to_action(sent, previous),
            command=sent,
            stalled=command is None,
            clipped=wanted.tolist() != sent.tolist(),
        )

    def _stop(self, tick: int, observation: Observation, finding: Finding) -> Step:
        self._stopped, self.result.cause = True, finding.cause
        previous, command = self._loop.drive.holding, self._loop.drive.latch()
        sent = self._loop.space.to_action(command, previous)
        return Step(
            tick=tick, observation=observation, requested=sent, sent=sent, command=command, stalled=True
        )

    def _check(self, tick: int, observation: Observation) -> Finding:
        if self._loop.monitor is None:
            return _UNWATCHED
        scene = Scene(tick, observation, self._executed(), self._planner.timeline.upcoming())
        finding = self._loop.monitor.check(scene)
        if finding.verdict is not Verdict.CONTINUE:
            self.result.alarm_causes.append(f"{finding.verdict.name.lower()}: {finding.cause}")
        return finding

    def _executed(self) -> Array:
        if self._last_step is not None:
            return self._last_step.sent
        return self._loop.space.to_action(self._loop.drive.holding, self._loop.drive.holding)

    def _converse(self) -> None:
        self._deliver()
        if (ticket := self._planner.ask()) is not None:
            self._exchange.send(ticket)
            self._deliver()  # Without latency, the virtual clock has the answer already.

    def _deliver(self) -> None:
        if (answer := self._exchange.collect()) is not None:
            (ticket, rows), loop = answer, self._loop
            self._planner.deliver(
                ticket, None if rows is None else loop.space.align(rows, loop.drive.holding)
            )

    def _drop_plan(self) -> None:
        self._planner.cut()
        self._void()

    def _void(self) -> None:
        self._exchange.void()
        self._loop.space.restart()

    def _reason_to_stop(self, tick: int, observation: Observation) -> StopReason | None:
        if self._stopped:
            return StopReason.MONITOR
        if observation.success is not None:
            return StopReason.SUCCESS if observation.success else StopReason.FAILURE
        if tick == self._loop.max_ticks:
            return StopReason.TIMEOUT
        return self._oversight.heed(self._planner.outage_s)

    def _publish(self, step: Step | None) -> None:
        """Steps go out one tick late, because the next observation says whether they succeeded."""
        previous, self._last_step = self._last_step, step
        if previous is not None:
            self._tally.add(previous)
            self._on_step(previous)

    def _end(self, reason: StopReason) -> None:
        self.result.overruns = self._loop.clock.overruns
        self._void()
        self._loop.drive.brake()
        self.result.stop_reason = self._oversight.judge(reason) if self._attended else reason
        self.result.success = self.result.stop_reason is StopReason.SUCCESS
        self.result.milestone = self._loop.operator.milestone
        if self._last_step is not None:
            self._last_step.success = self.result.success
            self._publish(None)

    def _halt(self, error: BaseException) -> None:
        self._loop.drive.halt(error)
        if isinstance(error, Fault):
            self.result.stop_reason, self.result.cause = error.reason, str(error)
            if not isinstance(error, RecordingFault):
                self._publish(None)

    def _sum_up(self, counts_before: dict[str, int]) -> None:
        self.result.policy_calls = self._planner.calls
        self.result.late_replies = self._planner.late_replies
        counts = self._loop.backend.counts()
        self.result.device_counts = {key: count - counts_before.get(key, 0) for key, count in counts.items()}
        self.result.timing = Timing.median(self._exchange.timings)
