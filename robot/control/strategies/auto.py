"""Choose a strategy and a horizon from what the policy can do and how long a reply takes."""

import logging

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy, StrategyContext
from policyloop.robot.control.strategies.conditioned import Prefix, Rtc
from policyloop.robot.control.strategies.plain import Async, Sync
from policyloop.robot.control.strategies.stream import Stream, longest_stride

log = logging.getLogger(__name__)


class Auto(Strategy):
    """With `smooth`, it takes `rtc` or `prefix` wherever it can. None chooses as version 0.1.0 did."""

    name = "auto"

    def __init__(self, smooth: bool | None = False) -> None:
        self.smooth = smooth

    def prepare(self, outlook: StrategyContext) -> tuple[Strategy, int]:
        chosen, why = _choose(outlook, self.smooth)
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


def _choose(outlook: StrategyContext, smooth: bool | None) -> tuple[Strategy, str]:
    """Following on from the old chunk keeps an outdated plan alive, so it is done only where it is needed.

    Positions do not need it, since the new chunk says where to be however the arm got there. Increments do:
    the arm executes other ones than the new chunk skips, and stays off its path by the difference.
    """
    if outlook.delay == 0:
        return Sync(), "replies are instant, so there is no delay to bridge"
    delay = f"a reply takes {outlook.delay} tick{'s' * (outlook.delay != 1)}"
    plain = Async(adaptive=None if smooth is None else True)
    if outlook.corrected:
        return plain, f"{delay}, and the corrector changes the actions in flight, so chunks cannot use them"
    if smooth is False and not outlook.policy.increment_mask[outlook.policy.arm_mask].all():
        return plain, f"{delay}, and the actions are positions, so each new chunk can take over at once"
    # It asks as often as it can, so it is not for someone who wants a horizon.
    is_free = smooth is False and outlook.horizon is None and not outlook.event_triggered
    if is_free and Stream.fits(outlook) and outlook.delay <= longest_stride(outlook.policy):
        return Stream(), f"{delay}, and the policy can keep refining the actions in flight"
    for kind in (Prefix, Rtc) if smooth is None else (Rtc, Prefix):
        if kind.fits(outlook):
            return kind(), f"{delay}, and the policy can follow on from the actions in flight"
    return plain, f"{delay}, and the policy cannot use the actions in flight"
