"""The parts of the control loop, checked against each other before anything moves."""

import copy
import logging
from typing import Self

import numpy as np
from msgspec.structs import replace

from robot.backend import Backend
from robot.control.binding import Binding
from robot.control.clocks import Clock, make_clock
from robot.control.corrector import ResidualCorrector
from robot.control.drive import Drive
from robot.control.exchange import Exchange
from robot.control.latency import DelayForecast, Latency, to_ticks
from robot.control.lead import shortened
from robot.control.mapping import Mapping
from robot.control.monitors import Monitor
from robot.control.motion import MotionSettings
from robot.control.operator import Operator
from robot.control.pilot import Pilot
from robot.control.planner import Planner
from robot.control.plausibility import require_plausible
from robot.control.preflight import require_fresh, survey
from robot.control.safety import Safety, SafetySettings
from robot.control.spaces import ActionSpace
from robot.control.stop import StopInput
from robot.control.strategies import Order, Outlook, Progress, Strategy
from robot.control.strategies.sync import Sync
from robot.control.timeline import Timeline
from robot.control.workspace import Workspace
from robot.errors import ConfigError
from robot.link import NoLink, PolicyLink
from robot.spec import PolicySpec, require_positive

log = logging.getLogger(__name__)


class ControlLoop:
    """Constructing one validates the whole set-up and warms the policy up. `Episode` then drives it.

    Without a `link`, the pilot drives throughout. Leaving a `with` block holds or parks the arm.
    A loop built `beside` another shares its clock, safety stage and drive, so that the two can take turns.
    """

    clock: Clock
    drive: Drive
    _safety: Safety

    def __init__(
        self,
        backend: Backend,
        link: PolicyLink | None,
        *,
        strategy: Strategy,
        horizon: int | None = None,
        monitor: Monitor | None = None,
        corrector: ResidualCorrector | None = None,
        action_space: ActionSpace | None = None,
        mapping: Mapping | None = None,
        pilot: Pilot | None = None,
        latency_ms: float | str = 0,
        clock: str | None = None,
        safety: SafetySettings | None = None,
        workspace: Workspace | None = None,
        motion: MotionSettings | None = None,
        stop: StopInput | None = None,
        instruction: str | None = None,
        max_ticks: int | None = None,
        beside: "ControlLoop | None" = None,
    ) -> None:
        safety, self.motion = safety or SafetySettings(), motion or MotionSettings()
        self.backend = backend
        self.space = action_space or ActionSpace()
        self.spec = self.space.attach(backend.spec)
        if (self.spec.action, self.spec.action_kind) != (backend.spec.action, backend.spec.action_kind):
            self.spec = replace(self.spec, command=backend.spec.action)
        self.link = link or NoLink(self.spec)
        self.monitor, self.corrector, self.pilot = monitor, corrector, pilot
        self.pilot_only = link is None
        self.operator = Operator()
        self.latency = Latency.parse(latency_ms)
        if beside is None:
            self.clock = make_clock(clock, self.spec.rate_hz * self.motion.speed_scale, backend.simulated)
            self._safety = Safety(backend.spec, safety, workspace)
            self.drive = Drive(backend, self._safety, self.clock, self.motion, stop)
        else:
            self.clock, self._safety, self.drive = beside.clock, beside._safety, beside.drive
        self.instruction = backend.instruction if instruction is None else instruction
        self.max_ticks = backend.max_ticks if max_ticks is None else max_ticks
        if self.max_ticks is not None:
            require_positive("max_ticks", self.max_ticks)
        mapping = mapping or Mapping()
        self.link.meet(mapping.present(self.spec).spec)
        self._binding = Binding(self.spec, self.link.spec, mapping=mapping)
        self._lead = round(self.motion.action_latency_ms / 1000 * self.clock.rate_hz)
        self.policy = shortened(self.link.spec, self._lead)
        self._attach_parts()
        if not backend.simulated:
            require_fresh(survey(backend), self.clock.rate_hz, safety)
        self.round_trip_s: float | None = None
        self.expected_delay = 0 if self.pilot_only else self._warm_up(safety.max_first_step)
        self.strategy, self.horizon = (Sync(), 1) if self.pilot_only else self._choose(strategy, horizon)

    def tuned(self, strategy: Strategy, horizon: int | None, instruction: str | None) -> Self:
        """A loop on the same parts that plays with other settings. They are checked as at the start."""
        loop = copy.copy(self)
        loop.instruction = self.backend.instruction if instruction is None else instruction
        if not self.pilot_only:
            loop.strategy, loop.horizon = self._choose(strategy, horizon)
        return loop

    def reset(self, seed: int) -> None:
        self.link.reset(seed)
        self.space.restart()
        for watcher in (self.monitor, self.corrector):
            if watcher is not None:
                watcher.reset()

    def new_planner(self) -> Planner:
        robot, forecast = self.spec, DelayForecast(self.expected_delay)
        timeline, state = Timeline(len(robot.action)), np.zeros(len(robot.state))
        return Planner(self.strategy, Progress(robot, self.policy, timeline, forecast, self.horizon, state))

    def new_exchange(self, seed: int, lookback: int = 0) -> Exchange:
        return Exchange(
            self.link, self._binding, self.clock, self.latency, seed, self.instruction, lookback, self._lead
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.drive.finish(error)

    def _attach_parts(self) -> None:
        policy = self.link.spec
        if self.pilot is not None:
            self.pilot.attach(self.backend.spec)
        elif self.pilot_only:
            raise ConfigError("With policy=none something else must drive, such as teleop=keyboard.")
        if self.corrector is not None:
            self.corrector.attach(self.spec, policy)
        if self.monitor is not None:
            self.monitor.attach(self.spec)
            if self.monitor.guides and "guided" not in policy.methods:
                raise ConfigError(f"The policy '{policy.name}' cannot be guided. Use monitor.guidance=0.")

    def _choose(self, strategy: Strategy, horizon: int | None) -> tuple[Strategy, int]:
        _check_horizon(horizon, self.policy)
        cautions = self.monitor is not None and self.monitor.cautions
        outlook = Outlook(self.policy, self.expected_delay, horizon, self.corrector is not None, cautions)
        strategy, horizon = strategy.prepare(outlook)
        for doubt in strategy.doubts(outlook):
            log.warning(doubt)
        return strategy, horizon

    def _warm_up(self, max_first_step: float) -> int:
        """Try the policy on a real observation, without motion. Returns the delay to expect, in ticks."""
        if self.backend.simulated:
            self.backend.reset(0)
        sensed = self.backend.observe()
        if self.link.spec.privileged and not sensed.privileged:
            raise ConfigError(
                f"The policy '{self.link.spec.name}' reads a simulator's true state, which "
                f"'{self.spec.name}' does not have. Choose a policy that uses cameras and joints."
            )
        self._safety.start(sensed)  # Refuses a malformed observation, as the binding does a chunk.
        observation, exchange = self.space.view(sensed), self.new_exchange(0)
        exchange.note(observation, self.space.to_action(self.drive.holding, self.drive.holding))
        request = exchange.request(Order())
        rows = self._binding.to_robot(np.asarray(self.link.warm_up(request).chunk), observation.state)
        require_plausible(self.spec, rows[0], observation.state, self.backend.start_pose, max_first_step)
        if self.link.spec.rows_vary:
            self.policy = shortened(replace(self.link.spec, chunk_rows=len(rows)), self._lead)
        if not self.clock.waits_for_replies:
            # Only calls after the first show the model's steady speed.
            self.round_trip_s = sorted(self.link.warm_up(request).round_trip_s for _ in range(3))[1]
        return to_ticks(max(self.latency.p90_s, self.round_trip_s or 0.0), self.clock.rate_hz)


def _check_horizon(horizon: int | None, policy: PolicySpec) -> None:
    if horizon is not None and (not isinstance(horizon, int) or not 1 <= horizon <= policy.chunk_rows):
        raise ConfigError(
            f"horizon={horizon} is not possible: '{policy.name}' plans {policy.chunk_rows} rows a chunk. "
            f"Valid choices: 1 to {policy.chunk_rows}."
        )
