"""The clients that a server knows, and the memory it keeps for each."""

from dataclasses import dataclass, field
from typing import Any

from policyloop.robot.policy import Policy
from policyloop.robot.transport.shared import Inbox

MAX_CLIENTS = 256
EXPIRE_AFTER_S = 600.0
EVICT_AFTER_S = 30.0
"""On a full server, a client that has been silent this long gives its place to a new one."""


@dataclass(slots=True)
class Client:
    route: bytes
    """ZeroMQ's name for the client's present connection."""
    token: str
    last_seen: float
    memory: dict[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    """As adapted to this client. None until an adaptive one has met its robot."""
    inbox: Inbox | None = None


class Roster:
    """Clients by connection, the longest silent first. Times are the caller's monotonic seconds."""

    def __init__(self) -> None:
        self._clients: dict[bytes, Client] = {}

    def __len__(self) -> int:
        return len(self._clients)

    def heard_from(self, route: bytes, now: float) -> Client | None:
        """The client on that connection, or None if it has not said hello or has expired."""
        client = self._clients.pop(route, None)
        if client is not None:
            client.last_seen = now
            self._clients[route] = client
        return client

    def with_token(self, token: str) -> Client | None:
        return next((client for client in self._clients.values() if token and client.token == token), None)

    def admit(self, client: Client) -> bool:
        """Add a client, unless the server is full of active ones."""
        if len(self) >= MAX_CLIENTS and not self._remove_longest_silent(client.last_seen - EVICT_AFTER_S):
            return False
        self._clients[client.route] = client
        return True

    def remove(self, route: bytes) -> None:
        client = self._clients.pop(route, None)
        if client is not None and client.inbox is not None:
            client.inbox.close()

    def expire(self, now: float) -> None:
        while self._remove_longest_silent(now - EXPIRE_AFTER_S):
            pass

    def _remove_longest_silent(self, seen_before: float) -> bool:
        client = next(iter(self._clients.values()), None)
        if client is None or client.last_seen >= seen_before:
            return False
        self.remove(client.route)
        return True
