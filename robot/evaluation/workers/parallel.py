"""Playing episodes on a pool of workers, and storing them here in the order of their seeds."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from policyloop.robot.cli.episodes import Watcher
from policyloop.robot.config.compose import settings
from policyloop.robot.config.grid import Variant, blaming, label
from policyloop.robot.config.targets import importable_name
from policyloop.robot.config.wiring import LinkKeys
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.takes import TakeStore
from policyloop.robot.errors import ConfigError, Fault
from policyloop.robot.evaluation.folder import DATASET, RunLog, claim, store_config
from policyloop.robot.evaluation.pool import Pool, WorkerLost
from policyloop.robot.evaluation.results import Setup
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.evaluation.runs import stored_config
from policyloop.robot.evaluation.workers.jobs import Answer, Job
from policyloop.robot.interrupts import deferred_interrupts

log = logging.getLogger(__name__)


def require_parallel(variant: Variant) -> None:
    """What can be refused before any worker starts."""
    config = variant.config
    with blaming(variant.values):
        if config.clock not in (None, "virtual"):
            raise ConfigError(
                f"Workers need clock=virtual, not {config.clock}. Leave out workers= and executor=."
            )
        for key in ("teleop", "pedal"):
            if config[key] and importable_name(str(config[key].get("_target_"))).startswith("policyloop.hw."):
                raise ConfigError(
                    f"Workers cannot share a device. Leave out {key}=, or workers= and executor=."
                )


def _check_of(cell: int, variant: Variant) -> Job:
    """The link's own timeouts must run out first, since their errors say more. Two of them are warm-ups."""
    link = settings(variant.config.link, LinkKeys)
    waits_s = link.connect_timeout_s + link.request_timeout_s + link.reconnect_timeout_s
    return Job(cell, label(variant.values), variant.config, silence_s=2 * link.warm_up_timeout_s + waits_s)


def _require_same(ours: Setup, theirs: Setup) -> None:
    for name in ours.__struct_fields__:
        if getattr(ours, name) != getattr(theirs, name):
            raise Fault(
                f"Two workers differ in their {name}: {getattr(ours, name)} and {getattr(theirs, name)}. "
                "Give every machine the same files and packages, and leave them alone during a run."
            )


class _Run:
    """A run's folder, open for the answers of workers."""

    def __init__(self, variant: Variant, preview: Preview, stack: ExitStack) -> None:
        config, out = variant.config, Path(variant.config.out)
        self.variant, self.stack, self._setup = variant, stack, preview.setup
        stack.enter_context(claim(out, stored_config(config, out), config.resume))
        self._store, stored = None, None
        if config.record:
            self._store = stack.enter_context(closing(TakeStore(out / DATASET, preview.spec)))
            stored = [msgspec.json.decode(result) for result in self._store.results]
        self.log = RunLog(out, preview.setup, None, stored)
        store_config(out, stored_config(config, out))

    def seeds_left(self) -> range | Iterator[int]:
        config = self.variant.config
        first = config.seed + len(self.log.results.episodes)
        return count(first) if config.episodes is None else range(first, config.seed + config.episodes)

    def add(self, answer: Answer) -> None:
        if answer.error is not None:
            if answer.result is not None:
                self.log.add_fault(answer.result)
            raise answer.error
        assert answer.result is not None and answer.preview is not None
        _require_same(self._setup, answer.preview.setup)
        if self._store is not None and answer.take is not None:
            self._store.add(answer.take, msgspec.json.encode(answer.result).decode())
        self.log.add(answer.result)


class Parallel:
    """Workers go on to the next cell while the last episodes of one are still being played."""

    def __init__(self, pool: Pool[Job, Answer], variants: Sequence[Variant]) -> None:
        self._pool, self._variants = pool, variants
        self._checks = [_check_of(at, each) for at, each in enumerate(variants)]
        self._previews: dict[int, Preview] = {}
        self._runs: dict[int, _Run] = {}
        self._said: set[tuple[int, str]] = set()

    def check(self) -> list[Preview]:
        # Ending on the first cell, once for each worker, has them all load at the same time.
        jobs = [*self._checks[:0:-1], *self._checks[:1] * self._pool.size]
        for job, reply in self._pool.map(jobs):
            answer = self._heard(job, reply)
            with blaming(self._variants[job.cell].values):
                if answer.error is not None:
                    raise answer.error
            assert answer.preview is not None
            self._previews[job.cell] = answer.preview
        return [self._previews[job.cell] for job in self._checks]

    def play(self, watch: Watcher) -> None:
        with ExitStack() as stack:
            for job, reply in self._pool.map(self._jobs(stack, watch)):
                run = self._runs[job.cell]
                with deferred_interrupts():
                    run.add(self._heard(job, reply))
                    watch(Path(job.config.out), run.log.results)
                    if len(run.log.results.episodes) == job.config.episodes:
                        run.stack.close()

    def _jobs(self, stack: ExitStack, watch: Watcher) -> Iterator[Job]:
        for check, variant in zip(self._checks, self._variants, strict=True):
            run = _Run(variant, self._previews[check.cell], stack.enter_context(ExitStack()))
            self._runs[check.cell] = run
            watch(Path(variant.config.out), run.log.results)
            if not (seeds := run.seeds_left()):
                run.stack.close()
            yield from (replace(check, seed=seed) for seed in seeds)

    def _heard(self, job: Job, reply: Future[Answer]) -> Answer:
        try:
            answer = reply.result()
        except WorkerLost as loss:
            if job.seed is None:
                raise
            return Answer(
                result=EpisodeResult(seed=job.seed, stop_reason=loss.reason, cause=str(loss)), error=loss
            )
        for level, text in answer.notices:
            if (job.cell, text) not in self._said:  # Every worker says the same about a cell.
                self._said.add((job.cell, text))
                log.log(level, f"With {job.label}: {text}" if job.label else text)
        return answer
