"""The parts of the control loop, checked against each other before anything moves."""

import logging

from robot.backend import Backend
from robot.control.binding import Binding
from robot.control.clocks import make_clock
from robot.control.exchange import Exchange
from robot.control.latency import Latency, to_ticks
from robot.control.monitors import Monitor
from robot.control.planner import Planner
from robot.control.safety import Safety, SafetySettings
from robot.control.strategies import Strategy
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
        latency_ms: float | str = 0,
        clock: str | None = None,
        safety: SafetySettings | None = None,
        instruction: str | None = None,
        max_ticks: int | None = None,
    ) -> None:
        self.backend = backend
        self.link = link
        self.monitor = monitor
        self.latency = Latency.parse(latency_ms)
        self.clock = make_clock(clock, backend.spec.rate_hz, backend.simulated)
        self.safety = Safety(backend.spec, safety or SafetySettings())
        self.instruction = backend.instruction if instruction is None else instruction
        self.max_ticks = backend.max_ticks if max_ticks is None else max_ticks
        if self.max_ticks is not None:
            require_positive("max_ticks", self.max_ticks)
        self._binding = Binding(backend.spec, link.spec)
        self.strategy = strategy
        self.horizon = _checked_horizon(horizon, link.spec)
        if monitor is not None:
            monitor.attach(backend.spec)
        self.expected_delay = self._warm_up()
        self._warn_if_too_slow()

    def reset(self, seed: int) -> None:
        self.link.reset(seed)
        if self.monitor is not None:
            self.monitor.reset()
        self.backend.reset(seed)

    def new_planner(self) -> Planner:
        return Planner(self.strategy, self.backend.spec, self.link.spec, self.horizon, self.expected_delay)

    def new_exchange(self, seed: int) -> Exchange:
        return Exchange(self.link, self._binding, self.clock, self.latency, seed, self.instruction)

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
        self.link.warm_up(exchange.request())
        latency_s = self.latency.p90_s
        if not self.clock.waits_for_replies:
            # Only calls after the first show the model's steady speed.
            round_trips_s = [self.link.warm_up(exchange.request()).round_trip_s for _ in range(3)]
            latency_s = max(latency_s, sorted(round_trips_s)[1])
        return to_ticks(latency_s, self.backend.spec.rate_hz)

    def _warn_if_too_slow(self) -> None:
        rows = self.link.spec.chunk_rows
        if 2 * self.expected_delay > rows:
            log.warning(
                f"A reply takes {self.expected_delay} ticks, more than half of the {rows}-row chunk, so the "
                "arm will stall under any strategy. Lower the latency or the rate, or use a longer chunk."
            )


def _checked_horizon(horizon: int | None, policy: PolicySpec) -> int:
    if horizon is None:
        # A quarter of a second keeps a plan fresh; half a chunk leaves rows to play while waiting.
        return max(1, min(policy.chunk_rows // 2, round(policy.rate_hz / 4)))
    if not isinstance(horizon, int) or not 1 <= horizon <= policy.chunk_rows:
        raise ConfigError(
            f"horizon={horizon} is not possible: '{policy.name}' plans {policy.chunk_rows} rows a chunk. "
            f"Valid choices: 1 to {policy.chunk_rows}."
        )
    return horizon
