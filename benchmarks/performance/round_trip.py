"""From an observation in the client's hands to its chunk there, with a trivial policy, beside the peers."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from statistics import median
from typing import Any

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.peers.process import Call, started
from benchmarks.performance.peers.workload import Workload

_LARGE, _SMALL = Workload(2, 640, 480), Workload(3, 224, 224)
_TCP, _SHARED = "policyloop over TCP", "policyloop through shared memory"
_BARE, _OPENPI, _LEROBOT = "bare pyzmq", "openpi", "LeRobot"
_CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    _TCP: ("ours", {"shared_memory": False}),
    _SHARED: ("ours", {}),
    _BARE: ("bare", {}),
    _OPENPI: ("openpi", {}),
    _LEROBOT: ("lerobot", {}),
}
_CALLS_A_BLOCK = 20


def measure(quick: bool) -> list[Figure]:
    with ExitStack() as stack:
        pairs = {
            name: (stack.enter_context(started(module)), stack.enter_context(started(module)))
            for name, (module, _) in _CONTENDERS.items()
        }
        return [
            figure
            for workload in (_LARGE, _SMALL)
            for figure in _figures(workload, _sample(pairs, workload, blocks=2 if quick else 25))
        ]


def _sample(pairs: dict[str, tuple[Call, Call]], workload: Workload, blocks: int) -> dict[str, list[float]]:
    for name, (server, client) in pairs.items():
        client("close")  # Before its server goes.
        client("connect", asdict(workload), server("serve", asdict(workload)), _CONTENDERS[name][1])
    samples_s: dict[str, list[float]] = {name: [] for name in pairs}
    for block in range(blocks):
        for name in random.Random(block).sample(list(pairs), len(pairs)):
            samples_s[name] += pairs[name][1]("round_trips_s", _CALLS_A_BLOCK)
    return samples_s


def _figures(workload: Workload, samples_s: dict[str, list[float]]) -> Iterator[Figure]:
    size = f"{workload.camera_count} x {workload.width} x {workload.height}"
    for name, times_s in samples_s.items():
        # Ratios are of medians. policyloop is compared with bare pyzmq, and the peers with policyloop.
        other = _TCP if name in (_OPENPI, _LEROBOT) else _BARE
        ratio = median(times_s) / median(samples_s[other])
        measured = spread_ms(times_s) + ("" if name == other else f", {ratio:.2f} times {other}")
        yield Figure(f"Round trip, {size}: {name}", measured)
