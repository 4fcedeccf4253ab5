"""Sharing jobs among workers that may die, and getting the answers back in order."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, Protocol, Self, TypeVar

from policyloop.robot.errors import BackendFault

ATTEMPTS = 3
_AHEAD_PER_WORKER = 8
"""Answers wait in memory for a slow job before them, so only this many jobs are handed out ahead."""

Job = TypeVar("Job")
Answer = TypeVar("Answer")
Job_contra = TypeVar("Job_contra", contravariant=True)
Answer_co = TypeVar("Answer_co", covariant=True)

log = logging.getLogger(__name__)


class WorkerLost(BackendFault):
    """A worker ended without answering. Another can do its job."""


class Worker(Protocol[Job_contra, Answer_co]):
    def wait_until_placed(self) -> None:
        """Return once it has a machine to run on, or has been lost or closed."""

    def ask(self, job: Job_contra) -> Answer_co:
        """Do a job, or raise `WorkerLost`."""

    def close(self) -> None:
        """End it at once. Safe from any thread, and more than once."""


@dataclass
class _Task(Generic[Job, Answer]):
    job: Job
    answer: Future[Answer] = field(default_factory=Future)
    attempts: int = 0


class Pool(Generic[Job, Answer]):
    """A thread supervises each of `size` workers, and replaces it when it is lost.

    `timeout_s` is how long to wait while no worker at all has a machine.
    """

    def __init__(self, start_worker: Callable[[], Worker[Job, Answer]], size: int, timeout_s: float) -> None:
        self.size = size
        self._start_worker, self._timeout_s = start_worker, timeout_s
        self._queue: deque[_Task[Job, Answer]] = deque()
        self._changed = threading.Condition()
        self._workers: dict[Worker[Job, Answer], bool] = {}
        """Each worker, and whether it has a machine."""
        self._is_closed = False
        self._broken: Future[Answer] = Future()
        self._threads = [threading.Thread(target=self._supervise, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def map(
        self, jobs: Iterable[Job], ahead: int = _AHEAD_PER_WORKER
    ) -> Iterator[tuple[Job, Future[Answer]]]:
        """Each job with its finished answer, in the order given. It draws `ahead` jobs a worker early."""
        tasks = (self._submit(job) for job in jobs)
        pending = deque(islice(tasks, ahead * self.size))
        while pending:
            task = pending.popleft()
            self._wait_for(task.answer)
            yield task.job, task.answer
            pending.extend(islice(tasks, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            workers = list(self._workers)
        for worker in workers:
            worker.close()
        for thread in self._threads:
            thread.join()

    def _submit(self, job: Job) -> _Task[Job, Answer]:
        task: _Task[Job, Answer] = _Task(job)
        with self._changed:
            self._queue.append(task)
            self._changed.notify()
        return task

    def _wait_for(self, answer: Future[Answer]) -> None:
        placed_s = time.monotonic()
        while not wait([answer], timeout=0.2).done:
            if self._broken.done():
                self._broken.result()
            with self._changed:
                placed_s = time.monotonic() if any(self._workers.values()) else placed_s
            if time.monotonic() - placed_s > self._timeout_s:
                raise BackendFault(f"No machine had room for a worker for {self._timeout_s:g} s.")

    def _supervise(self) -> None:
        try:
            while (worker := self._replace()) is not None:
                with closing(worker):
                    self._feed(worker)
                with self._changed:
                    del self._workers[worker]
        except Exception as error:  # noqa: BLE001 - `map` raises it
            with self._changed:
                if not self._broken.done():
                    self._broken.set_exception(error)

    def _replace(self) -> Worker[Job, Answer] | None:
        with self._changed:
            if self._is_closed:
                return None
            self._workers[worker := self._start_worker()] = False
            return worker

    def _feed(self, worker: Worker[Job, Answer]) -> None:
        worker.wait_until_placed()
        with self._changed:
            self._workers[worker] = True
        while (task := self._take()) is not None:
            try:
                task.answer.set_result(worker.ask(task.job))
            except WorkerLost as loss:
                return self._retry(task, loss)
        return None

    def _take(self) -> _Task[Job, Answer] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            return None if self._is_closed else self._queue.popleft()

    def _retry(self, task: _Task[Job, Answer], loss: WorkerLost) -> None:
        task.attempts += 1
        with self._changed:
            if task.attempts == ATTEMPTS:
                task.answer.set_exception(WorkerLost(f"{ATTEMPTS} workers were lost on {task.job}. {loss}"))
            elif not self._is_closed:
                log.warning(f"{loss} Another worker takes over {task.job}.")
                self._queue.appendleft(task)
                self._changed.notify()
