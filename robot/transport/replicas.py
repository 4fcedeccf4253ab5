"""Several servers of one policy as one link, so that each can work on a request at the same time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from policyloop.robot.errors import ConfigError
from policyloop.robot.link import PolicyLink, Reply
from policyloop.robot.policy import Request
from policyloop.robot.spec import PolicySpec, RobotSpec

_SLICE_S = 0.003
"""How long the server that is due first is waited for, before the others are looked at again."""


class Replicas:
    """A `PolicyLink` over links by their addresses. A fault of any of them is a fault of the whole."""

    def __init__(self, links: Sequence[tuple[str, PolicyLink]]) -> None:
        self.addresses, self._links = [address for address, _ in links], [link for _, link in links]
        self._ids = count(1)
        self._sent: dict[int, tuple[PolicyLink, int]] = {}
        """For each request in flight, oldest first, its link and its id there."""
        self._by_last_use = list(self._links)

    @property
    def spec(self) -> PolicySpec:
        return self._links[0].spec

    def meet(self, robot: RobotSpec) -> None:
        for address, link in zip(self.addresses, self._links, strict=True):
            link.meet(robot)
            if link.spec != self.spec:
                raise ConfigError(
                    f"Replicas must serve the same policy. {self.addresses[0]} has '{self.spec.name}' "
                    f"{self.spec.fingerprint}, and {address} has '{link.spec.name}' {link.spec.fingerprint}."
                )

    def warm_up(self, request: Request) -> Reply:
        return max((link.warm_up(request) for link in self._links), key=lambda reply: reply.round_trip_s)

    def reset(self, seed: int) -> None:
        self._sent.clear()
        for link in self._links:
            link.reset(seed)

    def send(self, request: Request) -> int:
        busy = [link for link, _ in self._sent.values()]
        # Requests that come one at a time all go to the first, which so keeps a policy's memory whole.
        link = min(self._by_last_use, key=busy.count) if busy else self._links[0]
        self._by_last_use.append(self._by_last_use.pop(self._by_last_use.index(link)))
        self._sent[request_id := next(self._ids)] = link, link.send(request)
        return request_id

    def cancel(self, request_id: int) -> None:
        if (sent := self._sent.pop(request_id, None)) is not None:
            sent[0].cancel(sent[1])

    def receive(self, timeout_s: float) -> Reply | None:
        deadline_s = time.monotonic() + timeout_s
        while True:
            # Idle ones too, since a hung server shows only in the requests that were cancelled.
            for link in self._links:
                if reply := self._take(link, 0.0):
                    return reply
            if (left_s := deadline_s - time.monotonic()) <= 0:
                return None
            due = next((link for link, _ in self._sent.values()), self._links[0])
            if reply := self._take(due, min(left_s, _SLICE_S)):
                return reply

    def _take(self, link: PolicyLink, timeout_s: float) -> Reply | None:
        if (reply := link.receive(timeout_s)) is None:
            return None
        request_id = next(ours for ours, sent in self._sent.items() if sent == (link, reply.request_id))
        del self._sent[request_id]
        return replace(reply, request_id=request_id)


def require_replicas(link: PolicyLink, requests: int) -> None:
    """A request that waits for a busy model only gets older."""
    if requests > (servers := len(set(link.addresses)) if isinstance(link, Replicas) else 1):
        raise ConfigError(
            f"{requests} requests in flight need as many servers, and this run has {servers}. Serve the "
            "policy that often, and give all the addresses, with commas between them."
        )
