"""The monitor, the chunk scheduler and the safety stage as one object, which takes one step a tick."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace

from policyloop.robot.backend import Observation
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.guard import LoopGuard
from policyloop.robot.control.handshake import Handshake
from policyloop.robot.control.latency import DelayForecast, Latency
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.monitors import Finding, Monitor, Scene, Verdict
from policyloop.robot.control.monitors.after_alarm import AfterAlarm
from policyloop.robot.control.monitors.supervisor import Supervisor
from policyloop.robot.control.monitors.surprise import checked
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.preflight import blank_observation, require_plausible
from policyloop.robot.control.safety import PAUSE_TOLERANCE, Safety, SafetySettings, make_safety
from policyloop.robot.control.scheduler import Scheduler
from policyloop.robot.control.spaces import ActionSpace
from policyloop.robot.control.strategies import (
    SchedulerState,
    Strategy,
)
from policyloop.robot.control.strategies.base import Chunk, ScheduledAction, Timeline
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.errors import ConfigError, LinkFault, require_type
from policyloop.robot.link import NoLink, PolicyLink
from policyloop.robot.loading import load_corrector, load_monitor
from policyloop.robot.policy import Policy
from policyloop.robot.spec import Array, PolicySpec, RobotSpec, names
from policyloop.robot.step import Step
from policyloop.robot.transport.client import connect
from policyloop.robot.transport.process import PolicyProcess

log = logging.getLogger(__name__)
_NO_FINDING = Finding()
_LONGEST_WAIT_S = 0.2
"""A policy whose history is longer than this is asked at once, even after a sudden change."""


class Controller:
    """Executes a policy's chunks in your own loop: call `reset`, and then `step` once a tick.

    It touches no backend and never sleeps. On the wall clock `step` never waits. On the virtual clock it
    waits for each reply and delivers it `latency_ms` later, so that a seed repeats exactly.

    `simulated` says that the robot's time passes only with its commands, which is the default for
    `clock="virtual"` alone. `policy` and the other options are those of `run_episode`.
    """

    def __init__(
        self,
        spec: RobotSpec,
        policy: Policy | PolicyProcess | PolicyLink | str | None,
        *,
        strategy: Strategy | str = "auto",
        horizon: int | None = None,
        monitor: Monitor | str | Path | None = None,
        corrector: ResidualCorrector | str | Path | None = None,
        mapping: Mapping | None = None,
        action_space: ActionSpace | None = None,
        motion: MotionSettings | None = None,
        latency_ms: float | str = 0,
        clock: str | TimeSource | None = None,
        safety: SafetySettings | Safety | None = None,
        workspace: Workspace | None = None,
        stop_file: Path | str | None = None,
        instruction: str | None = None,
        simulated: bool | None = None,
    ) -> None:
        monitor = load_monitor(monitor) if isinstance(monitor, str | Path) else monitor
        corrector = load_corrector(corrector) if isinstance(corrector, str | Path) else corrector
        if monitor is not None and not isinstance(monitor, Monitor):
            raise ConfigError(f"monitor must be a Monitor, a shipped name or a folder, not {monitor!r}.")
        if monitor is not None and monitor.recovers and not isinstance(monitor, Supervisor):
            monitor = Supervisor(monitor=monitor)
        require_type("spec", spec, RobotSpec)
        require_type("mapping", mapping, Mapping)
        require_type("action_space", action_space, ActionSpace)
        motion = motion or MotionSettings()
        if isinstance(safety, Safety):  # The rollout loop's, which outlasts any one controller.
            self._safety, self._guard = safety, None
        else:
            simulated = clock == "virtual" if simulated is None else simulated
            self._safety = make_safety(spec, simulated, clock, motion, safety, workspace, stop_file)
            self._guard = LoopGuard(self._safety, motion, self._holding_step)
        self.monitor, self.corrector, self.instruction = monitor, corrector, instruction or ""
        self.action_space = action_space or ActionSpace()
        self.spec = self.action_space.attach(spec)
        """The robot as the policy, the monitor and a dataset see it."""
        if (self.spec.action, self.spec.action_kind) != (spec.action, spec.action_kind):
            self.spec = replace(self.spec, command=spec.action)
        self._clock = self._safety.clock
        self._is_warm = self._is_plausible = policy is None
        self._seed: int | None = None
        self._is_paused = self._is_taken_over = self._awaits_outcome = False
        self._next_tick, self._instruction = 0, self.instruction
        self._sensed_instruction: str | None = None
        self.follows_observations = True
        """Whether a change of `Observation.instruction` changes the instruction."""
        self._driven_s: float | None = None
        self._last_step: Step | None = None
        self.stop_cause = ""
        """What the monitor gave as its reason, once it has said stop."""
        with ExitStack() as opened:
            link = NoLink(self.spec) if policy is None else opened.enter_context(connect(policy))
            mapping, latency = mapping or Mapping(), Latency.parse(latency_ms)
            self._handshake = Handshake(
                self.spec, link, self._clock, mapping, latency, motion, monitor, corrector
            )
            self.inference = self._handshake.inference
            self.configure(strategy, horizon)
            self._opened = opened.pop_all()

    @property
    def policy_spec(self) -> PolicySpec:
        """The policy, with as many actions a chunk as can be used."""
        return self._handshake.policy_spec

    @property
    def expected_delay(self) -> int:
        """The ticks that a reply is expected to take."""
        return self._handshake.expected_delay

    @property
    def round_trip_s(self) -> float | None:
        """How long a reply took in the warm-up, on the wall clock or with `latency_ms="measured"`."""
        return self._handshake.round_trip_s

    @property
    def hold_reason(self) -> str:
        """Why the arm only holds until `resume` or `reset`: a pause, an outage or a monitor's stop."""
        return self.stop_cause or str(self._safety.outage or ("It was paused." if self._is_paused else ""))

    @property
    def monitor_notice(self) -> str:
        """The monitor's standing remark, if it has one."""
        return "" if self.monitor is None else str(self.monitor.notice or "")

    def warm_up(self, observation: Observation, start_pose: dict[str, float] | None = None) -> None:
        """Try the policy without motion, to measure its latency and to check the units of its first action.

        That action may be near `start_pose`, if the arm is to go there first. This call is optional, and
        waits for the policy. Without it the wall clock warms up in `reset`, on blank images.
        """
        self._safety.read(observation)
        state = self.action_space.view(observation).state
        self._require_plausible(self._try_policy(observation)[0], state, start_pose or {})
        if self._seed is not None:
            self._restart(self._seed)

    def configure(self, strategy: Strategy | str = "auto", horizon: int | None = None) -> None:
        """Use these from the next `reset` on. If they raise `ConfigError`, nothing changes."""
        self.strategy, self.horizon = self._handshake.choose(strategy, horizon, is_final=self._is_warm)
        self._requested = strategy, horizon

    def reset(self, seed: int = 0, instruction: str | None = None) -> None:
        """Begin an episode. It waits until the server has emptied its memory of the last one."""
        if seed < 0:
            raise ConfigError(f"The seed must be 0 or more, not {seed}.")
        link = self.inference.link
        if self._guard is not None:
            self._guard.reset()
        if not (self._is_warm or self._clock.is_virtual or link.spec.privileged):
            self._try_policy(blank_observation(self._safety.spec, self._clock.source))
        self._instruction = self.instruction if instruction is None else instruction
        self._sensed_instruction = None
        self._restart(seed)
        self._awaits_outcome = True

    def set_instruction(self, instruction: str) -> None:
        """Change the task within an episode. The chunk in execution is dropped, and the next step replans."""
        if not isinstance(instruction, str):
            raise ConfigError(f"An instruction must be text, not {instruction!r}.")
        if self._seed is None:
            self.instruction = instruction
        elif instruction != self._instruction:
            self._instruction = self.inference.instruction = instruction
            self._drop_actions()

    def schedule(self, actions: Array) -> None:
        """Execute these actions open loop, and ask the policy for nothing until the next `reset`."""
        if self._seed is None:
            raise ConfigError("Call reset() before schedule().")
        actions = _as_actions("actions", actions, len(self.spec.action), dimensions=2)
        self._drop_actions()
        self._begin(_OpenLoop(), corrector=None)
        self._awaits_outcome = False
        self.scheduler.timeline.splice(Chunk(actions, 0, 0, 0), 0)

    def step(self, observation: Observation, takeover: Array | None = None) -> Step:
        """One tick. Send the robot the result's `command`, which has passed the safety stage.

        `takeover` is a teleoperator's command, which is sent in place of the policy's. After a `Fault`, a
        physical arm's next commands bring it to rest, and only then is the fault raised.
        """
        if self._seed is None:
            raise ConfigError("Call reset() before the first step().")
        if takeover is not None:
            takeover = _as_actions("takeover", takeover, len(self._safety.spec.action), dimensions=1)
        if self._guard is None:
            return self._tick(observation, takeover)
        return self._guard.step(observation, lambda sensed: self._tick(sensed, takeover))

    def pause(self) -> None:
        """Drop the chunk. Until `resume`, each step only brakes and holds."""
        self._note_outage()
        self._is_paused, self._driven_s = True, None
        if self._guard is not None:
            self._guard.begin_stop(PAUSE_TOLERANCE)
        if self._seed is not None:
            self._drop_actions()

    def resume(self) -> None:
        """Give the go-ahead after a hold or a pause. The policy and the monitor start from fresh history."""
        if self._guard is not None:
            self._guard.resume()
        self._safety.go_ahead()
        self._is_paused, self.stop_cause, self._driven_s = False, "", None
        self._interrupt()

    def end_episode(self, success: bool) -> None:
        """Tell the monitor how a whole episode went, once the arm is at rest. It may learn from that.

        The monitor hears of an episode once, and not at all if it had a takeover or a `schedule`.
        """
        if self._seed is None:
            raise ConfigError("Call reset() before end_episode().")
        if not isinstance(success, bool | np.bool_):
            raise ConfigError(f"`success` must be True or False, not {success!r}.")
        awaited, self._awaits_outcome = self._awaits_outcome, False
        if awaited and self.monitor is not None:
            self.monitor.end_episode(bool(success))

    def stop(self, observation: Observation) -> Array | None:
        """The next command that brings the arm to rest without pushing, or None once it is at rest.

        Call it once a tick when your loop ends, in place of `step`.
        """
        assert self._guard is not None, "The rollout loop stops its own arm."
        self.pause()
        return self._guard.stop(observation)

    def close(self) -> None:
        """Disconnect. Raises a fault that `step` was still braking for."""
        with self._opened:
            if self._guard is not None:
                self._guard.raise_fault()
                if self._safety.is_moving and not self._safety.simulated:
                    log.warning("The loop ended with the arm in motion. End it with Controller.stop().")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # One tick

    def _tick(self, sensed: Observation, takeover: Array | None) -> Step:
        if not self._is_warm:
            self.warm_up(sensed)
        if self._safety.freezes != self._freezes:
            self._interrupt()
        if sensed.instruction not in (None, self._sensed_instruction) and self.follows_observations:
            self._sensed_instruction = sensed.instruction
            self.set_instruction(str(sensed.instruction))
        if (takeover is not None) != self._is_taken_over:
            self._is_taken_over = takeover is not None
            self._drop_actions()
        self._sensed, observation = sensed, self.action_space.view(sensed)
        self.scheduler.begin_tick(self._next_tick, observation.state)
        if self._driven_s is None:
            self._driven_s = self._clock.now_s()
        last, held = self._last_step, self._safety.held
        self._executed = self.action_space.to_action(held, held) if last is None else last.sent
        self.inference.note(observation, self._executed, was_stall=last is None or last.stalled)
        if self._corrector is not None:
            self._corrector.note(observation)
        if self._safety.is_stale or self.hold_reason:
            self._drop_actions()
            self._monitor_missed_ticks = True
            step = self._command(observation, None)
        elif takeover is not None:
            self._monitor_missed_ticks, self._driven_s = True, self._clock.now_s()
            step = self._command(observation, takeover)
            step.intervention, self._awaits_outcome = True, False
        else:
            step = self._follow_policy(observation)
        self._last_step, self._next_tick = step, self._next_tick + 1
        return step

    def _follow_policy(self, observation: Observation) -> Step:
        finding, calls = self._check(observation), self.scheduler.calls
        if finding.verdict is Verdict.STOP:
            step = self._stop_for(finding, observation)
        else:
            if self.scheduler.is_alarmed_by(finding):
                self._replan(finding)
            self._collect()
            if (request := self.scheduler.next_request()) is not None:
                self.inference.send(request)
                self._collect()  # Without latency, the virtual clock has the answer already.
            step = self._execute(observation, self.scheduler.next_action())
            if self.scheduler.is_eager and not self.hold_reason:
                self._ask_before_next_tick(observation)
        step.asked, step.alarm = self.scheduler.calls > calls, finding.verdict is not Verdict.CONTINUE
        step.monitor_score, step.monitor_threshold = finding.score, finding.threshold
        step.alarm_cause = f"{finding.verdict.name.lower()}: {finding.cause}" if step.alarm else ""
        step.calls_operator = finding.verdict is Verdict.STOP and bool(finding.calls_operator)
        if finding.surprise is not None:
            step.surprise = checked(finding.surprise, names(self.spec.cameras), type(self.monitor).__name__)
        return step

    def _check(self, observation: Observation) -> Finding:
        if self.monitor is None:
            return _NO_FINDING
        if self._monitor_missed_ticks and self._next_tick:
            self.monitor.resume()
        self._monitor_missed_ticks = False
        upcoming = self.scheduler.timeline.upcoming()
        plan_age = 0 if self._last_step is None else self._last_step.observation_age + 1
        return self.monitor.check(Scene(self._next_tick, observation, self._executed, upcoming, plan_age))

    def _replan(self, finding: Finding) -> None:
        self._drop_actions()
        self._after_alarm.note(finding, self._next_tick)
        if finding.verdict is Verdict.RECOVER and finding.motion is not None:
            self.scheduler.recover(finding.motion)
        elif (
            finding.sudden and (span := -self.policy_spec.history[0]) <= _LONGEST_WAIT_S * self._clock.rate_hz
        ):
            self.scheduler.wait(span)

    def _collect(self) -> None:
        self.inference.receive()
        while request := next(filter(self.inference.has_landed, self.scheduler.in_flight), None):
            if (actions := self.inference.actions(request)) is not None:
                if not self._is_plausible and len(actions):
                    self._require_plausible(actions[0], self.scheduler.state.state, {})
                actions = self.action_space.align(actions, self._safety.held)
            self.inference.cancel(self.scheduler.deliver(request, actions))
            if self.scheduler.overdue_ticks:
                self._report_outage(self.scheduler.overdue_ticks / self._clock.rate_hz)

    def _ask_before_next_tick(self, observation: Observation) -> None:
        """A simulator can show this tick only until it is given the command."""
        if not self._clock.is_virtual:
            self.inference.binding.fetch_images(observation)  # The rollout loop asks, when a reply comes.
        elif (at_tick := self.inference.await_landing(self.scheduler.in_flight)) is not None and (
            request := self.scheduler.next_request(has_landed=True)
        ):
            self.inference.send(request, at_tick)

    def _execute(self, observation: Observation, planned: ScheduledAction | None) -> Step:
        if planned is not None:
            self._note_outage()
            self._driven_s = self._clock.now_s()
        if planned is None or self._safety.outage is not None:
            return self._command(observation, None)
        action, chunk, uncorrected = planned.action, planned.chunk, None
        if self._corrector is not None and chunk.number >= 0:
            action, uncorrected = self._corrector.adjust(action), action
        command = self.action_space.to_command(action, self._safety.held)
        step = self._command(observation, command)
        step.requested, step.stalled, step.unreachable = action, False, command is None
        step.chunk, step.row, step.observation_age = chunk.number, planned.index, step.tick - chunk.observed
        step.extras, step.uncorrected = chunk.extras, uncorrected
        return step

    def _stop_for(self, finding: Finding, observation: Observation) -> Step:
        self.stop_cause = finding.cause or "The monitor said stop."
        if self._guard is not None:
            self._guard.begin_stop(PAUSE_TOLERANCE)
        if not self._safety.simulated:
            return self._command(observation, None)
        previous = self._safety.held
        return self._holding_step(self._sensed, self._safety.freeze_simulation(), previous)

    def _command(self, observation: Observation, command: Array | None) -> Step:
        """Pass a command in the backend's terms through the safety stage. None is a stall."""
        previous, space = self._safety.held, self.action_space
        wanted = previous if command is None else command
        sent = self._safety.stall() if command is None else self._safety.limit(command)
        return Step(
            tick=self._next_tick,
            observation=observation,
            requested=space.to_action(wanted, previous),
            sent=space.to_action(sent, previous),
            command=sent,
            stalled=command is None,
            instruction=self._instruction,
            clipped=wanted.tolist() != sent.tolist(),
        )

    def _holding_step(self, sensed: Observation, command: Array, previous: Array) -> Step:
        observation, command = self.action_space.view(sensed), command.copy()
        sent = self.action_space.to_action(command, previous)
        return Step(
            tick=self._next_tick,
            observation=observation,
            requested=sent,
            sent=sent,
            command=command,
            stalled=True,
            instruction=self._instruction,
        )

    # Interruptions

    def _drop_actions(self) -> None:
        self.inference.cancel(self.scheduler.cut())
        self.action_space.restart()

    def _interrupt(self) -> None:
        """Time has passed without ticks, so neither the chunk nor any history holds."""
        self._freezes = self._safety.freezes
        if self._seed is not None:
            self._drop_actions()
            self.inference.forget_history()
            self._monitor_missed_ticks, self._last_step = True, None
            if self._corrector is not None:
                self._corrector.reset()

    def _note_outage(self) -> None:
        """Report an outage if the arm has been without an action for much longer than a reply takes."""
        if self._driven_s is not None:
            overdue_s = self._clock.now_s() - self._driven_s - (self.expected_delay + 2) / self._clock.rate_hz
            if overdue_s > self._safety.settings.outage_after_s:
                self._report_outage(overdue_s)

    def _report_outage(self, overdue_s: float) -> None:
        self._safety.report_outage(LinkFault(f"The arm stands still after an outage of {overdue_s:.1f} s."))

    # Setting up

    def _try_policy(self, sensed: Observation) -> Array:
        """Measure the policy's latency, and choose the strategy by it. Returns a chunk."""
        space, held = self.action_space, self._safety.resting_at(sensed)
        actions = self._handshake.try_policy(
            space.view(sensed), space.to_action(held, held), self.instruction
        )
        self.strategy, self.horizon = self._handshake.choose(*self._requested, is_final=True)
        self._is_warm = True
        return actions

    def _restart(self, seed: int) -> None:
        self._safety.expect_wait(self.expected_delay / self._clock.rate_hz)  # The model may still be busy.
        self.inference.link.reset(seed)
        self._seed = seed = int(seed)
        self.inference.restart(seed, self._instruction, self.strategy.lookback)
        self._begin(self.strategy, self.corrector)

    def _require_plausible(self, action: Array, state: Array, start_pose: dict[str, float]) -> None:
        require_plausible(self.spec, action, state, start_pose, self._safety.settings.max_first_step)
        self._is_plausible = True

    def _begin(self, strategy: Strategy, corrector: ResidualCorrector | None) -> None:
        self.action_space.restart()
        for part in (self.monitor, corrector):
            if part is not None:
                part.reset()
        timeline, joints = Timeline(len(self.spec.action)), np.zeros(len(self.spec.state))
        forecast = DelayForecast(self.expected_delay)
        state = SchedulerState(self.spec, self.policy_spec, timeline, forecast, self.horizon, joints)
        self._after_alarm = AfterAlarm(strategy, self.horizon, self.inference.binding)
        strategy = strategy if self.monitor is None else self._after_alarm
        rate_hz = self.spec.rate_hz if self._safety.simulated else self._clock.rate_hz
        self.scheduler = Scheduler(strategy, state, self._safety.settings.outage_after_s * rate_hz)
        self._corrector, self._next_tick, self.stop_cause = corrector, 0, ""
        self._freezes, self._driven_s, self._last_step = self._safety.freezes, None, None
        self._is_taken_over = self._is_paused = self._monitor_missed_ticks = False


def _as_actions(name: str, given: Array, width: int, dimensions: int) -> Array:
    """NumPy would spread a single number over every joint."""
    actions = np.asarray(given, float)
    if actions.ndim != dimensions or actions.shape[-1] != width:
        raise ConfigError(f"`{name}` needs {width} numbers an action, and has the shape {actions.shape}.")
    return actions


class _OpenLoop(Strategy):
    def ask(self, progress: SchedulerState) -> None:
        return None
