"""A command's standard output and error, whose reader may go away or lack a character."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from policyloop.robot.interrupts import hang_up

_CLOSED = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class _Stream:
    """A closed pipe never raises here, since the line may come in the middle of stopping an arm.

    It ends the command as the closing of its terminal would.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, call: Callable[[], object]) -> None:
        try:
            call()
            return
        except OSError as error:
            if error.errno not in _CLOSED:
                raise
        with Path(os.devnull).open("wb") as nowhere:  # For Python's own flush at its exit, too.
            os.dup2(nowhere.fileno(), self._stream.fileno())
        hang_up()


@contextmanager
def guarded_output() -> Iterator[None]:
    if sys.stdout is None or sys.stderr is None:  # It was started with them closed.
        yield
        return
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows has 256 characters.
    with (
        redirect_stdout(cast(TextIO, _Stream(sys.stdout))) as out,
        redirect_stderr(cast(TextIO, _Stream(sys.stderr))),
    ):
        try:
            yield
        finally:
            with suppress(OSError):  # After a hang-up there is no terminal.
                out.flush()
