"""From a change in what a mock arm sees to the first command based on it, with a 100 ms policy."""

import random
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.peers.process import started
from benchmarks.performance.peers.workload import RATE_HZ, ROWS, Workload

_WORKLOAD = asdict(Workload(2, 640, 480, model_s=0.1))


@dataclass(frozen=True)
class _Contender:
    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    replicas: int = 1


_REPLICAS = 3
_CONTENDERS = [
    _Contender("policyloop by default", "ours"),
    _Contender("LeRobot by default", "lerobot"),
    _Contender("openpi as in its ALOHA example", "openpi", {"action_horizon": 25}),
    _Contender("physicalai, asynchronous, by default", "physicalai"),
    _Contender("policyloop, horizon=1", "ours", {"horizon": 1}),
    _Contender("policyloop, eager", "ours", {"requests": 1}),
    _Contender(f"policyloop, eager, with {_REPLICAS} replicas", "ours", {"requests": _REPLICAS}, _REPLICAS),
    _Contender("LeRobot at its most reactive", "lerobot", {"refill_seconds": ROWS / RATE_HZ}),
    _Contender("openpi at its most reactive", "openpi", {"action_horizon": 1}),
    _Contender(
        "physicalai, asynchronous, at its most reactive",
        "physicalai",
        {"request_threshold": 1, "blend": False},
    ),
    _Contender("physicalai, RTC, at its most reactive", "physicalai", {"rtc": True, "queue_threshold": ROWS}),
]


@dataclass
class _Tally:
    reactions_s: list[float] = field(default_factory=list)
    stalled: int = 0
    ticks: int = 0

    def add(self, reactions_s: list[float], stalled: int, ticks: int) -> None:
        self.reactions_s += reactions_s
        self.stalled += stalled
        self.ticks += ticks


def measure(quick: bool) -> list[Figure]:
    tallies = _sample(blocks=1, changes=1) if quick else _sample(blocks=4, changes=3)
    return [_figure(contender, tallies) for contender in _CONTENDERS]


def _sample(blocks: int, changes: int) -> dict[str, _Tally]:
    tallies = {contender.name: _Tally() for contender in _CONTENDERS}
    modules = sorted({contender.module for contender in _CONTENDERS})
    with ExitStack() as stack:
        servers = [
            (module, stack.enter_context(started(module)))
            for module in [*modules, *["ours"] * (_REPLICAS - 1)]
        ]
        clients = {module: stack.enter_context(started(module)) for module in modules}
        addresses = [(module, server("serve", _WORKLOAD)) for module, server in servers]
        for client in clients.values():
            client("close")  # It answers once its imports are done, which must not overlap a block.
        for block in range(blocks):
            for contender in random.Random(block).sample(_CONTENDERS, len(_CONTENDERS)):
                own = [address for module, address in addresses if module == contender.module]
                client, address = clients[contender.module], ",".join(own[: contender.replicas])
                result = client("react", _WORKLOAD, address, contender.options, block, changes)
                tallies[contender.name].add(*result)
    return tallies


def _figure(contender: _Contender, tallies: dict[str, _Tally]) -> Figure:
    tally, what = tallies[contender.name], f"Reaction: {contender.name}"
    measured = f"{spread_ms(tally.reactions_s)}, {tally.stalled} of {tally.ticks} ticks stalled"
    return Figure(what, measured)
