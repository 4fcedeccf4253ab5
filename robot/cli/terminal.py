"""Runs at a terminal: their progress, and their operator.

Keys are read from the terminal itself, so they work over SSH.
"""

import math
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Self

from rich.progress import Progress

from policyloop.robot.cli.display import console, episode_line, offer_stop_file, progress_bar, report_run, say
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runner import needs_attendance
from policyloop.robot.evaluation.runs import Frontend, Run
from policyloop.robot.interrupts import deferred_interrupts
from policyloop.robot.keypresses import discard_typed, has_terminal, read_typed, single_keys
from policyloop.robot.step import Step
from policyloop.robot.subscriber import as_subscribers

_SIGNALS = {
    "\n": Signal.GO,
    " ": Signal.PAUSE,
    "t": Signal.TAKE_OVER,
    "s": Signal.SUCCESS,
    "f": Signal.FAILURE,
    "r": Signal.REDO,
    "q": Signal.STOP,
}
_HELP = "Keys: space pauses, s is success, f failure, r redo, t takes over or hands back, q stops."
_PROMPTS = {
    Question.READY: "Reset the scene, then press Enter to start. q stops.",
    Question.PAUSED: "Paused. Space or Enter carries on.",
    Question.CALLED: "The arm holds. Enter carries on, t takes over, s, f or r ends the episode, q stops.",
    Question.OUTCOME: "How did it go? s is success, f failure, r redo.",
}
_REPEAT_S = 0.7
"""Longer than a held key takes to start repeating."""
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_KEY = re.compile(r"\x1b[\[O][\d;]*[A-Za-z~]|.", re.DOTALL)


class Terminal(Frontend):
    """With `reports`, leaving a `with` block prints the table of whatever the last run finished.

    With `countdown_s`, a person who demonstrates gets a countdown and a cue before each episode.
    """

    def __init__(self, reports: bool = False, countdown_s: float | None = None) -> None:
        self._reports, self._countdown_s = reports, countdown_s
        self._last: tuple[Run, Results] | None = None
        self._progress = progress_bar(visible=False)

    def require_operator(self, loop: ControlLoop, scored: bool) -> None:
        if loop.teleoperator is not None and loop.teleoperator.needs_keys:
            if loop.clock.is_virtual or not has_terminal():
                raise ConfigError("teleop=keyboard needs a terminal, and clock=wall.")
        elif scored and needs_attendance(loop.backend) and not has_terminal():
            raise ConfigError(
                "Someone must reset the scene and say how each episode went, and there is no terminal to "
                "ask on. Use one (ssh -t gives one), or use `policyloop run`, which scores nothing."
            )

    @contextmanager
    def attend(
        self, loop: ControlLoop, confirm: bool, milestones: Sequence[str] = (), driver: str = ""
    ) -> Iterator[None]:
        if not loop.backend.simulated:
            if (stop := loop.robot.safety.stop) is not None:
                offer_stop_file(stop.file)
            if confirm:
                _confirm(
                    f"'{loop.spec.name}' is about to move under {driver or repr(loop.link.spec.name)}, at "
                    f"{loop.robot.motion.speed_scale:.0%} speed. "
                    "Is the area clear, and the power switch within reach?"
                )
        with ExitStack() as stack:
            if not loop.clock.is_virtual:  # The virtual clock does not keep a person's pace.
                is_cued = loop.teleoperation_only and self._countdown_s is not None
                countdown_s = (self._countdown_s or 0) * is_cued
                loop.operator = stack.enter_context(_operator(loop.teleoperator, milestones, countdown_s))
                loop.subscribers += as_subscribers([_cue] * is_cued)
            yield

    def defer_interrupts(self) -> AbstractContextManager[Callable[[], bool]]:
        return deferred_interrupts()

    def show(self, run: Run, results: Results) -> None:
        has_bar, done = run.scored and results.setup.clock == "virtual", len(results.episodes)
        if self._last is None or self._last[0] is not run:
            self._progress = progress_bar(visible=has_bar)
            self._progress.start()
            self._bar = self._progress.add_task(run.out.name, total=run.keys.episodes, completed=done)
        elif has_bar:
            self._progress.update(self._bar, completed=done)
        else:
            say(episode_line(results.episodes[-1]))
        self._last = run, results
        if run.keys.episodes is not None and done >= run.keys.episodes:
            self._stop_bar()

    def progress_bar(self) -> Progress:
        return progress_bar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_bar()
        if self._reports and self._last is not None:
            report_run(self._last[1], self._last[0].out)

    def _stop_bar(self) -> None:
        if self._progress.live.is_started:
            with suppress(OSError):  # After a hang-up there is no terminal.
                self._progress.stop()


