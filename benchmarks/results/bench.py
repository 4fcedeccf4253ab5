"""Running `policyloop eval` once for each cell of a table, against one server a task."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock

from policyloop.robot.evaluation.results import Results
from policyloop.robot.files import read_json

EPISODES = 200
FIRST_SEED = 100_000
"""Training uses seeds from 1,000,000 on, and tuning used those below 200 and from 500,000 on."""
RUNS = Path("runs/results")
_COMMAND = [sys.executable, "-P", "-m", "policyloop.robot.cli"]


class Bench:
    """A finished cell under runs/results is not run again. Delete that folder after changing anything."""

    def __init__(self, addresses: dict[str, str], pool: ThreadPoolExecutor) -> None:
        self._addresses = addresses
        self._pool = pool
        self._started: dict[Path, Future[Results]] = {}
        self._lock = Lock()

    def start(self, task: str, keys: str) -> Future[Results]:
        with self._lock:
            if (out := folder(task, keys)) not in self._started:
                self._started[out] = self._pool.submit(self._run, task, keys, out)
            return self._started[out]

    def result(self, task: str, keys: str) -> Results:
        return self.start(task, keys).result()

    def _run(self, task: str, keys: str, out: Path) -> Results:
        path = out / "results.json"
        if not path.exists() or read_json(path, Results).summary.episodes != EPISODES:
            shutil.rmtree(out, ignore_errors=True)
            policy = ["policy=remote", f"policy.address={self._addresses[task]}"]
            # A released policy, such as conveyor@0.1.0, has a corrector of its own.
            policy += [f"corrector.path={task}"] if "@" in task and "corrector" in keys else []
            common = [
                f"task={task.partition('@')[0]}",
                f"episodes={EPISODES}",
                f"seed={FIRST_SEED}",
                "record=false",
                f"out={out}",
            ]
            subprocess.run(
                [*_COMMAND, "eval", *keys.split(), *policy, *common], check=True, stdout=subprocess.DEVNULL
            )
        results = read_json(path, Results)
        print(f"{task} {keys}: {results.summary.successes}/{EPISODES}", flush=True)
        return results


def folder(task: str, keys: str) -> Path:
    return RUNS / task / re.sub(r"[^\w=.]+", "-", keys)[-200:]


@contextmanager
def open_bench(tasks: list[str], workers: int) -> Iterator[Bench]:
    with ExitStack() as stack:
        addresses = {}
        for task in tasks:
            policy = f"policy.path={task}" if "@" in task else f"task={task}"
            command = [*_COMMAND, "serve", policy, "bind=tcp://127.0.0.1:*"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            addresses[task] = server.stdout.readline().rpartition("=")[2].strip()
        pool = ThreadPoolExecutor(workers)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield Bench(addresses, pool)
