"""The shipped policy's inference, and the monitor's, on one thread."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import cv2
import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from policyloop import Frame, LatentMonitor, Observation, Request, run_episode
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.policies.shipped import locate
from policyloop.robot.control.monitors import Scene, latent_model
from policyloop.robot.step import Step
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace


def measure(quick: bool) -> list[Figure]:
    cv2.setNumThreads(1)
    eager, fast = FlowPolicy(task="pick_place", engine="torch"), FlowPolicy(task="pick_place")
    steps: list[Step] = []
    monitor = LatentMonitor(locate(None, "pick_place", latent_model.CARD, "monitor.path"), resize=True)
    with SimBackend(PickPlace()) as backend:
        run_episode(backend, fast, on_step=steps.append)
        seen = [Observation(step.observation.state, dict(step.observation.images), 0) for step in steps]
        monitor.attach(backend.spec)
    seen *= 1 if quick else 15
    requests = [
        Request(tick=tick, state=each.state, history=(Frame(tick, each.state, each.images),))
        for tick, each in enumerate(seen)
    ]
    eager_s, fast_s = zip(
        *((_timed(eager.plan, each), _timed(fast.plan, each)) for each in requests), strict=True
    )
    gap = max(np.abs(eager.plan(each) - fast.plan(each)).max() for each in requests[: len(steps)])
    scenes = [Scene(tick, each, each.state, np.empty((0, 6))) for tick, each in enumerate(seen)]
    monitor_s = [_timed(monitor.check, scene) for scene in scenes]
    large_s = [_timed(monitor.check, _enlarged(scene)) for scene in scenes]
    ratio = median(eager_s) / median(fast_s)
    return [
        Figure("A chunk in eager PyTorch", spread_ms(eager_s)),
        Figure("A chunk in ONNX Runtime", f"{spread_ms(fast_s)}, {ratio:.1f}x; within {gap:.0e} rad"),
        Figure("The monitor's tick, two 96 x 96 cameras", spread_ms(monitor_s)),
        Figure("The monitor's tick, two 640 x 480 cameras", spread_ms(large_s)),
    ]


def _enlarged(scene: Scene) -> Scene:
    images = {name: cv2.resize(image, (640, 480)) for name, image in scene.observation.images.items()}
    return replace(scene, observation=replace(scene.observation, images=images))


def _timed(call: Callable, argument: object) -> float:
    start = time.perf_counter()
    call(argument)
    return time.perf_counter() - start
