"""The console's state machine: what the arm is doing, at whose request, and what makes it hold."""

import math
import time
from collections import deque
from collections.abc import Callable
from enum import StrEnum

from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.errors import ConfigError

Job = Callable[[], None]


class Phase(StrEnum):
    IDLE = "idle"
    MOVING = "moving"
    """A slow move."""
    RUNNING = "running"
    PLANNING = "planning"
    STEPPING = "stepping"
    READY = "ready"
    PAUSED = "paused"
    OUTCOME = "outcome"


WAITING = (Phase.READY, Phase.PAUSED, Phase.OUTCOME)
IN_EPISODE = (Phase.RUNNING, *WAITING)


class StateMachine(Operator):
    """To the rollout loop, this is the operator.

    `serve` handles commands within a tick. A command that takes longer is queued here as the next job.
    """

    present = True

    def __init__(self, heartbeat_s: float) -> None:
        self.heartbeat_s = heartbeat_s
        self.serve: Callable[[], None] = lambda: None
        self.interrupted: Callable[[], bool] = lambda: False
        self.phase = Phase.IDLE
        self.activity = "debug"
        """The view that the last job belongs to."""
        self.notice = ""
        self.teleoperated = False
        """Whether a teleoperator drives the arm while the scene is made ready."""
        self.owner: str | None = None
        """The client that set the arm going."""
        self._heard_s = 0.0
        self._signals: deque[Signal] = deque()
        self._job: Job | None = None
        self._ending = False
        self._question: Question | None = None

    @property
    def is_called(self) -> bool:
        """Whether the episode is paused because the monitor called the operator. `notice` says why."""
        return self.phase is Phase.PAUSED and self._question is Question.CALLED

    @property
    def has_job(self) -> bool:
        return self._job is not None

    def poll(self) -> Signal | None:
        if self.should_stop():
            return Signal.STOP
        return self._signals.popleft() if self._signals else None

    def ask(self, question: Question) -> None:
        if not self._ending:
            self._question = question
            self.phase = Phase.PAUSED if question is Question.CALLED else Phase(question.value)
            self._ending = self._is_moving() and self.owner is None

    def explain_pause(self, cause: str) -> None:
        # Without an owner, not even a change of settings that was under way sets the arm going again.
        self.owner, self.notice = None, f"{cause} The arm holds until you continue."

    def should_stop(self) -> bool:
        """Handle commands, and say whether the job under way must end."""
        self.serve()
        if self.owner is not None and time.monotonic() - self._heard_s > self.heartbeat_s:
            if self._is_moving():
                self.notice = "The browser or script that started the motion went away, so the arm holds."
            self.hold()
        return self._ending or self.interrupted()

    def should_halt(self) -> bool:
        """`should_stop` for a slow move, which a pause ends too."""
        if self.poll() is not None:
            self.end()
        return self._ending

    def set_owner(self, client: str, heard_s: float) -> None:
        self.owner, self._heard_s = client, heard_s

    def note_heartbeat(self, client: str, heard_s: float | None) -> None:
        """None says that the client has disconnected."""
        if client == self.owner:
            self._heard_s = -math.inf if heard_s is None else max(self._heard_s, heard_s)

    def require(self, *phases: Phase, activity: str | None = None) -> None:
        """Refuse a command outside `phases`, or while a job of another view than `activity` is under way."""
        elsewhere = self.phase is not Phase.IDLE and activity not in (None, self.activity)
        if self.phase not in phases or elsewhere:
            doing = f"{self.phase} in {self.activity}" if elsewhere else self.phase
            raise ConfigError(f"That is not possible now: the console is {doing}.")

    def start(self, activity: str, phase: Phase, job: Job) -> None:
        """Do `job` next. An episode that is waiting ends first."""
        self._ending |= self.phase in WAITING
        self.activity, self.phase, self.notice, self._job = activity, phase, "", job

    def signal(self, signal: Signal) -> None:
        self._signals.append(signal)
        self.phase, self.notice = Phase.RUNNING, ""

    def hold(self) -> None:
        """Pause, and do not carry on before someone asks for motion again."""
        self.owner = None
        self.pause()

    def pause(self) -> None:
        if self.phase is Phase.RUNNING and not self.has_job:
            self._signals.append(Signal.PAUSE)
        elif self._is_moving():
            self.end()

    def end(self) -> None:
        self._job, self._ending = None, True

    def next_job(self) -> Job | None:
        """Call between jobs."""
        job, self._job, self._ending, self.teleoperated = self._job, None, False, False
        self._signals.clear()
        if job is None:
            self.phase, self.owner = Phase.IDLE, None
        return job

    def _is_moving(self) -> bool:
        return self.teleoperated if self.phase is Phase.READY else self.phase not in (Phase.IDLE, *WAITING)
