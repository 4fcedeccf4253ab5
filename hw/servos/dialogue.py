"""Asking the user to do something and press Enter, with or without a terminal."""

import os
import select
import sys
import termios
import time
from collections.abc import Callable

from rich.console import Console, RenderableType
from rich.live import Live

from policyloop.robot.errors import ConfigError

_POLL_S = 0.02
_SCRIPT_TIMEOUT_S = 60.0


class Dialogue:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def ask(self, request: str, show: Callable[[], RenderableType] = str) -> None:
        """Wait for Enter. `show` is called 50 times a second meanwhile, and what it returns is displayed."""
        try:
            keyboard = sys.stdin.fileno()
        except (AttributeError, ValueError, OSError):
            raise _nobody_there() from None
        if os.isatty(keyboard):  # A key that was pressed twice must not answer the next question too.
            termios.tcflush(keyboard, termios.TCIFLUSH)
        deadline = float("inf") if os.isatty(keyboard) else time.monotonic() + _SCRIPT_TIMEOUT_S
        self.say(f"\n{request} Then press Enter.")
        with Live(show(), console=self._console, auto_refresh=False) as display:
            while not _entered(keyboard):
                if time.monotonic() > deadline:
                    raise _nobody_there()
                display.update(show(), refresh=True)
            display.update(show())


def _entered(keyboard: int) -> bool:
    if not select.select([keyboard], [], [], _POLL_S)[0]:
        return False
    if not (key := os.read(keyboard, 1)):
        raise _nobody_there()
    return key == b"\n"


def _nobody_there() -> ConfigError:
    return ConfigError("Calibrating needs someone to press Enter, and no key came. Run it in a terminal.")
