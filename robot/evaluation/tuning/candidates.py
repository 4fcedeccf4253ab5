"""The settings that are worth trying for a policy at a given latency."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from msgspec import Struct

from policyloop.robot.control.strategies.base import Strategy, StrategyContext, built_in_strategies
from policyloop.robot.errors import ConfigError

_HORIZONS = 4
_JOINS: dict[str, list[dict[str, Any]]] = {"async": [{"adaptive": False}], "rtc": [{"mask": "zeros"}]}
"""Each strategy's other ways to join chunks."""
_AS_SYNC_WITHOUT_DELAY = ("naive", "prefix", "future_state")
_SHORT_HORIZONS = {"ensemble": 2, "stream": 1}
"""These are made for frequent calls, and get only so many of the shortest horizons."""
_NOT_TRIED = ("auto", "eager")
"""In a simulator, `eager` differs by less than a tick from `async` at its shortest horizon."""
_WATCHED = ("sync", "async")


class Candidate(Struct, frozen=True):
    strategy: str
    horizon: int
    join: dict[str, Any] = {}
    """The keys under `strategy` that differ from their defaults."""
    monitor: bool = False

    @property
    def values(self) -> dict[str, str]:
        """As they would be typed."""
        join = {f"strategy.{key}": str(value).lower() for key, value in self.join.items()}
        monitor = {"monitor": "latent"} if self.monitor else {}
        return {"strategy": self.strategy, **join, "horizon": str(self.horizon), **monitor}

    def build(self) -> Strategy:
        return built_in_strategies()[self.strategy](**self.join)


def propose(
    context: StrategyContext, default: Candidate, keeps_strategy: bool, has_monitor: bool
) -> tuple[list[Candidate], list[str]]:
    """The candidates, of which the first is `default`, and the strategies that the policy cannot serve.

    They are ordered so that the first few already cover every strategy. A horizon in `context` is kept.
    """
    families: list[list[Candidate]] = []
    unsupported = []
    for name in [default.strategy] if keeps_strategy else _strategies(context):
        horizons = [each for each in _horizons(name, context) if keeps_strategy or _fits(name, each, context)]
        unsupported += [name] * (not horizons)
        joins = [default.join] if keeps_strategy else [{}, *_JOINS.get(name, ())]
        families += [[Candidate(name, horizon, join) for horizon in horizons] for join in joins]
        if has_monitor and (keeps_strategy or name in _WATCHED):
            # A monitor replans when something happens, so that the horizon can be long.
            families.append([Candidate(name, horizon, joins[0], True) for horizon in horizons[-2:][::-1]])
    others = [each for rank in zip_longest(*families) for each in rank if each not in (None, default)]
    return [default, *others], unsupported


def _strategies(context: StrategyContext) -> Iterator[str]:
    for name in sorted(built_in_strategies(), key=lambda name: name != "async"):
        if name not in _NOT_TRIED and (context.delay or name not in _AS_SYNC_WITHOUT_DELAY):
            yield name


def _horizons(strategy: str, context: StrategyContext) -> list[int]:
    """From asking as often as replies land, to asking only as the chunk runs out."""
    if context.horizon is not None:
        return [context.horizon]
    rows = context.policy.chunk_rows
    shortest = min(max(context.delay, 1), rows)
    longest = rows if strategy == "sync" else max(rows - context.delay, shortest)
    spaced = np.unique(np.geomspace(shortest, longest, _HORIZONS).round().astype(int)).tolist()
    return list(spaced[: _SHORT_HORIZONS.get(strategy)])


def _fits(strategy: str, horizon: int, context: StrategyContext) -> bool:
    try:
        built_in_strategies()[strategy]().prepare(StrategyContext(context.policy, context.delay, horizon))
    except ConfigError:
        return False
    return True
