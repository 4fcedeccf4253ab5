"""Asking someone at a terminal to do something, as setting up and calibrating an arm do."""

import sys
import time
from collections.abc import Callable

from rich.console import Console, RenderableType
from rich.live import Live

from policyloop.robot.errors import ConfigError
from policyloop.robot.keypresses import discard_typed, has_terminal, read_typed

_POLL_S = 0.02
_SCRIPT_TIMEOUT_S = 60.0


class Dialogue:
    """A script may give the answers through a pipe."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)

    def say(self, text: RenderableType) -> None:
        self._console.print(text, soft_wrap=isinstance(text, str))

    def ask(self, request: str, show: Callable[[], RenderableType] = str) -> None:
        """Wait for Enter. `show` is called 50 times a second meanwhile, and what it returns is displayed."""
        discard_typed()
        self.say(f"\n{request} Then press Enter.")
        with Live(show(), console=self._console, auto_refresh=False) as display:
            _read_line(lambda: display.update(show(), refresh=True))
            display.update(show())

    def ask_text(self, question: str) -> str:
        discard_typed()
        self._console.print(f"\n{question} ", soft_wrap=True, end="")
        return (sys.stdin.readline() if has_terminal() else _read_line(lambda: None)).strip()


def _read_line(meanwhile: Callable[[], None]) -> str:
    """One key at a time, so that a script's later answers stay in the pipe."""
    nobody = ConfigError("This needs someone to press Enter, and no key came. Run it in a terminal.")
    try:
        keyboard = sys.stdin.fileno()
    except (AttributeError, ValueError, OSError):
        raise nobody from None
    line, deadline_s = "", time.monotonic() + _SCRIPT_TIMEOUT_S
    while (key := read_typed(keyboard, _POLL_S, most=1)) != "\n":
        if key is None or (time.monotonic() > deadline_s and not sys.stdin.isatty()):
            raise nobody
        line += key
        meanwhile()
    return line
