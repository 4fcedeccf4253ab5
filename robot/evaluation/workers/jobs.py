"""What a worker is asked and what it answers, and the handle on its process."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.takes import Take
from policyloop.robot.errors import PolicyLoopError
from policyloop.robot.evaluation.pool import WorkerLost
from policyloop.robot.evaluation.runner import Preview

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


@dataclass(frozen=True)
class Job:
    cell: int
    label: str
    config: DictConfig
    seed: int | None = None
    """None only checks the cell."""
    silence_s: float | None = None
    """A worker that gives no sign of life for this long counts as lost."""

    def __str__(self) -> str:
        task = "the check" if self.seed is None else f"seed {self.seed}"
        return f"{task} of {self.label}" if self.label else task


@dataclass
class Answer:
    """Filled in as far as the job got."""

    preview: Preview | None = None
    result: EpisodeResult | None = None
    take: Take | None = None
    error: PolicyLoopError | None = None
    policy_lost: bool = False
    """The worker's own policy process is gone, so the worker is of no more use."""
    notices: list[tuple[int, str]] = field(default_factory=list)
    """The level and the text of what was logged."""


class WorkerProcess:
    """A worker that uses `cores` cores, and reads relative paths from `folder` if this machine has it."""

    def __init__(self, cores: int, folder: Path) -> None:
        # llvmpipe counts threads beside the one that calls it. What the user has set is left alone.
        limits = dict.fromkeys(_THREAD_LIMITS, str(cores)) | {"LP_NUM_THREADS": str(cores * (cores > 1))}
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "policyloop.robot.evaluation.workers.worker",
                    str(theirs.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=folder if folder.is_dir() else None,
                env=limits | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the parent, which ends its workers.
            )
        self._line = Connection(ours.detach())

    def wait_until_placed(self) -> None:
        """It has a machine from the start."""

    def ask(self, job: Job) -> Answer:
        with suppress(EOFError, OSError):
            self._line.send(job)
            answer = self._hear(job.silence_s)
            if answer.policy_lost:
                raise WorkerLost(f"A worker lost its policy's process. {answer.error}")
            return answer
        raise WorkerLost(f"A worker ended with status {self._process.wait()}.")

    def _hear(self, silence_s: float | None) -> Answer:
        """While its episode advances, a worker sends None as a sign of life."""
        while self._line.poll(silence_s):
            answer: Answer | None = self._line.recv()
            if answer is not None:
                return answer
        raise WorkerLost(f"A worker made no progress for {silence_s:g} s.")

    def close(self) -> None:
        """It writes no file, so there is nothing to wait for. Its policy's process follows it."""
        self._process.kill()
        self._process.wait()
