"""From a change in what a mock arm sees to the first command based on it, with a 100 ms policy."""

import random
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.peers.process import started
from benchmarks.performance.peers.workload import ROWS, Workload

_WORKLOAD = asdict(Workload(2, 640, 480, model_s=0.1))


@dataclass(frozen=True)
class _Contender:
    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    rival: "_Contender | None" = None
    """For a peer, the setting of policyloop that it is compared with."""


_DEFAULT = _Contender("policyloop by default", "ours")
_KEENEST = _Contender("policyloop at its most reactive", "ours", {"horizon": 1, "fade": 0})
_CONTENDERS = [
    _DEFAULT,
    _Contender("LeRobot by default", "lerobot", {}, _DEFAULT),
    _Contender("openpi as in its ALOHA example", "openpi", {"action_horizon": 25}, _DEFAULT),
    _Contender("physicalai, asynchronous, by default", "physicalai", {}, _DEFAULT),
    _Contender("policyloop with horizon=1", "ours", {"horizon": 1}),
    _KEENEST,
    _Contender(
        "LeRobot at its most reactive",
        "lerobot",
        {"chunk_size_threshold": 1, "aggregate_fn_name": "latest_only"},
        _KEENEST,
    ),
    _Contender("openpi at its most reactive", "openpi", {"action_horizon": 1}, _KEENEST),
    _Contender(
        "physicalai, asynchronous, at its most reactive",
        "physicalai",
        {"request_threshold": 1, "blend": False},
        _KEENEST,
    ),
    _Contender(
        "physicalai, RTC, at its most reactive",
        "physicalai",
        {"rtc": True, "queue_threshold": ROWS},
        _KEENEST,
    ),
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

    def beats(self, other: "_Tally") -> bool:
        steadier = not self.stalled or self.stalled / self.ticks < other.stalled / other.ticks
        return steadier and median(self.reactions_s) < median(other.reactions_s)


def measure(quick: bool) -> list[Figure]:
    tallies = _sample(blocks=1, changes=1) if quick else _sample(blocks=4, changes=3)
    return [_figure(contender, tallies) for contender in _CONTENDERS]


def _sample(blocks: int, changes: int) -> dict[str, _Tally]:
    tallies = {contender.name: _Tally() for contender in _CONTENDERS}
    modules = sorted({contender.module for contender in _CONTENDERS})
    with ExitStack() as stack:
        servers = {module: stack.enter_context(started(module)) for module in modules}
        clients = {module: stack.enter_context(started(module)) for module in modules}
        addresses = {module: server("serve", _WORKLOAD) for module, server in servers.items()}
        for client in clients.values():
            client("close")  # It answers once its imports are done, which must not overlap a block.
        for block in range(blocks):
            for contender in random.Random(block).sample(_CONTENDERS, len(_CONTENDERS)):
                client, address = clients[contender.module], addresses[contender.module]
                result = client("react", _WORKLOAD, address, contender.options, block, changes)
                tallies[contender.name].add(*result)
    return tallies


def _figure(contender: _Contender, tallies: dict[str, _Tally]) -> Figure:
    tally, what = tallies[contender.name], f"Reaction: {contender.name}"
    measured = f"{spread_ms(tally.reactions_s)}, {tally.stalled} of {tally.ticks} ticks stalled"
    if (rival := contender.rival) is None:
        return Figure(what, measured)
    target = f"{rival.name} is sooner, and stalls less or never"
    return Figure(what, measured, target, tallies[rival.name].beats(tally))
