"""One server and 16 clients, each of which asks again as soon as it is answered."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.rig import Still, Sway, episode_times_s, node, served
from policyloop import Frame, Request
from policyloop.robot.transport.client import PolicyClient

CLIENTS = 16
COST_MS, SIMULATED_COST_MS = 50, 100


def measure(quick: bool) -> list[Figure]:
    spell_s, rounds = (0.5, 1) if quick else (2.0, 3)
    with served(node("policy", Sway, size=[96, 96], cost_ms=COST_MS, max_batch=32)) as address:
        alone, together = _contest(address, CLIENTS, spell_s, rounds)
        lone_alone, lone_together = (each[0] for each in _contest(address, 1, spell_s, rounds))
    with served() as address:
        flow_alone, flow_together = _contest(address, CLIENTS, spell_s, rounds)
    counts = [len(each) for each in together]
    return [
        Figure(f"A stand-in that takes {COST_MS} ms a batch", _gain(alone, together)),
        Figure(
            "Replies to the worst and the best served client",
            f"{min(counts)} and {max(counts)}; each {spread_ms(np.concatenate(together))}",
        ),
        Figure(
            "A lone client, unbatched and batched", f"{spread_ms(lone_alone)} and {spread_ms(lone_together)}"
        ),
        Figure("The shipped policy, on the CPU", _gain(flow_alone, flow_together)),
        _simulations(quick),
    ]


def _simulations(quick: bool) -> Figure:
    """`eval` of `pick_place` with a worker for each client, from its 16th stored episode to its last."""
    rates = []
    with served(node("policy", Still, size=[96, 96], cost_ms=SIMULATED_COST_MS, max_batch=32)) as address:
        for batch, episodes in ((False, 2 * CLIENTS), (True, (2 if quick else 10) * CLIENTS)):
            keys = ["policy=remote", f"policy.address={address}", f"workers={CLIENTS}", f"link.batch={batch}"]
            keys += [
                f"episodes={episodes}",
                f"max_ticks={8 if quick else 80}",
                "record=false",
                "link.request_timeout_s=30",
            ]
            with TemporaryDirectory() as folder:
                stored_s = episode_times_s(Path(folder, "run"), *keys)
            rates.append((episodes - CLIENTS) / (stored_s[-1] - stored_s[CLIENTS - 1]))
    what = f"{CLIENTS} simulations and a stand-in that takes {SIMULATED_COST_MS} ms a batch"
    return Figure(what, f"{rates[0]:.2f} to {rates[1]:.2f} episodes a second, {rates[1] / rates[0]:.1f}x")


def _contest(address: str, count: int, spell_s: float, rounds: int) -> list[list[list[float]]]:
    """Each client's round trips without batching and with it, in alternating spells."""
    found: list[list[list[float]]] = [[[] for _ in range(count)] for _ in range(2)]
    with ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        clients = [stack.enter_context(PolicyClient(address)) for _ in range(count)]
        for realtime in [False, True] * rounds:
            until = time.monotonic() + spell_s
            asking = [threads.submit(_ask_until, client, realtime, until) for client in clients]
            for samples, future in zip(found[realtime], asking, strict=True):
                samples += future.result()
    return found


def _ask_until(client: PolicyClient, realtime: bool, until: float) -> list[float]:
    state = np.zeros(len(client.spec.state), np.float32)
    images = {each.name: np.zeros((each.height, each.width, 3), np.uint8) for each in client.spec.cameras}
    request = Request(tick=0, state=state, history=(Frame(0, state, images),), realtime=realtime)
    samples = []
    while time.monotonic() < until:
        start = time.perf_counter()
        client.warm_up(request)
        samples.append(time.perf_counter() - start)
    return samples


def _rate(clients: list[list[float]]) -> float:
    """Replies a second. Every client always has one request out, so its round trips add up to its time."""
    return sum(map(len, clients)) / max(map(sum, clients))


def _gain(alone: list[list[float]], together: list[list[float]]) -> str:
    return (
        f"{_rate(alone):.0f} to {_rate(together):.0f} replies a second, {_rate(together) / _rate(alone):.1f}x"
    )
