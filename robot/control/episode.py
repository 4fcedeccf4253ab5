"""One episode, tick by tick.

Backend.observe -> Monitor -> Planner <-> policy
                                 |
                              Timeline -> Safety -> Backend.act -> on_step
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robot.backend import Observation
from robot.control.loop import ControlLoop
from robot.control.monitors import Finding, Scene, Verdict
from robot.control.result import EpisodeResult, Tally
from robot.control.timeline import Row
from robot.errors import BackendFault, ConfigError, Fault, RecordingFault, StopReason
from robot.spec import Array
from robot.step import Step


class Episode:
    """`result` describes what has been played, even if `run` raises."""

    def __init__(
        self,
        loop: ControlLoop,
        seed: int,
        on_step: Callable[[Step], None] = lambda step: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        if seed < 0:
            raise ConfigError(f"The seed must be 0 or more, not {seed}.")
        self.result = EpisodeResult(seed=seed)
        self._loop = loop
        self._on_step = on_step
        self._should_stop = should_stop
        self._planner = loop.new_planner()
        self._exchange = loop.new_exchange(seed, loop.strategy.lookback)
        self._tally = Tally(self.result, loop.backend.spec)
        self._started = False
        self._last_step: Step | None = None
        self._stopped = False

    def run(self) -> EpisodeResult:
        try:
            self._loop.reset(self.result.seed)
            self._end(self._play())
        except BaseException as error:
            self._halt(error)
            raise
        finally:
            self._sum_up()
        return self.result

    def _play(self) -> StopReason:
        loop = self._loop
        tick = 0
        while True:
            loop.clock.await_tick(tick)
            now_ns = time.monotonic_ns()
            observation = loop.backend.observe()
            if tick == 0:
                started_ns = now_ns
                loop.safety.start(observation)
                self._started = True
            elif not loop.clock.waits_for_replies:
                self.result.rate_hz = tick * 1e9 / (now_ns - started_ns)
            if tick > 0 and (reason := self._reason_to_stop(tick, observation)) is not None:
                return reason
            self._publish(self._tick(tick, observation, loop.safety.is_stale(observation, now_ns)))
            tick += 1

    def _tick(self, tick: int, observation: Observation, stale: bool) -> Step:
        loop, planner = self._loop, self._planner
        planner.begin_tick(tick, observation.state)
        self._exchange.note(observation)
        finding = Finding() if stale else self._check(tick, observation)
        if finding.verdict is Verdict.STOP:
            return self._stop(tick, observation, finding)
        if stale:
            planner.cut()
        if stale or planner.heed(finding):
            self._exchange.void()
        if not stale:
            self._converse()
        row = planner.next_row()
        requested = self._action(row, observation)
        sent = loop.safety.limit(requested)
        loop.backend.act(sent)
        return _describe(tick, observation, finding, row, requested, sent)

    def _check(self, tick: int, observation: Observation) -> Finding:
        if self._loop.monitor is None:
            return Finding()
        executed = self._loop.safety.hold() if self._last_step is None else self._last_step.sent
        finding = self._loop.monitor.check(
            Scene(tick, observation, executed, self._planner.timeline.upcoming())
        )
        if finding.verdict is not Verdict.CONTINUE:
            self.result.alarm_causes.append(f"{finding.verdict.name.lower()}: {finding.cause}")
        return finding

    def _stop(self, tick: int, observation: Observation, finding: Finding) -> Step:
        self._stopped, self.result.cause = True, finding.cause
        sent = self._loop.safety.latch()
        self._loop.backend.act(sent)
        return _describe(tick, observation, finding, None, sent, sent)

    def _action(self, row: Row | None, observation: Observation) -> Array:
        if (corrector := self._loop.corrector) is not None:
            corrector.note(observation)
            if row is not None and row.chunk.number >= 0:
                return corrector.adjust(row.action)
        return self._loop.safety.hold() if row is None else row.action

    def _converse(self) -> None:
        self._deliver()
        if (ticket := self._planner.ask()) is not None:
            self._exchange.send(ticket)
            self._deliver()  # Without latency, the virtual clock has the answer already.

    def _deliver(self) -> None:
        if (answer := self._exchange.collect()) is not None:
            self._planner.deliver(*answer)

    def _reason_to_stop(self, tick: int, observation: Observation) -> StopReason | None:
        if self._stopped:
            return StopReason.MONITOR
        if observation.success is not None:
            return StopReason.SUCCESS if observation.success else StopReason.FAILURE
        if tick == self._loop.max_ticks:
            return StopReason.TIMEOUT
        return StopReason.INTERRUPTED if self._should_stop() else None

    def _publish(self, step: Step | None) -> None:
        """Steps go out one tick late, because the next observation says whether they succeeded."""
        previous, self._last_step = self._last_step, step
        if previous is not None:
            self._tally.add(previous)
            self._on_step(previous)

    def _end(self, reason: StopReason) -> None:
        self.result.stop_reason = reason
        self.result.success = reason is StopReason.SUCCESS
        self._exchange.void()
        self._brake()
        if self._last_step is not None:
            self._last_step = replace(self._last_step, success=self.result.success)
            self._publish(None)

    def _brake(self) -> None:
        """A position target holds by itself. A velocity would carry the arm on."""
        loop = self._loop
        while loop.safety.is_drifting:
            loop.backend.act(loop.safety.limit(loop.safety.hold()))
            loop.clock.await_tick(1)

    def _halt(self, error: BaseException) -> None:
        if isinstance(error, Fault):
            self.result.stop_reason, self.result.cause = error.reason, str(error)
        if not self._started:
            return
        try:
            self._loop.backend.act(self._loop.safety.latch())
        except BackendFault as failure:
            error.add_note(f"The arm could not be held: {failure}")
        if isinstance(error, Fault) and not isinstance(error, RecordingFault):
            self._publish(None)

    def _sum_up(self) -> None:
        self.result.policy_calls = self._planner.calls
        self.result.late_replies = self._planner.late_replies
        self.result.overruns = self._loop.clock.overruns
        if self._exchange.round_trips_s:
            self.result.round_trip_ms = 1000 * statistics.median(self._exchange.round_trips_s)


def _describe(
    tick: int, observation: Observation, finding: Finding, row: Row | None, requested: Array, sent: Array
) -> Step:
    return Step(
        tick=tick,
        observation=observation,
        requested=requested,
        sent=sent,
        chunk=-1 if row is None else row.chunk.number,
        row=-1 if row is None else row.index,
        observation_age=-1 if row is None else tick - row.chunk.observed,
        monitor_score=finding.score,
        stalled=row is None,
        clipped=not np.array_equal(requested, sent),
        alarm=finding.verdict is not Verdict.CONTINUE,
    )
