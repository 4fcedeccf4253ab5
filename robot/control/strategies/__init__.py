"""Strategies: when to ask for the next chunk, and how it takes over."""

from robot.control.strategies.asynchronous import Async
from robot.control.strategies.base import Order, Progress, Strategy
from robot.control.strategies.naive import Naive
from robot.control.strategies.sync import Sync
from robot.errors import unknown_name

__all__ = ["Async", "Naive", "Order", "Progress", "Strategy", "Sync", "named_strategy"]

_BUILT_IN: tuple[type[Strategy], ...] = (Sync, Naive, Async)


def named_strategy(name: str) -> Strategy:
    """A built-in strategy with its default settings."""
    kinds = {kind.name: kind for kind in _BUILT_IN}
    if name not in kinds:
        raise unknown_name("strategy", name, kinds)
    return kinds[name]()
