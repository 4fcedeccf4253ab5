"""The server's model thread and the queue in front of it."""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robot.errors import PolicyLoopError
from robot.policy import Policy, Request
from robot.transport.arrays import ArrayWriter, Buffer
from robot.transport.codec import encode
from robot.transport.messages import Chunk, Error, WireError
from robot.transport.shapes import check_chunk

MAX_QUEUED_PER_CLIENT = 8
MAX_QUEUED = 256
MAX_ERROR_CHARACTERS = 20_000

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Job:
    """One request. Its times are on the server's monotonic clock."""

    route: bytes
    request_id: int
    policy: Policy
    request: Request | None
    """None once cancelled."""
    arrived: float
    deadline: float


class Worker:
    """Runs the policy on one thread, in order of arrival, and answers every job once through `answer`."""

    def __init__(self, answer: Callable[[bytes, list[Buffer]], None]) -> None:
        self.served = 0
        self._answer = answer
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._stopped = False
        self._busy_since: float | None = None
        # A daemon, so that a hung model cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, name="policyloop-model", daemon=True)
        self._thread.start()

    @property
    def queued(self) -> int:
        return len(self._jobs)

    @property
    def busy_s(self) -> float | None:
        since = self._busy_since
        return None if since is None else time.monotonic() - since

    def submit(self, job: Job) -> None:
        """Queue a job. When there is no room the oldest one goes, since its observation is worth least."""
        with self._changed:
            self._jobs.append(job)
            own = [queued for queued in self._jobs if queued.route == job.route]
            if len(own) > MAX_QUEUED_PER_CLIENT:
                self._drop(own[0])
            elif len(self._jobs) > MAX_QUEUED:
                self._drop(self._jobs[0])
            self._changed.notify()

    def cancel(self, route: bytes, request_id: int | None = None) -> None:
        """Skip one waiting job of a client, or all of them.

        A cancelled job is still answered in its turn, so a client that cancels everything
        it sends can tell a working model from a hung one.
        """
        with self._changed:
            for job in self._jobs:
                if job.route == route and request_id in (None, job.request_id):
                    job.request = None

    def stop(self, wait_s: float) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join(wait_s)

    def _drop(self, job: Job) -> None:
        self._jobs.remove(job)
        self._answer(job.route, _error(job, "dropped", "Newer requests filled the queue."))

    def _run(self) -> None:
        while job := self._next_job():
            self._answer(job.route, self._work_on(job))

    def _next_job(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._stopped)
            return None if self._stopped else self._jobs.popleft()

    def _work_on(self, job: Job) -> list[Buffer]:
        started = time.monotonic()
        if job.request is None:
            return _error(job, "cancelled", "The request was cancelled.")
        if started > job.deadline:
            return _error(job, "expired", "The request's deadline passed while it waited for the model.")
        self._busy_since = started
        try:
            # Copied, because a policy may write its next plan into the same buffer.
            actions = np.asarray(job.policy.plan(job.request)).copy()
            check_chunk(actions, job.policy.spec)
            arrays = ArrayWriter()
            ref = arrays.add(actions.astype(np.float64) if actions.itemsize > 8 else actions)
            model_s = time.monotonic() - started
            chunk = Chunk(id=job.request_id, actions=ref, queue_s=started - job.arrived, model_s=model_s)
            frames = encode(chunk, arrays.frames)
        except (WireError, PolicyLoopError) as error:
            log.error("The policy gave no chunk for tick %d: %s", job.request.tick, error)
            return _error(job, "policy", str(error))
        except BaseException as error:  # Even sys.exit() must not leave the server without its model.
            log.exception("The policy failed at tick %d", job.request.tick)
            summary = "".join(traceback.format_exception_only(error)).strip()
            return _error(job, "policy", summary, traceback.format_exc())
        finally:
            self._busy_since = None
        self.served += 1
        return frames


def _error(job: Job, code: str, message: str, trace: str = "") -> list[Buffer]:
    return encode(Error(id=job.request_id, code=code, message=_sendable(message), traceback=_sendable(trace)))


def _sendable(text: str) -> str:
    return text[:MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
