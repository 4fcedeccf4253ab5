"""A server's inference: the queue of requests, which of them are batched, and running the model."""

import logging
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policyloop.robot.errors import PolicyLoopError
from policyloop.robot.policy import Policy, Prediction, Request, split_prediction
from policyloop.robot.transport.codec import ArrayWriter, Buffer, encode
from policyloop.robot.transport.messages import Chunk, Error, WireError, check_chunk

MAX_QUEUED_PER_CLIENT = 8
MAX_QUEUED = 256
MAX_QUEUED_BYTES = 1 << 30

MAX_ERROR_CHARACTERS = 20_000

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class QueuedRequest:
    """A job that waits for the model. Its times are on the server's monotonic clock."""

    route: bytes
    request_id: int
    policy: Policy
    request: Request
    size_bytes: int
    arrived: float
    deadline: float
    is_patient: bool = False
    """It is from a simulator that wants the most replies a second, and not the soonest."""
    cancelled: bool = False

    @property
    def may_batch(self) -> bool:
        return (self.request.realtime or self.is_patient) and self.policy.max_batch > 1


class RequestQueue:
    """First come, first served, so that no client starves. Every job is answered once."""

    def __init__(self, answer: Callable[[bytes, list[Buffer]], None]) -> None:
        self._answer = answer
        self._waiting: deque[QueuedRequest] = deque()
        self._last_batch: set[bytes] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, job: QueuedRequest) -> None:
        """When there is no room, whoever takes up most of it loses their oldest job, which is worth least."""
        self._waiting.append(job)
        if len(self._waiting) > 1:
            self._make_room(job)

    def _make_room(self, job: QueuedRequest) -> None:
        own = [queued for queued in self._waiting if queued.route == job.route]
        if len(own) > MAX_QUEUED_PER_CLIENT:
            self._drop(own[0])
        while sum(job.size_bytes for job in self._waiting) > MAX_QUEUED_BYTES:
            self._drop(self._oldest_of_heaviest(lambda job: job.size_bytes))
        if len(self._waiting) > MAX_QUEUED:
            self._drop(self._oldest_of_heaviest(lambda _: 1))

    def cancel(self, route: bytes, request_id: int | None = None) -> None:
        """Skip one waiting job of a client, or all of them.

        A cancelled job is still answered in its turn, so a client that cancels everything
        it sends can tell a working model from a hung one.
        """
        for job in self._waiting:
            if job.route == route and request_id in (None, job.request_id):
                job.cancelled = True

    @property
    def batch_may_grow(self) -> bool:
        """Whether the next batch has room for a client of the last one, who may be about to ask again."""
        if not self._waiting[0].may_batch or len(self._waiting) >= self._waiting[0].policy.max_batch:
            return False
        return bool(self._last_batch - {job.route for job in self._waiting})

    @property
    def is_patient(self) -> bool:
        return all(job.is_patient for job in self._waiting)

    def take(self) -> list[QueuedRequest]:
        """The oldest job, and those that may run with it: the oldest of each other client."""
        first = self._waiting.popleft()
        batch, seen = [first], {first.route}
        for job in list(self._waiting) if first.may_batch else ():
            fits = job.may_batch and job.policy.spec == first.policy.spec
            if fits and job.route not in seen and len(batch) < first.policy.max_batch:
                self._waiting.remove(job)
                batch.append(job)
            seen.add(job.route)
        self._last_batch = {job.route for job in batch if job.may_batch}
        return batch

    def _oldest_of_heaviest(self, weight: Callable[[QueuedRequest], int]) -> QueuedRequest:
        totals: Counter[bytes] = Counter()
        for job in self._waiting:
            totals[job.route] += weight(job)
        return max(self._waiting, key=lambda job: totals[job.route])

    def _drop(self, job: QueuedRequest) -> None:
        self._waiting.remove(job)
        error = Error(id=job.request_id, code="dropped", message="Newer requests filled the queue.")
        self._answer(job.route, encode(error))


class ModelRunner:
    """Runs the model on a batch, and turns whatever it does into answers."""

    def __init__(self) -> None:
        self.served = 0
        self.last_model_s = 0.0
        self._busy_since: float | None = None

    @property
    def busy_s(self) -> float | None:
        since = self._busy_since
        return None if since is None else time.monotonic() - since

    def run(self, jobs: list[QueuedRequest]) -> dict[QueuedRequest, list[Buffer]]:
        """An answer for each job."""
        self._busy_since = started = time.monotonic()
        try:
            skipped = {job: refusal for job in jobs if (refusal := _refusal(job, started))}
            live = [job for job in jobs if job not in skipped]
            return skipped | (self._infer(live, started) if live else {})
        finally:
            self._busy_since = None

    def _infer(self, jobs: list[QueuedRequest], started: float) -> dict[QueuedRequest, list[Buffer]]:
        policy, requests = jobs[0].policy, [job.request for job in jobs]
        try:
            chunks = [policy.plan(requests[0])] if len(jobs) == 1 else policy.plan_batch(requests)
            self.last_model_s = time.monotonic() - started
            answers = {job: self._chunk(job, chunk, started) for job, chunk in zip(jobs, chunks, strict=True)}
        except BaseException as error:  # Even sys.exit() must not leave the server without its model.
            if len(jobs) == 1:
                return {jobs[0]: _failure(jobs[0], error)}
            log.exception("A batch failed. Its requests are tried one by one, so that each fails alone")
            return {job: self._infer([job], time.monotonic())[job] for job in jobs}
        self.served += len(jobs)
        return answers

    def _chunk(self, job: QueuedRequest, predicted: Prediction, started: float) -> list[Buffer]:
        actions, extras = split_prediction(predicted)
        actions = np.asarray(actions).copy()  # A policy may write its next chunk into the same buffer.
        check_chunk(actions, job.policy.spec)
        arrays = ArrayWriter()
        ref = arrays.add(actions.astype(np.float64) if actions.itemsize > 8 else actions)
        chunk = Chunk(
            id=job.request_id,
            actions=ref,
            queue_s=started - job.arrived,
            model_s=self.last_model_s,
            extras=arrays.add_values(extras),
        )
        return encode(chunk, arrays.frames)


def _refusal(job: QueuedRequest, now: float) -> list[Buffer] | None:
    if job.cancelled:
        return _error(job, "cancelled", "The request was cancelled.")
    if now > job.deadline:
        return _error(job, "expired", "The request's deadline passed while it waited for the model.")
    return None


def _failure(job: QueuedRequest, error: BaseException) -> list[Buffer]:
    if isinstance(error, WireError | PolicyLoopError):
        log.error("The policy gave no chunk for tick %d: %s", job.request.tick, error)
        return _error(job, "policy", str(error))
    log.error("The policy failed at tick %d", job.request.tick, exc_info=error)
    summary = "".join(traceback.format_exception_only(error)).strip()
    return _error(job, "policy", summary, "".join(traceback.format_exception(error)))


def _error(job: QueuedRequest, code: str, message: str, trace: str = "") -> list[Buffer]:
    return encode(Error(id=job.request_id, code=code, message=sendable(message), traceback=sendable(trace)))


def sendable(text: str) -> str:
    return text[:MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
