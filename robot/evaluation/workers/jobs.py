"""What a worker is asked and what it answers, and the handle on its process."""

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.takes import Take
from policyloop.robot.errors import PolicyLoopError
from policyloop.robot.evaluation.pool import WorkerLost
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.processes import ChildProcess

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
        self._child = ChildProcess(
            "policyloop.robot.evaluation.workers.worker",
            cwd=folder if folder.is_dir() else None,
            env=limits | dict(os.environ),
        )

    def wait_until_placed(self) -> None:
        """It has a machine from the start."""

    def ask(self, job: Job) -> Answer:
        self._child.send(pickle.dumps(job))
        answer: Answer | None = None
        try:
            while answer is None:  # While its episode advances, a worker sends None as a sign of life.
                answer = pickle.loads(self._child.receive(job.silence_s))
        except TimeoutError:
            raise WorkerLost(f"A worker made no progress for {job.silence_s:g} s.") from None
        except EOFError:
            raise WorkerLost(f"A worker ended with status {self._child.process.wait()}.") from None
        if answer.policy_lost:
            raise WorkerLost(f"A worker lost its policy's process. {answer.error}")
        return answer

    def close(self) -> None:
        """It writes no file, so there is nothing to wait for. Its policy's process follows it."""
        self._child.process.kill()  # Its connection stays open, since another thread may be in `ask`.
        self._child.process.wait()
