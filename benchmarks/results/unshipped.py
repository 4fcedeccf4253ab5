"""Two published methods that need no training, each against what policyloop already has."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks

from benchmarks.results import markdown
from benchmarks.results.bench import Bench, Subject, shipped
from benchmarks.results.monitor import equal_cost
from policyloop import Request
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.robot.control.strategies import Sync
from policyloop.robot.control.strategies.base import Chunk, SchedulerState

_HERE = "benchmarks/results/unshipped.py"
_SMOOTHING_ROWS, _FEWEST_ROWS, _PROMINENCE = 3, 4, 0.1
_SAMPLES, _NEIGHBOURS, _DECAY = 16, 3, 0.9


class Pace(Sync):
    """Executes a chunk as far as the first clear valley in its speed (PACE, arXiv 2606.00537)."""

    def merge(self, chunk: Chunk, progress: SchedulerState) -> None:
        robot, rows = progress.robot, chunk.rows
        steps = np.where(robot.increment_mask, rows[1:], np.diff(rows, axis=0))[:, robot.arm_mask]
        speed = uniform_filter1d(np.linalg.norm(steps, axis=1), _SMOOTHING_ROWS)
        valleys = find_peaks(-speed, prominence=_PROMINENCE * speed.max())[0] + 1
        end = next((valley for valley in valleys if valley >= _FEWEST_ROWS), len(rows))
        super().merge(replace(chunk, rows=rows[:end]), progress)


class Bid(FlowPolicy):
    """Of many samples, the one nearest to the last chunk and to its neighbours (BID, arXiv 2408.17355).

    The paper also steers away from a weaker checkpoint's samples, which a user seldom has.
    """

    def plan_batch(self, requests: list[Request]) -> list[np.ndarray]:
        return [self._choose(request) for request in requests]

    def _choose(self, request: Request) -> np.ndarray:
        self._encode([request])
        copies = [
            replace(request, seed=request.seed * _SAMPLES + index, history=self._without_images(request))
            for index in range(_SAMPLES)
        ]
        chunks = np.array(super().plan_batch(copies))
        apart = np.linalg.norm(chunks[:, None] - chunks, axis=3).mean(2)
        loss = np.sort(apart, axis=1)[:, 1 : _NEIGHBOURS + 1].mean(1)
        tick, last = request.memory.get("last", (0, chunks[0, :0]))
        if len(old := last[request.tick - tick :]):
            departure = np.linalg.norm(chunks[:, : len(old)] - old, axis=2)
            loss += np.average(departure, axis=1, weights=_DECAY ** np.arange(len(old)))
        request.memory["last"] = request.tick, (chosen := chunks[loss.argmin()])
        return chosen

    @staticmethod
    def _without_images(request: Request) -> tuple:
        """The policy then takes the features that it has kept."""
        return tuple(replace(frame, images={}) for frame in request.history)


def trials(bench: Bench) -> dict[str, str]:
    subject = shipped("conveyor")
    paced = bench.result(subject, f"strategy=sync strategy._target_={_HERE}:Pace horizon=32")
    fixed = equal_cost(bench, subject, "strategy=sync", paced)
    sampler = Subject("bid", subject.keys, (*subject.served, f"policy._target_={_HERE}:Bid"))
    chosen, single = (bench.result(each, "strategy=async latency_ms=100") for each in (sampler, subject))
    rows = [
        [method, markdown.success(run), rival, markdown.success(other), markdown.lead(run, other)]
        for method, run, rival, other in (
            ("PACE", paced, f"`sync` at horizon {fixed.setup.horizon}, with as many calls", fixed),
            (f"BID, {_SAMPLES} samples", chosen, "One sample, `async` at 100 ms", single),
        )
    ]
    return {"unshipped": markdown.table(["Method", "Success, %", "Against", "Its success, %", "Lead"], rows)}
