"""The parts of the control loop, checked against each other before anything moves."""

import logging

import numpy as np

from robot.backend import Backend
from robot.control.binding import Binding
from robot.control.clocks import make_clock
from robot.control.corrector import ResidualCorrector
from robot.control.exchange import Exchange
from robot.control.latency import DelayForecast, Latency, to_ticks
from robot.control.monitors import Monitor
from robot.control.planner import Planner
from robot.control.safety import Safety, SafetySettings, require_limits
from robot.control.strategies import Order, Outlook, Progress, Strategy
from robot.control.timeline import Timeline
from robot.errors import ConfigError
from robot.link import PolicyLink
from robot.spec import PolicySpec, require_positive

log = logging.getLogger(__name__)


class ControlLoop:
    """Constructing one validates the whole set-up and warms the policy up. `Episode` then drives it."""

    def __init__(
        self,
        backend: Backend,
        link: PolicyLink,
        *,
        strategy: Strategy,
        horizon: int | None = None,
        monitor: Monitor | None = None,
        corrector: ResidualCorrector | None = None,
        latency_ms: float | str = 0,
        clock: str | None = None,
        safety: SafetySettings | None = None,
        instruction: str | None = None,
        max_ticks: int | None = None,
    ) -> None:
        self.backend = backend
        self.link = link
        self.monitor = monitor
        self.corrector = corrector
        self.latency = Latency.parse(latency_ms)
        self.clock = make_clock(clock, backend.spec.rate_hz, backend.simulated)
        if not backend.simulated:
            require_limits(backend.spec)
        self.safety = Safety(backend.spec, safety or SafetySettings())
        self.instruction = backend.instruction if instruction is None else instruction
        self.max_ticks = backend.max_ticks if max_ticks is None else max_ticks
        if self.max_ticks is not None:
            require_positive("max_ticks", self.max_ticks)
        self._binding = Binding(backend.spec, link.spec)
        _check_horizon(horizon, link.spec)
        self._attach_watchers()
        self.expected_delay = self._warm_up()
        cautions = monitor is not None and monitor.cautions
        outlook = Outlook(link.spec, self.expected_delay, horizon, corrector is not None, cautions)
        self.strategy, self.horizon = strategy.prepare(outlook)
        for doubt in self.strategy.doubts(outlook):
            log.warning(doubt)

    def reset(self, seed: int) -> None:
        self.link.reset(seed)
        for watcher in (self.monitor, self.corrector):
            if watcher is not None:
                watcher.reset()
        self.backend.reset(seed)

    def new_planner(self) -> Planner:
        robot, forecast = self.backend.spec, DelayForecast(self.expected_delay)
        timeline, state = Timeline(len(robot.action)), np.zeros(len(robot.state))
        return Planner(
            self.strategy, Progress(robot, self.link.spec, timeline, forecast, self.horizon, state)
        )

    def new_exchange(self, seed: int, lookback: int = 0) -> Exchange:
        return Exchange(self.link, self._binding, self.clock, self.latency, seed, self.instruction, lookback)

    def _attach_watchers(self) -> None:
        robot, policy = self.backend.spec, self.link.spec
        if self.corrector is not None:
            self.corrector.attach(robot, policy)
        if self.monitor is not None:
            self.monitor.attach(robot)
            if self.monitor.guides and "guided" not in policy.methods:
                raise ConfigError(f"The policy '{policy.name}' cannot be guided. Use monitor.guidance=0.")

    def _warm_up(self) -> int:
        """Try the policy on a real observation, without motion. Returns the delay to expect, in ticks."""
        if self.backend.simulated:
            self.backend.reset(0)
        observation = self.backend.observe()
        if self.link.spec.privileged and not observation.privileged:
            raise ConfigError(
                f"The policy '{self.link.spec.name}' reads a simulator's true state, which "
                f"'{self.backend.spec.name}' does not have. Choose a policy that uses cameras and joints."
            )
        exchange = self.new_exchange(0)
        exchange.note(observation)
        self.safety.start(observation)  # Refuses a malformed observation, as the next line does a chunk.
        self._binding.to_robot(
            np.asarray(self.link.warm_up(exchange.request(Order())).chunk), observation.state
        )
        latency_s = self.latency.p90_s
        if not self.clock.waits_for_replies:
            # Only calls after the first show the model's steady speed.
            round_trips_s = [self.link.warm_up(exchange.request(Order())).round_trip_s for _ in range(3)]
            latency_s = max(latency_s, sorted(round_trips_s)[1])
        return to_ticks(latency_s, self.backend.spec.rate_hz)


def _check_horizon(horizon: int | None, policy: PolicySpec) -> None:
    if horizon is not None and (not isinstance(horizon, int) or not 1 <= horizon <= policy.chunk_rows):
        raise ConfigError(
            f"horizon={horizon} is not possible: '{policy.name}' plans {policy.chunk_rows} rows a chunk. "
            f"Valid choices: 1 to {policy.chunk_rows}."
        )
