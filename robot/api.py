"""One episode from Python, in one call."""

from collections.abc import Callable
from contextlib import ExitStack

from robot.backend import Backend
from robot.control.corrector import ResidualCorrector
from robot.control.episode import Episode
from robot.control.loop import ControlLoop
from robot.control.mapping import Mapping
from robot.control.monitors import Monitor
from robot.control.motion import MotionSettings
from robot.control.result import EpisodeResult
from robot.control.safety import SafetySettings
from robot.control.spaces import ActionSpace
from robot.control.strategies import Strategy, named_strategy
from robot.errors import ConfigError
from robot.policy import Policy
from robot.step import Step
from robot.transport.client import PolicyClient
from robot.transport.server import serving


def run_episode(
    backend: Backend,
    policy: Policy | str,
    *,
    seed: int = 0,
    strategy: Strategy | str = "auto",
    horizon: int | None = None,
    monitor: Monitor | None = None,
    corrector: ResidualCorrector | None = None,
    mapping: Mapping | None = None,
    action_space: ActionSpace | None = None,
    motion: MotionSettings | None = None,
    latency_ms: float | str = 0,
    clock: str | None = None,
    safety: SafetySettings | None = None,
    instruction: str | None = None,
    max_ticks: int | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
) -> EpisodeResult:
    """Play one episode through the same loop and protocol as the commands.

    `policy` is an object, served from a thread, or the address of a running server. On the wall clock
    prefer a server: a model in this process competes with the loop for the interpreter. Nothing is recorded:
    pass a `Recorder`'s `add` as `on_step` for that.
    """
    if monitor is not None and not isinstance(monitor, Monitor):
        raise ConfigError(f"monitor must be a Monitor, such as LatentMonitor(folder), not {monitor!r}.")
    with ExitStack() as stack:
        address = policy if isinstance(policy, str) else stack.enter_context(serving(policy))
        loop = ControlLoop(
            backend,
            stack.enter_context(PolicyClient(address)),
            strategy=named_strategy(strategy) if isinstance(strategy, str) else strategy,
            horizon=horizon,
            monitor=monitor,
            corrector=corrector,
            mapping=mapping,
            action_space=action_space,
            motion=motion,
            latency_ms=latency_ms,
            clock=clock,
            safety=safety,
            instruction=instruction,
            max_ticks=max_ticks,
        )
        stack.enter_context(loop)
        return Episode(loop, seed, on_step).run()
