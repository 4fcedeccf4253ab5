"""Choose a strategy and a horizon from what the policy can do and how long a reply takes."""

import logging

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy, StrategyContext
from policyloop.robot.control.strategies.conditioned import Prefix, Rtc
from policyloop.robot.control.strategies.plain import Async, Sync

log = logging.getLogger(__name__)


class Auto(Strategy):
    name = "auto"

    def prepare(self, outlook: StrategyContext) -> tuple[Strategy, int]:
        chosen, why = _choose(outlook)
        strategy, horizon = chosen.prepare(outlook)
        if outlook.horizon is None:
            # With one request in flight, chunks cannot land closer together than a reply takes.
            horizon = min(max(horizon, outlook.delay), outlook.policy.chunk_rows)
            if outlook.event_triggered:
                horizon = max(horizon, outlook.policy.chunk_rows - outlook.delay)
                why += "; the horizon is long, since the monitor shortens it after an alarm"
        log.info(f"strategy=auto chose {strategy.name} with horizon={horizon}: {why}.")
        return strategy, horizon

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        raise NotImplementedError("Auto only chooses. Use the strategy that `prepare` returns.")


def _choose(outlook: StrategyContext) -> tuple[Strategy, str]:
    if outlook.delay == 0:
        return Sync(), "replies are instant, so there is no delay to bridge"
    delay = f"a reply takes {outlook.delay} tick{'s' * (outlook.delay != 1)}"
    if outlook.corrected:
        return (
            Async(),
            f"{delay}, and the corrector changes the actions in flight, so chunks cannot lean on them",
        )
    if Prefix.fits(outlook):
        return Prefix(), f"{delay}, and the policy was trained to follow on from the actions in flight"
    if Rtc.fits(outlook):
        return Rtc(), f"{delay}, and the policy can be guided to agree with the actions in flight"
    return Async(), f"{delay}, and the policy cannot use the actions in flight, so chunks are cross-faded"
