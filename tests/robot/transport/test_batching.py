import numpy as np
import pytest

from policyloop import PolicyFault
from tests.commands import policyloop, results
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


def test_simulators_that_ask_for_it_are_batched(connect, address, policy):
    requests = [(name, make_request(tick)) for tick, name in enumerate("abc", 1)]
    clients = queue_up(lambda address: connect(address, batch=True), address, policy, requests)
    assert [client.receive(PATIENCE_S).chunk[0, 0] for client in clients.values()] == [1, 2, 3]
    assert policy.batches == [[1, 2, 3]]


@pytest.mark.slow
def test_workers_that_batch_share_one_local_policy(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, time, numpy as np\n"
        "from policyloop import AdaptivePolicy, Policy, PolicySpec\n"
        "class Still(Policy):\n"
        "    max_batch = 8\n"
        "    def __init__(self, robot): self.spec = PolicySpec.for_robot(robot, name='still', chunk_rows=4)\n"
        "    def plan(self, request): return self.plan_batch([request])[0]\n"
        "    def plan_batch(self, requests):\n"
        "        time.sleep(0.3)\n"
        "        print(os.getpid(), len(requests), file=open('calls', 'a'), flush=True)\n"
        "        return [np.tile(request.state, (4, 1)) for request in requests]\n"
        "class Mine(AdaptivePolicy):\n"
        "    def adapted_to(self, robot): return Still(robot)\n"
        "    plan = None\n"
    )
    keys = ["policy={_target_:mine.py:Mine}", "workers=2", "episodes=2", "max_ticks=16", "record=false"]
    policyloop("eval", *keys, "link.batch=true", "out=run", cwd=tmp_path)
    processes, sizes = np.loadtxt(tmp_path / "calls").T
    assert len(set(processes)) == 1 and sizes.max() == 2 and len(results(tmp_path / "run")["episodes"]) == 2
