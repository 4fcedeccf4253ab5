"""The policies and robots that we did not write, or did not design the task for."""

import os

from benchmarks import train_metaworld
from benchmarks.results.bench import Subject


def go1() -> Subject:
    if not (playground := os.environ.get("PLAYGROUND")):
        raise SystemExit("Go1 needs a checkout of mujoco_playground: make results PLAYGROUND=/its/path")
    return Subject("go1", ("--config", "benchmarks/go1.yaml", f"backend.playground={playground}"))


def metaworld(task: str) -> Subject:
    """It trains the policy, unless that is done."""
    return Subject(task, tuple(train_metaworld.scene(task)), (f"policy.path={train_metaworld.train(task)}",))
