"""Who rolls out the episodes: this process, workers beside it, or a Ray cluster.

An executor's `check` builds each run's loop without motion, and its `roll_out` then fills the runs' folders.
It can then `take` other runs, and keeps its workers and their policy for them.
"""

import logging
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from policyloop.robot.config.grid import blaming, label
from policyloop.robot.config.wiring import LoadedPolicy
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.encoded import EncodedEpisode, EncodedStore
from policyloop.robot.errors import Fault
from policyloop.robot.evaluation.folder import DATASET, RunLog, claim, store_config
from policyloop.robot.evaluation.results import Results, Setup
from policyloop.robot.evaluation.runner import Preview, Recording
from policyloop.robot.evaluation.runs import (
    MOST_WORKERS,
    Frontend,
    Run,
    Watcher,
    roll_out_attended,
    warn_of_latency,
)
from policyloop.robot.evaluation.workers.cluster import cluster_pool
from policyloop.robot.evaluation.workers.pool import Pool, WorkerLost
from policyloop.robot.evaluation.workers.worker import Answer, Job, WorkerProcess
from policyloop.robot.priority import usable_cores
from policyloop.robot.subscriber import Subscriber

log = logging.getLogger(__name__)
_AHEAD_WITH_STEPS = 2
"""Jobs a worker. Steps hold raw images, so fewer answers may wait in memory than is usual."""


def execute(run: Run, frontend: Frontend) -> Results:
    """Roll out one run, from the first check of its folder to its results."""
    run.require_usable()
    if run.keys.is_serial:
        with run.open() as loop:
            return roll_out_attended(run, loop, frontend)
    with open_executor([run], frontend) as executor:
        executor.check()
        return executor.roll_out(frontend.show)[0]


