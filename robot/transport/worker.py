"""Running a server's model, and turning whatever it does into answers."""

import logging
import time
import traceback

import numpy as np

from policyloop.robot.errors import PolicyLoopError
from policyloop.robot.spec import Array
from policyloop.robot.transport.arrays import ArrayWriter, Buffer
from policyloop.robot.transport.backlog import Job
from policyloop.robot.transport.codec import encode
from policyloop.robot.transport.messages import Chunk, Error, WireError
from policyloop.robot.transport.shapes import check_chunk

MAX_ERROR_CHARACTERS = 20_000

log = logging.getLogger(__name__)


class Worker:
    def __init__(self) -> None:
        self.served = 0
        self.last_model_s = 0.0
        self._busy_since: float | None = None

    @property
    def busy_s(self) -> float | None:
        since = self._busy_since
        return None if since is None else time.monotonic() - since

    def run(self, jobs: list[Job]) -> dict[Job, list[Buffer]]:
        """An answer for each job."""
        self._busy_since = started = time.monotonic()
        try:
            skipped = {job: refusal for job in jobs if (refusal := _refusal(job, started))}
            live = [job for job in jobs if job not in skipped]
            return skipped | (self._plan(live, started) if live else {})
        finally:
            self._busy_since = None

    def _plan(self, jobs: list[Job], started: float) -> dict[Job, list[Buffer]]:
        policy, requests = jobs[0].policy, [job.request for job in jobs]
        try:
            chunks = [policy.plan(requests[0])] if len(jobs) == 1 else policy.plan_batch(requests)
            self.last_model_s = time.monotonic() - started
            answers = {job: self._chunk(job, chunk, started) for job, chunk in zip(jobs, chunks, strict=True)}
        except BaseException as error:  # Even sys.exit() must not leave the server without its model.
            if len(jobs) == 1:
                return {jobs[0]: _failure(jobs[0], error)}
            log.exception("A batch failed. Its requests are tried one by one, so that each fails alone")
            return {job: self._plan([job], time.monotonic())[job] for job in jobs}
        self.served += len(jobs)
        return answers

    def _chunk(self, job: Job, planned: Array, started: float) -> list[Buffer]:
        actions = np.asarray(planned).copy()  # A policy may write its next plan into the same buffer.
        check_chunk(actions, job.policy.spec)
        arrays = ArrayWriter()
        ref = arrays.add(actions.astype(np.float64) if actions.itemsize > 8 else actions)
        chunk = Chunk(
            id=job.request_id, actions=ref, queue_s=started - job.arrived, model_s=self.last_model_s
        )
        return encode(chunk, arrays.frames)


def _refusal(job: Job, now: float) -> list[Buffer] | None:
    if job.cancelled:
        return _error(job, "cancelled", "The request was cancelled.")
    if now > job.deadline:
        return _error(job, "expired", "The request's deadline passed while it waited for the model.")
    return None


def _failure(job: Job, error: BaseException) -> list[Buffer]:
    if isinstance(error, WireError | PolicyLoopError):
        log.error("The policy gave no chunk for tick %d: %s", job.request.tick, error)
        return _error(job, "policy", str(error))
    log.error("The policy failed at tick %d", job.request.tick, exc_info=error)
    summary = "".join(traceback.format_exception_only(error)).strip()
    return _error(job, "policy", summary, "".join(traceback.format_exception(error)))


def _error(job: Job, code: str, message: str, trace: str = "") -> list[Buffer]:
    return encode(Error(id=job.request_id, code=code, message=sendable(message), traceback=sendable(trace)))


def sendable(text: str) -> str:
    return text[:MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
