"""What evaluation costs beyond the simulator and the model, and the pause between recorded episodes."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.rig import served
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
    ratio, early, late = median(ours_s) / median(bare_s), pauses_s[:20], pauses_s[-20:]
    return [
        Figure("A tick of a bare loop: physics, rendering and inference", spread_ms(bare_s)),
        Figure("A tick of `eval`, not recorded", f"{spread_ms(ours_s)}, {ratio:.2f}x", "1.3x", ratio <= 1.3),
        Figure("The pause after recorded episodes 1 to 20", spread_ms(early), "200 ms", max(early) < 0.2),
        Figure(
            f"The same, around episode {len(pauses_s) - 19}",
            spread_ms(late),
            "Flat",
            max(late) < 0.2 and median(late) < 1.25 * median(early),
        ),
    ]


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
