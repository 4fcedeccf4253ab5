"""The operator at a terminal. Keys are read from the terminal itself, so they work over SSH."""

import os
import re
import select
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from policyloop.robot.cli.display import console
from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import ConfigError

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
    Question.OUTCOME: "How did it go? s is success, f failure, r redo.",
}
_REPEAT_S = 0.7
"""Longer than a held key takes to start repeating."""
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_KEY = re.compile(r"\x1b[\[O][\d;]*[A-Za-z~]|.", re.DOTALL)


class TerminalOperator(Operator):
    """Keys that are no signal go to the teleoperator."""

    present = True

    def __init__(
        self, descriptor: int, teleoperator: Teleoperator | None, milestones: Sequence[str] = ()
    ) -> None:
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
            if key in _SIGNALS:
                self._paused = False
                self._signals.append(_SIGNALS[key])
            elif key in self._milestones or (key == "0" and self._milestones):
                self.milestone = int(key)
                console.print(f"Milestone: {self._milestones.get(key, 'none')}")
            elif self._teleoperator is not None and (news := self._teleoperator.press(key)):
                console.print(news)
        return self._signals.popleft() if self._signals else None

    def ask(self, question: Question) -> None:
        self._paused = question is Question.PAUSED
        with suppress(OSError):  # After a hang-up, the next poll stops the run.
            console.print(_PROMPTS[question], style="bold")

    def _keys(self) -> list[str]:
        if not select.select([self._descriptor], [], [], 0)[0]:
            return []
        try:
            typed = os.read(self._descriptor, 1024).decode(errors="replace")
        except OSError:
            typed = ""
        if not typed:  # The terminal is gone, and with it whoever was watching the arm.
            return ["q"]
        return [_ARROWS.get(key[-1], key) if len(key) > 1 else key.lower() for key in _KEY.findall(typed)]


def has_terminal() -> bool:
    """A background job has none, since reading would suspend it."""
    try:
        return sys.stdin is not None and sys.stdin.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is a terminal, but not the controlling one, so no job control applies.
        return True


def confirm(question: str) -> None:
    if not has_terminal():
        raise ConfigError(
            "The arm is about to move, and there is no terminal to confirm that on. "
            "In a script, add confirm=false."
        )
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed while loading is no answer.
    console.print(f"{question} [y/N] ", style="bold", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise KeyboardInterrupt


@contextmanager
def terminal_operator(
    teleoperator: Teleoperator | None, milestones: Sequence[str] = ()
) -> Iterator[Operator]:
    """The operator at this terminal, or nobody if there is none. The terminal is restored on leaving."""
    if not has_terminal():
        yield Operator()
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        mode = termios.tcgetattr(0)
        # Ctrl-Z and Ctrl-S would freeze the loop with the arm in mid-motion.
        mode[0] &= ~termios.IXON
        mode[6][termios.VSUSP] = bytes([os.fpathconf(0, "PC_VDISABLE")])
        termios.tcsetattr(0, termios.TCSANOW, mode)
        console.print(" ".join([_HELP, teleoperator.help if teleoperator else ""]).strip())
        if milestones:
            keys = ", ".join(f"{number} {name}" for number, name in enumerate(milestones, 1))
            console.print(f"Mark each milestone as it is reached: {keys}. 0 clears it.")
        yield TerminalOperator(0, teleoperator, milestones)
    finally:
        with suppress(termios.error):  # After a hang-up there is nothing to restore.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)
