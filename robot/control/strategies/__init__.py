"""Strategies: when to ask for the next chunk, and how it takes over."""

from policyloop.robot.control.strategies.auto import Auto
from policyloop.robot.control.strategies.base import (
    RequestOptions,
    SchedulerState,
    Strategy,
    StrategyContext,
    built_in_strategies,
)
from policyloop.robot.control.strategies.conditioned import FutureState, Prefix, Rtc
from policyloop.robot.control.strategies.plain import Async, Eager, Ensemble, Naive, Sync
from policyloop.robot.control.strategies.stream import Stream
from policyloop.robot.errors import unknown_name

__all__ = [
    "Async",
    "Auto",
    "Eager",
    "Ensemble",
    "FutureState",
    "Naive",
    "Order",
    "Outlook",
    "Prefix",
    "Progress",
    "RequestOptions",
    "Rtc",
    "SchedulerState",
    "Strategy",
    "StrategyContext",
    "Stream",
    "Sync",
    "named_strategy",
]

# The names of earlier releases.
Order, Outlook, Progress = RequestOptions, StrategyContext, SchedulerState


def named_strategy(name: str) -> Strategy:
    """A built-in strategy with its default settings."""
    kinds = built_in_strategies()
    if name not in kinds:
        raise unknown_name("strategy", name, kinds)
    return kinds[name]()