@contextmanager
def open_executor(runs: Sequence[Run], frontend: Frontend) -> Iterator["Serial | Parallel"]:
    first = runs[0]
    if first.keys.is_serial:
        with LoadedPolicy() as loaded:
            yield Serial(loaded, runs, frontend)
        return
    for run in runs:
        with blaming(run.values):
            run.for_workers()  # It refuses a run that cannot be shared, before any worker starts.
    most = sum(run.keys.episodes or MOST_WORKERS for run in runs)
    if first.ray is not None:
        with cluster_pool(first.ray, first.keys.workers, most, first.load_timeout_s) as pool:
            yield Parallel(pool, runs, frontend)
    else:
        size = min(first.keys.workers or 1, most)
        start_worker = partial(WorkerProcess, max(1, usable_cores() // size), Path.cwd())
        with ExitStack() as policies, Pool[Job, Answer](start_worker, size, first.load_timeout_s) as pool:
            shared: dict[str, LoadedPolicy] = defaultdict(lambda: policies.enter_context(LoadedPolicy()))
            yield Parallel(pool, runs, frontend, lambda run: run.share_policy(shared[run.policy_key]))


def _settle_latency(runs: Sequence[Run], measure: Callable[[Run], Preview]) -> None:
    """Measure each policy that is to be measured once, so that all of its runs get the same latency."""
    known = {run.policy_key: run.measured_ms for run in runs if run.measured_ms is not None}
    for run in (run for run in runs if run.measures_latency and run.measured_ms is None):
        if (milliseconds := known.get(run.policy_key)) is not None:
            run.set_latency(milliseconds)
            continue
        run.note_latency(measure(run))
        if run.measured_ms is not None:
            known[run.policy_key] = run.measured_ms
            log.info(f"A reply takes {run.measured_ms} ms, which is the latency from here on.")


class Serial:
    def __init__(self, loaded: LoadedPolicy, runs: Sequence[Run], frontend: Frontend) -> None:
        self._loaded, self._runs, self._frontend = loaded, runs, frontend

    def take(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    def check(self) -> list[Preview]:
        """It goes backwards, which leaves the first run's policy loaded."""
        _settle_latency(self._runs, self._check)
        return [self._check(run) for run in reversed(self._runs)][::-1]

    def roll_out(self, watch: Watcher) -> list[Results]:
        results = []
        for run in self._runs:
            with run.open(self._loaded) as loop:
                results.append(roll_out_attended(run, loop, self._frontend, watch))
            if len(results[-1].episodes) < (run.keys.episodes or 0):
                break  # The operator has quit.
        return results

    def _check(self, run: Run) -> Preview:
        logging.disable(logging.WARNING)  # Each run gives its warnings when it is rolled out.
        try:
            with blaming(run.values), run.open(self._loaded) as loop:
                self._frontend.require_operator(loop, run.scored)
                return run.preview(loop)
        finally:
            logging.disable(logging.NOTSET)


class Parallel:
    """Stores the workers' episodes in the order of their seeds. Workers do not wait between runs."""

    def __init__(
        self,
        pool: Pool[Job, Answer],
        runs: Sequence[Run],
        frontend: Frontend,
        share_policy: Callable[[Run], None] = lambda run: None,
    ) -> None:
        self._pool, self._frontend, self._cells, self._share_policy = pool, frontend, count(), share_policy
        self._logged: set[tuple[str, str]] = set()
        self.take(runs)

    def take(self, runs: Sequence[Run]) -> None:
        self._runs = {next(self._cells): run for run in runs}
        self._checks: list[Job] = []
        self._previews: dict[int, Preview] = {}
        self._logs: dict[int, _WorkerLog] = {}

    def check(self) -> list[Preview]:
        for run in self._runs.values():
            with blaming(run.values):
                self._share_policy(run)
        _settle_latency(list(self._runs.values()), self._measure)
        self._checks = [Job(cell, run.for_workers()) for cell, run in self._runs.items()]
        # Ending on the first run, once for each worker, has them all load at the same time.
        jobs = [*self._checks[:0:-1], *self._checks[:1] * self._pool.size]
        self._previews = {job.cell: self._preview(job, reply) for job, reply in self._pool.map(jobs)}
        return [self._previews[cell] for cell in self._runs]

    def roll_out(self, watch: Watcher) -> list[Results]:
        with ExitStack() as stack:
            subscribers = {
                cell: stack.enter_context(run.open_subscribers()) for cell, run in self._runs.items()
            }
            jobs = self._jobs(stack, subscribers, watch)
            for job, reply in (
                self._pool.map(jobs, _AHEAD_WITH_STEPS) if any(subscribers.values()) else self._pool.map(jobs)
            ):
                run, run_log = self._runs[job.cell], self._logs[job.cell]
                with self._frontend.defer_interrupts():
                    run_log.publish(self._receive(job, reply), subscribers[job.cell])
                    if len(run_log.results.episodes) == run.keys.episodes:
                        run_log.close()
                    watch(run, run_log.results)
        for cell, run in self._runs.items():
            warn_of_latency(run, self._previews[cell], self._logs[cell].results)
        return [run_log.results for run_log in self._logs.values()]

    def _jobs(
        self, stack: ExitStack, subscribers: Mapping[int, Sequence[Subscriber]], watch: Watcher
    ) -> Iterator[Job]:
        for check, run in zip(self._checks, self._runs.values(), strict=True):
            run_log = _WorkerLog(run, self._previews[check.cell], stack.enter_context(ExitStack()))
            self._logs[check.cell] = run_log
            watch(run, run_log.results)
            first, wanted = run.keys.seed + len(run_log.results.episodes), run.keys.episodes
            if not (seeds := count(first) if wanted is None else range(first, run.keys.seed + wanted)):
                run_log.close()
            yield from (
                replace(check, seed=seed, wants_steps=bool(subscribers[check.cell])) for seed in seeds
            )

    def _measure(self, run: Run) -> Preview:
        """One worker does it alone, since several at once would slow each other."""
        job, reply = next(self._pool.map([Job(next(self._cells), run.for_workers())]))
        return self._preview(job, reply, is_quiet=True)

    def _preview(self, job: Job, reply: Future[Answer], is_quiet: bool = False) -> Preview:
        answer = reply.result() if is_quiet else self._receive(job, reply)
        with blaming(job.run.values):
            if answer.error is not None:
                raise answer.error
        assert answer.preview is not None
        return answer.preview

    def _receive(self, job: Job, reply: Future[Answer]) -> Answer:
        try:
            answer = reply.result()
        except WorkerLost as loss:
            if job.seed is None:
                raise
            result = EpisodeResult(seed=job.seed, stop_reason=loss.reason, cause=str(loss))
            return Answer(result=result, error=loss)
        for level, text in answer.notices:
            if (notice := (label(job.run.values), text)) not in self._logged:  # Every worker says the same.
                self._logged.add(notice)
                log.log(level, f"With {label(job.run.values)}: {text}" if job.run.values else text)
        return answer


class _WorkerLog(RunLog):
    """A run's folder, for episodes that workers have rolled out and encoded. It is open until `close`."""

    def __init__(self, run: Run, shown: Preview, stack: ExitStack) -> None:
        self._shown, self._scored, self.close = shown, run.scored, stack.close
        self._encoded: EncodedEpisode | None = None
        stack.enter_context(claim(run.out, run.stored_settings(shown), run.keys.resume))
        self._store, stored = None, None
        if run.keys.record:
            self._store = stack.enter_context(closing(EncodedStore(run.out / DATASET, shown.spec)))
            stored = [msgspec.json.decode(result) for result in self._store.results]
        super().__init__(run.out, shown.setup, None, stored)
        stack.callback(self.flush)
        store_config(run.out, run.stored_settings(shown))

    def publish(self, answer: Answer, subscribers: Sequence[Subscriber]) -> None:
        """Give a `Recording` and `subscribers` the calls that the episode would have made in this process."""
        if answer.error is None:
            assert answer.preview is not None
            _require_same(self._shown.setup, answer.preview.setup)
        if (result := answer.result) is not None:
            self._encoded = answer.encoded
            recording = Recording(self, self._scored)
            recording.on_episode_start(self._shown.spec, result)
            recording.on_episode_end(result, answer.error)
            for subscriber in subscribers:
                subscriber.on_episode_start(self._shown.spec, result)
            for step in map(pickle.loads, answer.steps):
                for subscriber in subscribers:
                    subscriber.on_step(step)
            for subscriber in subscribers:
                subscriber.on_episode_end(result, answer.error)
        if answer.error is not None:
            raise answer.error

    def add(self, episode: EpisodeResult) -> None:
        if self._store is not None:
            assert self._encoded is not None
            self._store.add(self._encoded, msgspec.json.encode(episode).decode())
        super().add(episode)


def _require_same(ours: Setup, theirs: Setup) -> None:
    for name in ours.__struct_fields__:
        if getattr(ours, name) != getattr(theirs, name):
            raise Fault(
                f"Two workers differ in their {name}: {getattr(ours, name)} and {getattr(theirs, name)}. "
                "Give every machine the same files and packages, and leave them alone during a run."
            )
