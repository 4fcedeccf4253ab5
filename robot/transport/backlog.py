"""The requests that wait for a server's model, and which of them run together."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from policyloop.robot.policy import Policy, Request
from policyloop.robot.transport.arrays import Buffer
from policyloop.robot.transport.codec import encode
from policyloop.robot.transport.messages import Error

MAX_QUEUED_PER_CLIENT = 8
MAX_QUEUED = 256
MAX_QUEUED_BYTES = 1 << 30
Answer = Callable[[bytes, list[Buffer]], None]


@dataclass(slots=True, eq=False)
class Job:
    """One request. Its times are on the server's monotonic clock."""

    route: bytes
    request_id: int
    policy: Policy
    request: Request
    size_bytes: int
    arrived: float
    deadline: float
    cancelled: bool = False

    @property
    def may_batch(self) -> bool:
        return self.request.realtime and self.policy.max_batch > 1


class Backlog:
    """First come, first served, so that no client starves. Every job is answered once."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._jobs: deque[Job] = deque()
        self._last_batch: set[bytes] = set()

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, job: Job) -> None:
        """When there is no room, whoever takes up most of it loses their oldest job, which is worth least."""
        self._jobs.append(job)
        if len(self._jobs) > 1:
            self._make_room(job)

    def _make_room(self, job: Job) -> None:
        own = [queued for queued in self._jobs if queued.route == job.route]
        if len(own) > MAX_QUEUED_PER_CLIENT:
            self._drop(own[0])
        while sum(job.size_bytes for job in self._jobs) > MAX_QUEUED_BYTES:
            self._drop(self._oldest_of_heaviest(lambda job: job.size_bytes))
        if len(self._jobs) > MAX_QUEUED:
            self._drop(self._oldest_of_heaviest(lambda _: 1))

    def cancel(self, route: bytes, request_id: int | None = None) -> None:
        """Skip one waiting job of a client, or all of them.

        A cancelled job is still answered in its turn, so a client that cancels everything
        it sends can tell a working model from a hung one.
        """
        for job in self._jobs:
            if job.route == route and request_id in (None, job.request_id):
                job.cancelled = True

    @property
    def expects_company(self) -> bool:
        """Whether the next batch has room for a client of the last one, who may be about to ask again."""
        if not self._jobs[0].may_batch or len(self._jobs) >= self._jobs[0].policy.max_batch:
            return False
        return bool(self._last_batch - {job.route for job in self._jobs})

    def take(self) -> list[Job]:
        """The oldest job, and those that may run with it: the oldest of each other client."""
        first = self._jobs.popleft()
        batch, seen = [first], {first.route}
        for job in list(self._jobs) if first.may_batch else ():
            fits = job.may_batch and job.policy.spec == first.policy.spec
            if fits and job.route not in seen and len(batch) < first.policy.max_batch:
                self._jobs.remove(job)
                batch.append(job)
            seen.add(job.route)
        self._last_batch = {job.route for job in batch if job.may_batch}
        return batch

    def _oldest_of_heaviest(self, weight: Callable[[Job], int]) -> Job:
        totals: Counter[bytes] = Counter()
        for job in self._jobs:
            totals[job.route] += weight(job)
        return max(self._jobs, key=lambda job: totals[job.route])

    def _drop(self, job: Job) -> None:
        self._jobs.remove(job)
        error = Error(id=job.request_id, code="dropped", message="Newer requests filled the queue.")
        self._answer(job.route, encode(error))
