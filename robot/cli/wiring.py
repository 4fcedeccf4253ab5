"""From a configuration to a control loop that is ready to play."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from omegaconf import DictConfig

from robot.backend import Backend
from robot.cli.child import PolicyProcess
from robot.cli.config import build, settings, to_plain
from robot.control.loop import ControlLoop
from robot.link import PolicyLink
from robot.transport.client import PolicyClient

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class _LinkKeys(Struct):
    connect_timeout_s: Seconds
    warm_up_timeout_s: Seconds
    request_timeout_s: Seconds
    reconnect_timeout_s: Seconds


class _LoopKeys(Struct):
    horizon: int | None
    latency_ms: float | str
    clock: str | None
    instruction: str | None
    max_ticks: Annotated[int, Meta(ge=1)] | None


@contextmanager
def open_ends(config: DictConfig) -> Iterator[tuple[Backend, PolicyLink]]:
    """The backend and the link to the policy. A policy with a `_target_` gets a server process of its own."""
    timeouts = settings(config.link, _LinkKeys)
    with ExitStack() as policy_side:
        local = "_target_" in config.policy
        process = policy_side.enter_context(PolicyProcess(to_plain(config.policy))) if local else None
        # The backend is closed first, so that the arm is never kept waiting by the rest.
        with build(config.backend) as backend:
            address = process.address(timeouts.warm_up_timeout_s) if process else config.policy.address
            yield (
                backend,
                policy_side.enter_context(PolicyClient(address, **msgspec.structs.asdict(timeouts))),
            )


def make_loop(config: DictConfig, backend: Backend, link: PolicyLink) -> ControlLoop:
    return ControlLoop(
        backend,
        link,
        strategy=build(config.strategy),
        monitor=build(config.monitor),
        corrector=build(config.corrector),
        safety=build(config.safety),
        **msgspec.structs.asdict(settings(config, _LoopKeys)),
    )
