import numpy as np
import pytest

from policyloop import PolicyFault
from tests.robot.transport.support import PATIENCE_S, Probe, make_request, until


class Batching(Probe):
    max_batch = 3

    def __init__(self):
        super().__init__()
        self.batches = []

    def plan_batch(self, requests):
        self.batches.append([request.tick for request in requests])
        return super().plan_batch(requests)


@pytest.fixture
def policy():
    return Batching()


def queue_up(connect, address, policy, requests):
    """Has (client, request) pairs wait behind a busy model, in order, and then lets it go."""
    blocker, clients = connect(address), {name: connect(address) for name in dict(requests)}
    blocker.send(make_request(instruction="wait"))
    assert policy.waiting.wait(PATIENCE_S)
    for count, (name, request) in enumerate(requests, 1):
        clients[name].send(request)
        until(lambda count=count: blocker.status().queued == count)
    policy.release.set()
    return clients


def test_waiting_clients_run_together_in_order_with_one_request_each(connect, address, policy):
    requests = [(name, make_request(tick, realtime=True)) for tick, name in enumerate("aabcd", 1)]
    clients = queue_up(connect, address, policy, requests)
    answers = [clients[name].receive(PATIENCE_S).chunk[0].tolist() for name in "aabcd"]
    assert answers == [[1, 1], [2, 2], [3, 1], [4, 1], [5, 1]]
    assert policy.batches == [[1, 3, 4], [2, 5]]


def test_requests_from_the_virtual_clock_are_never_batched(connect, address, policy):
    requests = [(name, make_request(tick, realtime=name == "a")) for tick, name in enumerate("abc")]
    clients = queue_up(connect, address, policy, requests)
    assert all(client.receive(PATIENCE_S) for client in clients.values())
    assert policy.batches == []


def test_one_bad_request_does_not_fail_its_batch(connect, address, policy):
    requests = [("a", make_request(1, "raise", realtime=True)), ("b", make_request(2, realtime=True))]
    clients = queue_up(connect, address, policy, requests)
    assert np.array_equal(clients["b"].receive(PATIENCE_S).chunk, [[2, 1]])
    with pytest.raises(PolicyFault, match="gears slipped"):
        clients["a"].receive(PATIENCE_S)
