"""Workers on a Ray cluster. Each is an actor that holds an ordinary worker process."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runs import RayKeys
from policyloop.robot.evaluation.workers.pool import Pool, WorkerLost
from policyloop.robot.evaluation.workers.worker import Answer, Job, WorkerProcess

_CONNECT_TIMEOUT_S = 5.0
_ADVICE = (
    "Start one with `ray start --head --include-dashboard=false --disable-usage-stats`, "
    "or name its head with ray.address=HOST:PORT."
)


class _Actor:
    def __init__(self, ray: Any, keys: RayKeys) -> None:
        self._ray, self._closed = ray, threading.Event()
        kind = ray.remote(num_cpus=keys.cpus, num_gpus=keys.gpus)(WorkerProcess)
        self._actor = kind.remote(keys.cpus, Path.cwd())

    def wait_until_placed(self) -> None:
        with suppress(WorkerLost):  # Its first job meets the same loss, and counts it.
            self._call(self._actor.wait_until_placed)

    def ask(self, job: Job) -> Answer:
        return cast(Answer, self._call(self._actor.ask, job))

    def close(self) -> None:
        self._closed.set()
        self._ray.kill(self._actor)

    def _call(self, method: Any, *arguments: object) -> object:
        reply = method.remote(*arguments).future()
        while not wait([reply], timeout=0.1).done:
            if self._closed.is_set():
                raise WorkerLost("A worker was ended.")
        try:
            return reply.result()
        except self._ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", None) or error).strip().splitlines()[-1]
            raise WorkerLost(f"Ray lost a worker: {cause}") from error


@contextmanager
def cluster_pool(
    keys: RayKeys, workers: int | None, most: int, timeout_s: float
) -> Iterator[Pool[Job, Answer]]:
    """Joins a running cluster, and never starts one. Without `workers`, as many as fit in it."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_module("ray")
    _join(ray, keys.address or os.environ.get("RAY_ADDRESS") or "auto")
    try:
        room = sum(_room(node["Resources"], keys) for node in ray.nodes() if node["Alive"])
        if not (size := min(workers or room, most)):
            raise ConfigError(
                f"No node of the Ray cluster has ray.cpus={keys.cpus} and ray.gpus={keys.gpus:g}. "
                "Lower them, or give workers= for a cluster that grows on demand."
            )
        with Pool[Job, Answer](partial(_Actor, ray, keys), size, timeout_s) as pool:
            yield pool
    finally:
        ray.shutdown()


def _join(ray: Any, address: str) -> None:
    if address != "auto":
        _require_listener(address)
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, include_dashboard=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise ConfigError(f"Cannot join a Ray cluster ({' '.join(str(error).split())}) {_ADVICE}") from error
    finally:
        signal.signal(signal.SIGTERM, on_termination)  # Ray's handler would skip our clean-up.


def _require_listener(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"ray.address must be HOST:PORT, such as localhost:6379, not '{address}'.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"No Ray cluster answers at {address} ({error}). {_ADVICE}") from error


def _room(resources: dict[str, float], keys: RayKeys) -> int:
    by_cpu = resources.get("CPU", 0) / keys.cpus
    return int(min(by_cpu, resources.get("GPU", 0) / keys.gpus) if keys.gpus else by_cpu)
