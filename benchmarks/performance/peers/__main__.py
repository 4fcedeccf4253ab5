"""One side of one contender. It reads a call a line as JSON, answers likewise, and ends with its input."""

import json
import os
import sys
import threading
import time
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import CUES, JOINTS, RAD_PER_LEVEL, ROWS, Workload

_WARM_UP_CALLS = 3
"""Untimed at the start of each block, since the other contenders have had the caches."""
_GIVE_UP_S = 30


class Side(ExitStack):
    """It holds one server or one connection at a time."""

    def __init__(self, contender: str) -> None:
        super().__init__()
        self._contender = import_module(f"benchmarks.performance.peers.{contender}")

    def serve(self, workload: dict[str, Any]) -> str:
        self.close()
        return str(self.enter_context(self._contender.serve(Workload(**workload))))

    def connect(self, workload: dict[str, Any], address: str, options: dict[str, Any]) -> None:
        self.close()
        load = Workload(**workload)
        self._ask = self.enter_context(self._contender.connect(load, address, **options))
        self._scenes = [load.scene().with_cues(np.full(CUES, level)) for level in range(2)]

    def round_trips_s(self, count: int) -> list[float]:
        times_s = []
        for call in range(_WARM_UP_CALLS + count):
            level = call % 2
            began_s = time.perf_counter()
            chunk = self._ask(self._scenes[level])
            times_s.append(time.perf_counter() - began_s)
            if chunk.shape != (ROWS, len(JOINTS)) or abs(chunk[-1, -1] - RAD_PER_LEVEL * level) > 1e-4:
                raise RuntimeError(f"This chunk does not answer the images that were sent: {chunk}")
        return times_s[_WARM_UP_CALLS:]

    def react(
        self, workload: dict[str, Any], address: str, options: dict[str, Any], seed: int, changes: int
    ) -> tuple[list[float], int, int]:
        arm = MockArm(Workload(**workload), seed, changes)
        give_up = threading.Timer(_GIVE_UP_S, arm.finished.set)
        give_up.start()
        try:
            self._contender.drive(arm, address, **options)
        finally:
            give_up.cancel()
        return arm.reactions_s(), *arm.ticks()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    with Side(sys.argv[1]) as side:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            print(json.dumps(getattr(side, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
