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
class _Ticket(Generic[Job, Answer]):
    job: Job
    answer: Future[Answer] = field(default_factory=Future)
    attempts: int = 0


class Pool(Generic[Job, Answer]):
    """A thread tends each of `size` workers, and replaces it when it is lost.

    `patience_s` is how long to wait while no worker at all has a machine.
    """

    def __init__(self, hire: Callable[[], Worker[Job, Answer]], size: int, patience_s: float) -> None:
        self.size = size
        self._hire, self._patience_s = hire, patience_s
        self._queue: deque[_Ticket[Job, Answer]] = deque()
        self._changed = threading.Condition()
        self._hired: dict[Worker[Job, Answer], bool] = {}
        """Each worker, and whether it has a machine."""
        self._is_closed = False
        self._broken: Future[Answer] = Future()
        self._threads = [threading.Thread(target=self._tend, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Future[Answer]]]:
        """Each job with its finished answer, in the order given. Jobs are drawn a few at a time."""
        tickets = (self._submit(job) for job in jobs)
        pending = deque(islice(tickets, _AHEAD_PER_WORKER * self.size))
        while pending:
            ticket = pending.popleft()
            self._wait_for(ticket.answer)
            yield ticket.job, ticket.answer
            pending.extend(islice(tickets, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            workers = list(self._hired)
        for worker in workers:
            worker.close()
        for thread in self._threads:
            thread.join()

    def _submit(self, job: Job) -> _Ticket[Job, Answer]:
        ticket: _Ticket[Job, Answer] = _Ticket(job)
        with self._changed:
            self._queue.append(ticket)
            self._changed.notify()
        return ticket

    def _wait_for(self, answer: Future[Answer]) -> None:
        staffed = time.monotonic()
        while not wait([answer], timeout=0.2).done:
            if self._broken.done():
                self._broken.result()
            with self._changed:
                staffed = time.monotonic() if any(self._hired.values()) else staffed
            if time.monotonic() - staffed > self._patience_s:
                raise BackendFault(f"No machine had room for a worker for {self._patience_s:g} s.")

    def _tend(self) -> None:
        try:
            while (worker := self._replace()) is not None:
                with closing(worker):
                    self._employ(worker)
                with self._changed:
                    del self._hired[worker]
        except Exception as error:  # noqa: BLE001 - `map` raises it
            with self._changed:
                if not self._broken.done():
                    self._broken.set_exception(error)

    def _replace(self) -> Worker[Job, Answer] | None:
        with self._changed:
            if self._is_closed:
                return None
            self._hired[worker := self._hire()] = False
            return worker

    def _employ(self, worker: Worker[Job, Answer]) -> None:
        worker.wait_until_placed()
        with self._changed:
            self._hired[worker] = True
        while (ticket := self._take()) is not None:
            try:
                ticket.answer.set_result(worker.ask(ticket.job))
            except WorkerLost as loss:
                return self._retry(ticket, loss)
        return None

    def _take(self) -> _Ticket[Job, Answer] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            return None if self._is_closed else self._queue.popleft()

    def _retry(self, ticket: _Ticket[Job, Answer], loss: WorkerLost) -> None:
        ticket.attempts += 1
        with self._changed:
            if ticket.attempts == ATTEMPTS:
                ticket.answer.set_exception(
                    WorkerLost(f"{ATTEMPTS} workers were lost on {ticket.job}. {loss}")
                )
            elif not self._is_closed:
                log.warning(f"{loss} Another worker takes over {ticket.job}.")
                self._queue.appendleft(ticket)
                self._changed.notify()
