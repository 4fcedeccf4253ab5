"""A worker: a process that rolls out the episodes that its parent asks for."""

import logging
import pickle
import time
import traceback
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue

from omegaconf import DictConfig

from policyloop.robot.config.targets import locate
from policyloop.robot.config.wiring import LoadedPolicy, is_local, make_loop, open_devices
from policyloop.robot.control.episode import Episode
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.data.takes import TakeEncoder
from policyloop.robot.errors import ConfigError, Fault, LinkFault, PolicyLoopError
from policyloop.robot.evaluation.runner import Preview, preview
from policyloop.robot.evaluation.workers.jobs import Answer, Job
from policyloop.robot.extras import explain_missing_extras
from policyloop.robot.processes import ParentProcess
from policyloop.robot.step import Step

_PULSE_S = 0.5


class _Player:
    """Keeps the loop of the last cell, and the last policy, for the next job."""

    def __init__(self, parent: ParentProcess) -> None:
        self._parent, self._pulse_s = parent, 0.0
        self._policy = LoadedPolicy()
        self._open = ExitStack()
        self._ready: tuple[int, ControlLoop, Preview] | None = None

    def do(self, job: Job, answer: Answer) -> None:
        loop, answer.preview = self._prepare(job)
        if job.seed is None:
            return
        encoder = TakeEncoder(loop.spec, loop.instruction) if job.config.record else None
        episode = Episode(loop, job.seed, partial(self._note, encoder))
        answer.result = episode.result
        episode.run()
        answer.take = encoder.finish() if encoder else None

    def _note(self, encoder: TakeEncoder | None, step: Step) -> None:
        if encoder is not None:
            encoder.add(step)
        if time.monotonic() - self._pulse_s > _PULSE_S:
            self._pulse_s = time.monotonic()
            self._parent.send(pickle.dumps(None))

    def _prepare(self, job: Job) -> tuple[ControlLoop, Preview]:
        if self._ready is None or self._ready[0] != job.cell:
            self._ready, config = None, job.config
            self._open.close()
            self._policy.load(config)  # It loads while the simulator is imported.
            _refuse_arm_class(config)
            ends = self._open.enter_context(open_devices(config, loaded=self._policy))
            _require_simulated(ends.backend.simulated)
            loop = self._open.enter_context(make_loop(config, ends))
            self._ready = job.cell, loop, preview(loop, config.record)
        return self._ready[1:]


def _refuse_arm_class(config: DictConfig) -> None:
    """Before it is built, so that workers never compete for an arm's port."""
    if config.backend and isinstance(backend := locate(str(config.backend.get("_target_"))), type):
        _require_simulated(getattr(backend, "simulated", False))


def _require_simulated(simulated: bool) -> None:
    if not simulated:
        raise ConfigError("Workers need a simulated backend. Leave out workers= and executor=.")


class _Notices(logging.Handler):
    """Keeps what would be printed, since the parent owns the terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: list[tuple[int, str]] = []
        logging.getLogger("policyloop").addHandler(self)
        logging.getLogger("policyloop").setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self.kept.append((record.levelno, self.format(record)))


def _answer(player: _Player, job: Job, answer: Answer) -> None:
    try:
        with explain_missing_extras():
            player.do(job, answer)
    except PolicyLoopError as error:
        answer.error = (ConfigError if isinstance(error, ConfigError) else Fault)(str(error))
        answer.policy_lost = isinstance(error, LinkFault) and is_local(job.config)
    except Exception:  # noqa: BLE001 - the parent raises it
        answer.error = Fault(f"A worker failed on {job}:\n{traceback.format_exc()}")


def _work(parent: ParentProcess) -> None:
    jobs: SimpleQueue[Job] = SimpleQueue()
    parent.watch(on_message=lambda message: jobs.put(pickle.loads(message)))
    player, notices = _Player(parent), _Notices()
    while True:
        answer = Answer()
        notices.kept = answer.notices
        _answer(player, jobs.get(), answer)
        parent.send(pickle.dumps(answer))


if __name__ == "__main__":
    _work(ParentProcess())
