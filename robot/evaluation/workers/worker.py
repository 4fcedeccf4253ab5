"""A worker: a process that rolls out the episodes that its parent asks for, and the parent's handle on it."""

import logging
import os
import pickle
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue

from policyloop.robot.config.grid import label
from policyloop.robot.config.wiring import LoadedPolicy
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.encoded import EncodedEpisode, EpisodeEncoder
from policyloop.robot.errors import (
    Fault,
    LinkFault,
    PolicyLoopError,
    command_wording,
    in_command,
)
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.evaluation.runs import Run
from policyloop.robot.evaluation.workers.pool import WorkerLost
from policyloop.robot.extras import explain_missing_extras
from policyloop.robot.processes import ChildProcess, ParentProcess
from policyloop.robot.step import Step

_MODULE = "policyloop.robot.evaluation.workers.worker"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_HEARTBEAT_S = 0.5


@dataclass(frozen=True)
class Job:
    cell: int
    """Tells the run apart from all others that the workers have been given."""
    run: Run
    seed: int | None = None
    """None only checks the run."""
    wants_steps: bool = False
    in_command: bool = field(default_factory=in_command)
    """How to word errors, which a worker on another machine cannot inherit."""

    def __str__(self) -> str:
        task = "the check" if self.seed is None else f"seed {self.seed}"
        return f"{task} of {label(self.run.values)}" if self.run.values else task


@dataclass
class Answer:
    """Filled in as far as the job got."""

    preview: Preview | None = None
    result: EpisodeResult | None = None
    encoded: EncodedEpisode | None = None
    steps: list[bytes] = field(default_factory=list)
    """Each one pickled, if the job wants them."""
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
            _MODULE, cwd=folder if folder.is_dir() else None, env=limits | dict(os.environ)
        )
        self._last: Job | None = None

    def wait_until_placed(self) -> None:
        """It has a machine from the start."""

    def ask(self, job: Job) -> Answer:
        # A run may hold a policy's weights, so it is sent once, and after that only seeds are.
        is_known = self._last is not None and (self._last.cell, self._last.wants_steps) == (
            job.cell,
            job.wants_steps,
        )
        self._child.send(pickle.dumps(job.seed if is_known else job))
        self._last = job
        answer: Answer | None = None
        try:
            while answer is None:  # While its episode advances, a worker sends None as a sign of life.
                answer = pickle.loads(self._child.receive(job.run.silence_s))
        except TimeoutError:
            raise WorkerLost(f"A worker made no progress for {job.run.silence_s:g} s.") from None
        except EOFError:
            raise WorkerLost(f"A worker ended with status {self._child.process.wait()}.") from None
        if answer.policy_lost:
            raise WorkerLost(f"A worker lost its policy's process. {answer.error}")
        return answer

    def close(self) -> None:
        """It writes no file, so there is nothing to wait for. Its policy's process follows it."""
        self._child.process.kill()  # Its connection stays open, since another thread may be in `ask`.
        self._child.process.wait()


class _Worker:
    """The child's side. It keeps the loop of the last run, and the last policy, for the next job."""

    def __init__(self, parent: ParentProcess) -> None:
        self._parent, self._heartbeat_s = parent, 0.0
        self._policy, self._open = LoadedPolicy(), ExitStack()
        self._ready: tuple[int, ControlLoop, Preview] | None = None

    def answer(self, job: Job, answer: Answer) -> None:
        try:
            with command_wording(job.in_command), explain_missing_extras():
                self._roll_out(job, answer)
        except PolicyLoopError as error:
            # A class of the user's own might not unpickle in the parent, so its nearest base of ours goes.
            kind = next(each for each in type(error).__mro__ if each.__module__ == Fault.__module__)
            answer.error = kind(str(error))
            answer.policy_lost = isinstance(error, LinkFault) and self._policy.is_local
        except Exception:  # noqa: BLE001 - the parent raises it
            answer.error = Fault(f"A worker failed on {job}:\n{traceback.format_exc()}")

    def _roll_out(self, job: Job, answer: Answer) -> None:
        if self._ready is None or self._ready[0] != job.cell:
            self._ready = None
            self._open.close()
            loop = self._open.enter_context(job.run.open(self._policy))
            self._ready = job.cell, loop, job.run.preview(loop)
        _, loop, answer.preview = self._ready
        if job.seed is None:
            return

        def on_step(step: Step) -> None:
            if job.wants_steps:
                seen = step.observation  # A simulator works out its readings only when they are read.
                observation = replace(
                    seen,
                    images=dict(seen.images),
                    sensors=dict(seen.sensors),
                    privileged=dict(seen.privileged),
                )
                answer.steps.append(
                    pickle.dumps(replace(step, observation=observation, extras=dict(step.extras)))
                )
            if time.monotonic() - self._heartbeat_s > _HEARTBEAT_S:
                self._heartbeat_s = time.monotonic()
                self._parent.send(pickle.dumps(None))

        encoders = [EpisodeEncoder()] if job.run.keys.record else []
        episode = Episode(loop, job.seed, *encoders, on_step)
        answer.result = episode.result
        episode.run()
        answer.encoded = encoders[0].encoded if encoders else None


class _Notices(logging.Handler):
    """Keeps what would be printed, since the parent owns the terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: list[tuple[int, str]] = []
        logging.getLogger("policyloop").addHandler(self)
        logging.getLogger("policyloop").setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self.kept.append((record.levelno, self.format(record)))


def work() -> None:
    parent = ParentProcess()
    messages: SimpleQueue[bytes] = SimpleQueue()
    parent.watch(on_message=messages.put)
    worker, notices, job = _Worker(parent), _Notices(), pickle.loads(messages.get())
    while True:
        answer = Answer()
        notices.kept = answer.notices
        worker.answer(job, answer)
        parent.send(pickle.dumps(answer))
        message = pickle.loads(messages.get())
        job = message if isinstance(message, Job) else replace(job, seed=message)


if __name__ == "__main__":
    import_module(_MODULE).work()  # Pickles must name this module, and not `__main__`.
