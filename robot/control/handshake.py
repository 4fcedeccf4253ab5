"""What a controller settles with its policy before the first tick: channels, latency, strategy, horizon."""

import logging

import numpy as np
from msgspec.structs import replace

from policyloop.robot.backend import Observation
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.clocks import Clock
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.inference import Inference
from policyloop.robot.control.latency import Latency, to_ticks
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.monitors import Monitor
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.strategies import (
    RequestOptions,
    Strategy,
    StrategyContext,
    Sync,
    named_strategy,
)
from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.link import NoLink, PolicyLink
from policyloop.robot.spec import Array, RobotSpec
from policyloop.robot.transport.replicas import require_replicas

log = logging.getLogger(__name__)


class Handshake:
    """Constructing one checks that the policy, the monitor and the corrector all fit `robot`."""

    def __init__(
        self,
        robot: RobotSpec,
        link: PolicyLink,
        clock: Clock,
        mapping: Mapping,
        latency: Latency,
        motion: MotionSettings,
        monitor: Monitor | None,
        corrector: ResidualCorrector | None,
    ) -> None:
        self._robot, self._clock, self._monitor, self._corrector = robot, clock, monitor, corrector
        self._has_policy = not isinstance(link, NoLink)
        link.meet(mapping.offer(robot))
        lead = round(motion.action_latency_ms / 1000 * clock.rate_hz)
        self.inference = Inference(link, Binding(robot, link.spec, mapping=mapping), clock, latency, lead)
        self.policy_spec = self.inference.usable(link.spec)
        self.expected_delay = to_ticks(latency.p90_s, clock.rate_hz) * self._has_policy
        self.round_trip_s: float | None = None
        if corrector is not None:
            corrector.attach(robot, link.spec)
        if monitor is not None:
            monitor.attach(robot)
            if monitor.guides and "guided" not in link.spec.methods:
                raise ConfigError(
                    f"The policy '{link.spec.name}' cannot be guided. Use {setting('monitor.guidance', 0)}."
                )

    def try_policy(self, observation: Observation, holding: Array, instruction: str) -> Array:
        """Measure the policy's latency, and return a chunk. `holding` is the action that stands still."""
        inference, policy = self.inference, self.inference.link.spec
        if policy.privileged and not observation.privileged:
            raise ConfigError(
                f"The policy '{policy.name}' reads a simulator's true state, which "
                f"'{self._robot.name}' does not have. Choose a policy that uses cameras and joints."
            )
        inference.restart(0, instruction)
        inference.note(observation, holding, True)
        request = inference.request(RequestOptions())
        actions = inference.binding.to_robot(np.asarray(inference.warm_up(request).chunk), observation.state)
        if (policy := inference.link.spec).rows_vary:
            self.policy_spec = inference.usable(replace(policy, chunk_rows=len(actions)))
        if not self._clock.is_virtual or inference.latency.is_to_be_measured:
            self.round_trip_s = inference.measure(request)
        expected_s = max(inference.latency.p90_s, self.round_trip_s or 0.0)
        self.expected_delay = to_ticks(expected_s, self._clock.rate_hz)
        return actions

    def choose(self, strategy: Strategy | str, horizon: int | None, is_final: bool) -> tuple[Strategy, int]:
        """Unless `is_final`, the latency is unknown and the request is only checked."""
        if not self._has_policy:
            strategy, horizon = Sync(), 1
        strategy, policy = (
            named_strategy(strategy) if isinstance(strategy, str) else strategy,
            self.policy_spec,
        )
        horizon = int(horizon) if isinstance(horizon, np.integer) else horizon
        if horizon is not None and (not isinstance(horizon, int) or not 1 <= horizon <= policy.chunk_rows):
            raise ConfigError(
                f"horizon={horizon} is not possible: '{policy.name}' predicts {policy.chunk_rows} actions a "
                f"chunk. Valid choices: 1 to {policy.chunk_rows}."
            )
        if not is_final:
            return strategy, horizon or 1
        cautions = self._monitor is not None and self._monitor.cautions
        context = StrategyContext(policy, self.expected_delay, horizon, self._corrector is not None, cautions)
        if not self._clock.is_virtual:  # There, a reply costs only its injected latency.
            require_replicas(self.inference.link, strategy.max_in_flight)
        strategy, horizon = strategy.prepare(context)
        for warning in strategy.doubts(context):
            log.warning(warning)
        return strategy, horizon