class TerminalOperator(Operator):
    """Keys that are no signal go to the teleoperator."""

    present = True

    def __init__(
        self,
        descriptor: int,
        teleoperator: Teleoperator | None,
        milestones: Sequence[str] = (),
        countdown_s: float = 0,
    ) -> None:
        self._countdown_s, self._counts_down = countdown_s, False
        self._start_s: float | None = None
        """When the countdown that is running will end."""
        self._announced = 0
        self._milestones = {str(number): name for number, name in enumerate(milestones, 1)}
        self._descriptor = descriptor
        self._teleoperator = teleoperator
        self._signals: deque[Signal] = deque()
        self._paused = False
        self._space_s = 0.0

    def poll(self) -> Signal | None:
        for key in self._keys():
            if key == " ":
                # Someone who holds or hammers the key wants the arm still. A pause is never ignored.
                before_s, self._space_s = self._space_s, time.monotonic()
                if self._paused and self._space_s - before_s < _REPEAT_S:
                    continue
            if self._counts_down and key in ("\n", " "):
                self._toggle_countdown(key)
            elif key in _SIGNALS:
                self._paused = False
                self._signals.append(_SIGNALS[key])
            elif key in self._milestones or (key == "0" and self._milestones):
                self.milestone = int(key)
                console.print(f"Milestone: {self._milestones.get(key, 'none')}")
            elif self._teleoperator is not None and (news := self._teleoperator.press(key)):
                console.print(news)
        return self._signals.popleft() if self._signals else self._count_down()

    def ask(self, question: Question) -> None:
        self._counts_down, self._start_s = question is Question.READY and self._countdown_s > 0, None
        self._paused = question is Question.PAUSED
        with suppress(OSError):  # After a hang-up, the next poll stops the run.
            console.print(_PROMPTS[question], style="bold")
            if question is Question.CALLED:
                console.bell()

    def _toggle_countdown(self, key: str) -> None:
        if key == "\n" and self._start_s is None:
            self._start_s, self._announced = time.monotonic() + self._countdown_s, 0
        elif key == " " and self._start_s is not None:
            self.ask(Question.READY)

    def _count_down(self) -> Signal | None:
        if self._start_s is None:
            return None
        if (left := math.ceil(self._start_s - time.monotonic())) <= 0:
            self._counts_down, self._start_s = False, None
            return Signal.GO
        if left != self._announced:
            self._announced = left
            say(f"Recording in {left}")
        return None

    def _keys(self) -> list[str]:
        if (
            typed := read_typed(self._descriptor)
        ) is None:  # The terminal is gone, and with it whoever was watching the arm.
            return ["q"]
        return [_ARROWS.get(key[-1], key) if len(key) > 1 else key.lower() for key in _KEY.findall(typed)]


def _cue(step: Step) -> None:
    """The bell is for someone whose eyes are on the arm."""
    if step.tick == 0:
        with suppress(OSError):
            console.print("Recording. s ends it as a success, f as a failure, and r drops it.", style="bold")
            console.bell()


def _confirm(question: str) -> None:
    if not has_terminal():
        raise ConfigError(
            "The arm is about to move, and there is no terminal to confirm that on. "
            "In a script, add confirm=false."
        )
    discard_typed()
    console.print(f"{question} [y/N] ", style="bold", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise KeyboardInterrupt


@contextmanager
def _operator(
    teleoperator: Teleoperator | None, milestones: Sequence[str], countdown_s: float
) -> Iterator[Operator]:
    """The operator at this terminal, if there is one. The terminal is restored on leaving."""
    if not has_terminal():
        yield Operator()
        return
    with single_keys():
        console.print(" ".join([_HELP, teleoperator.help if teleoperator else ""]).strip())
        if milestones:
            keys = ", ".join(f"{number} {name}" for number, name in enumerate(milestones, 1))
            console.print(f"Mark each milestone as it is reached: {keys}. 0 clears it.")
        yield TerminalOperator(0, teleoperator, milestones, countdown_s)
