"""Strategies: when to ask for the next chunk, and how it takes over."""

from robot.control.strategies.asynchronous import Async
from robot.control.strategies.auto import Auto
from robot.control.strategies.base import Order, Outlook, Progress, Strategy, built_in_strategies
from robot.control.strategies.ensemble import Ensemble
from robot.control.strategies.future_state import FutureState
from robot.control.strategies.naive import Naive
from robot.control.strategies.prefix import Prefix
from robot.control.strategies.rtc import Rtc
from robot.control.strategies.stream import Stream
from robot.control.strategies.sync import Sync
from robot.errors import unknown_name

__all__ = [
    "Async",
    "Auto",
    "Ensemble",
    "FutureState",
    "Naive",
    "Order",
    "Outlook",
    "Prefix",
    "Progress",
    "Rtc",
    "Strategy",
    "Stream",
    "Sync",
    "named_strategy",
]


def named_strategy(name: str) -> Strategy:
    """A built-in strategy with its default settings."""
    kinds = built_in_strategies()
    if name not in kinds:
        raise unknown_name("strategy", name, kinds)
    return kinds[name]()
