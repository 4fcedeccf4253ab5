"""Running `policyloop eval` once for each cell of a table, against one server a policy."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from policyloop.robot.evaluation.results import Results
from policyloop.robot.files import read_json

EPISODES = 200
FIRST_SEED = 100_000
"""Training uses seeds from 1,000,000 on, and tuning used those below 200 and from 500,000 on."""
RUNS = Path("runs/results")
_COMMAND = [sys.executable, "-P", "-m", "policyloop.robot.cli"]


@dataclass(frozen=True)
class Subject:
    """A policy and its robot."""

    name: str
    keys: tuple[str, ...]
    served: tuple[str, ...] = ()
    """The keys for its server. Without any, `keys` name the policy too."""
    client: str = "remote"


def shipped(task: str) -> Subject:
    return Subject(task, (f"task={task}",), (f"task={task}",))


class Bench:
    """A finished cell under runs/results is not run again. Delete that folder after changing anything."""

    def __init__(self, stack: ExitStack, pool: ThreadPoolExecutor) -> None:
        self._stack, self._pool = stack, pool
        self._addresses: dict[Subject, str] = {}
        self._started: dict[Path, Future[Results]] = {}
        self._lock = Lock()

    def start(self, subject: Subject, keys: str) -> Future[Results]:
        if (out := folder(subject, keys)) not in self._started:
            self._started[out] = self._pool.submit(self._evaluate, subject, keys, out)
        return self._started[out]

    def result(self, subject: Subject, keys: str) -> Results:
        return self.start(subject, keys).result()

    def results(self, subject: Subject, cells: dict[str, str]) -> dict[str, Results]:
        started = {name: self.start(subject, keys) for name, keys in cells.items()}
        return {name: future.result() for name, future in started.items()}

    def policy(self, subject: Subject) -> list[str]:
        """The keys that reach its server, which starts when it is first needed."""
        if not subject.served:
            return []
        with self._lock:
            if subject not in self._addresses:
                command = [*_COMMAND, "serve", *subject.served, "bind=127.0.0.1:*"]
                server = self._stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
                self._stack.callback(server.kill)
                announcement = next(line for line in server.stdout if b"policy.address=" in line)
                self._addresses[subject] = announcement.decode().rpartition("=")[2].strip()
        return [f"policy={subject.client}", f"policy.address={self._addresses[subject]}"]

    def _evaluate(self, subject: Subject, keys: str, out: Path) -> Results:
        path = out / "results.json"
        if not path.exists() or read_json(path, Results).summary.episodes != EPISODES:
            common = [f"episodes={EPISODES}", f"seed={FIRST_SEED}", "record=false"]
            afresh("eval", out, *subject.keys, *common, *keys.split(), *self.policy(subject))
        results = read_json(path, Results)
        print(f"{subject.name} {keys}: {results.summary.successes}/{EPISODES}", flush=True)
        return results


def afresh(command: str, out: Path, *keys: str) -> None:
    """An unfinished folder is not resumed, since the server's port has changed."""
    shutil.rmtree(out, ignore_errors=True)
    subprocess.run([*_COMMAND, command, *keys, f"out={out}"], check=True, stdout=subprocess.DEVNULL)


def folder(subject: Subject, keys: str) -> Path:
    return RUNS / subject.name / re.sub(r"[^\w=.]+", "-", " ".join(sorted(keys.split())))[-200:]


@contextmanager
def open_bench(workers: int) -> Iterator[Bench]:
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(workers)
        try:
            yield Bench(stack, pool)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
