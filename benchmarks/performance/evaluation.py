"""What evaluation costs beyond the simulator and the model, and the pause between recorded episodes."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.rig import COMMAND, served
from policyloop import Frame, Request
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.strategies import named_strategy
from policyloop.robot.evaluation.folder import open_log
from policyloop.robot.evaluation.runner import Runner, describe
from policyloop.robot.step import Step
from policyloop.robot.transport.client import PolicyClient
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace

HORIZON = 8


def measure(quick: bool) -> list[Figure]:
    policy = FlowPolicy(task="pick_place")
    with served() as address, PolicyClient(address) as client, SimBackend(PickPlace()) as backend:
        loop = ControlLoop(take_robot(backend), client, strategy=named_strategy("sync"), horizon=HORIZON)
        pairs = [(_bare(backend, policy, seed), _ours(loop, seed)) for seed in range(3 if quick else 60)]
        loop.max_ticks = 10
        pauses_s = _pauses(loop, 30 if quick else 1020)
    bare_s, ours_s = zip(*pairs, strict=True)
    return [
        Figure("A tick of a bare loop: physics, rendering and inference", spread_ms(bare_s)),
        Figure(
            "A tick of `eval`, not recorded", f"{spread_ms(ours_s)}, {median(ours_s) / median(bare_s):.2f}x"
        ),
        Figure("The pause after recorded episodes 1 to 20", spread_ms(pauses_s[:20])),
        Figure(f"The same, around episode {len(pauses_s) - 19}", spread_ms(pauses_s[-20:])),
        *_long_run(2200 if quick else 22_000),
        Figure(
            "From `eval` to its first tick, with the export cached",
            spread_ms([_first_tick_s() for _ in range(10)][1:]),
        ),
    ]


def _long_run(episodes: int) -> Iterator[Figure]:
    """Episodes of one tick, not recorded, so that storing the results is as large a share as it can be."""
    ends_s: list[float] = []
    with (
        TemporaryDirectory() as folder,
        served() as address,
        PolicyClient(address) as client,
        SimBackend(PickPlace()) as backend,
    ):
        loop = ControlLoop(take_robot(backend), client, max_ticks=1)
        with open_log(Path(folder), describe(loop), loop.spec, record=False) as log:
            ends_s += (time.perf_counter() for _ in Runner(loop, log, scored=True).roll_out(0, episodes))
    # Means over a stretch that takes in the rewrites, which come seldom and take long.
    for first, last in ((90, 110), (101, 200), (1800, 2200), (18_000, 22_000)):
        if last <= episodes:
            mean_ms = 1000 * (ends_s[last - 1] - ends_s[first - 1]) / (last - first)
            yield Figure(f"The mean cost of episodes {first:,} to {last:,}", f"{mean_ms:.1f} ms")


def _first_tick_s() -> float:
    """A subscriber is given the first tick once the second has been observed."""
    with TemporaryDirectory() as folder:
        Path(folder, "first.py").write_text("import time\ndef note(step): print('tick at', time.time())")
        keys = ["episodes=1", "max_ticks=1", f"subscribers={folder}/first.py:note", f"out={folder}/run"]
        began_s = time.time()
        said = subprocess.run([*COMMAND, "eval", *keys], check=True, capture_output=True, text=True).stdout
    return float(said.partition("tick at")[2].split()[0]) - began_s


def _bare(backend: SimBackend, policy: FlowPolicy, seed: int) -> float:
    """The mean seconds a tick, with the model in this process, and images drawn only for it."""
    start, rows = time.perf_counter(), np.empty(0)
    backend.reset(seed)
    for tick in range(backend.max_ticks):
        seen = backend.observe()
        if seen.success is not None:
            break
        if tick % HORIZON == 0:
            frame = Frame(tick, seen.state, dict(seen.images))
            rows = policy.plan(Request(tick=tick, state=seen.state, history=(frame,), seed=seed))
        backend.act(rows[tick % HORIZON])
    return (time.perf_counter() - start) / tick


def _ours(loop: ControlLoop, seed: int) -> float:
    start = time.perf_counter()
    ticks = Episode(loop, seed).run().ticks
    return (time.perf_counter() - start) / ticks


def _pauses(loop: ControlLoop, episodes: int) -> list[float]:
    """From an episode's last step to the next one's first, with the dataset and the results stored."""
    steps: list[tuple[int, float]] = []

    def note(step: Step) -> None:
        steps.append((step.tick, time.perf_counter()))

    with (
        TemporaryDirectory() as folder,
        open_log(Path(folder), describe(loop), loop.spec, record=True) as log,
    ):
        list(Runner(loop, log, scored=True, on_step=note).roll_out(0, episodes))
    return [at - steps[index - 1][1] for index, (tick, at) in enumerate(steps) if index and tick == 0]
