"""Who plays an evaluation's episodes: this process, workers beside it, or a Ray cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.cli.episodes import Watcher, attend, play, require_operator
from policyloop.robot.config.compose import settings
from policyloop.robot.config.grid import Variant, blaming
from policyloop.robot.config.wiring import LinkKeys, LoadedPolicy, make_loop, open_devices
from policyloop.robot.evaluation.pool import Pool
from policyloop.robot.evaluation.runner import Preview, preview
from policyloop.robot.evaluation.workers.cluster import RayKeys, cluster_pool
from policyloop.robot.evaluation.workers.jobs import Answer, Job, WorkerProcess
from policyloop.robot.evaluation.workers.parallel import Parallel, require_parallel

_MOST_WORKERS = 1024


class _Keys(Struct):
    workers: Annotated[int, Meta(ge=1, le=_MOST_WORKERS)] | None
    executor: Literal["local", "ray"]


class Serial:
    def __init__(self, loaded: LoadedPolicy, variants: Sequence[Variant]) -> None:
        self._loaded, self._variants = loaded, variants

    def check(self) -> list[Preview]:
        """Backwards, which leaves the first cell's policy loaded. Nothing moves."""
        logging.disable(logging.WARNING)  # Each cell gives its warnings when it is played.
        try:
            return [self._check(variant) for variant in reversed(self._variants)][::-1]
        finally:
            logging.disable(logging.NOTSET)

    def play(self, watch: Watcher) -> None:
        for config in (variant.config for variant in self._variants):
            with (
                open_devices(config, loaded=self._loaded) as ends,
                make_loop(config, ends) as loop,
                attend(loop, ends, config.confirm),
            ):
                results = play(config, loop, Path(config.out), scored=True, watch=watch)
            if len(results.episodes) < config.episodes:
                return  # The operator has quit.

    def _check(self, variant: Variant) -> Preview:
        with blaming(variant.values), open_devices(variant.config, loaded=self._loaded) as ends:
            loop = make_loop(variant.config, ends)
            require_operator(loop, scored=True)
            return preview(loop, variant.config.record)


def is_serial(config: DictConfig) -> bool:
    keys = settings(config, _Keys)
    return keys.executor == "local" and keys.workers in (None, 1)


@contextmanager
def open_executor(variants: Sequence[Variant]) -> Iterator[Serial | Parallel]:
    """Its `check` validates every cell, and `play` then fills the folder that each one's `out` names."""
    config = variants[0].config
    if is_serial(config):
        with LoadedPolicy() as loaded:
            yield Serial(loaded, variants)
        return
    for variant in variants:
        require_parallel(variant)
    keys, patience_s = settings(config, _Keys), settings(config.link, LinkKeys).warm_up_timeout_s
    most = sum(variant.config.episodes or _MOST_WORKERS for variant in variants)
    if keys.executor == "ray":
        with cluster_pool(settings(config.ray, RayKeys), keys.workers, most, patience_s) as pool:
            yield Parallel(pool, variants)
    else:
        size = min(keys.workers or 1, most)
        hire = partial(WorkerProcess, max(1, _cores() // size), Path.cwd())
        with Pool[Job, Answer](hire, size, patience_s) as pool:
            yield Parallel(pool, variants)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
