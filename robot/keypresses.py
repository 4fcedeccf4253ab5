"""Reading keys from the terminal without waiting for a line, on each kind of system.

Enter is "\\n" and an arrow is its ANSI sequence, whatever the system sends.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _ARROWS = {"H": "\x1b[A", "P": "\x1b[B", "M": "\x1b[C", "K": "\x1b[D"}
    _POLL_S = 0.005

    def has_terminal() -> bool:
        """`isatty` would not do, since it is true of NUL too."""
        try:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(0))
        except OSError:
            return False
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))

    def read_typed(descriptor: int, wait_s: float = 0.0, most: int = 1024) -> str | None:
        deadline_s, typed = time.monotonic() + wait_s, ""
        if not has_terminal():
            return None
        while not msvcrt.kbhit() and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)
        while msvcrt.kbhit() and len(typed) < most:
            if (key := msvcrt.getwch()) == "\x03":
                raise KeyboardInterrupt
            typed += _ARROWS.get(msvcrt.getwch(), "") if key in "\x00\xe0" else key.replace("\r", "\n")
        return typed

    def discard_typed() -> None:
        while read_typed(0):
            pass

    @contextmanager
    def single_keys() -> Iterator[None]:
        """A Windows console gives them anyway."""
        try:
            yield
        finally:
            discard_typed()

else:
    import select
    import termios
    import tty

    def has_terminal() -> bool:
        """A background job has none, since reading would suspend it."""
        try:
            return sys.stdin is not None and sys.stdin.isatty() and os.tcgetpgrp(0) == os.getpgrp()
        except OSError:  # It is a terminal, but not the controlling one, so no job control applies.
            return True

    def read_typed(descriptor: int, wait_s: float = 0.0, most: int = 1024) -> str | None:
        """Up to `most` bytes of what has been typed, or None once the input has ended."""
        if not select.select([descriptor], [], [], wait_s)[0]:
            return ""
        try:
            return os.read(descriptor, most).decode(errors="replace") or None
        except OSError:
            return None

    def discard_typed() -> None:
        """What was typed before a question is no answer to it."""
        if os.isatty(0):
            termios.tcflush(0, termios.TCIFLUSH)

    @contextmanager
    def single_keys() -> Iterator[None]:
        """Within the block, keys arrive at once and are not shown."""
        before = termios.tcgetattr(0)
        try:
            tty.setcbreak(0)
            mode = termios.tcgetattr(0)
            # Ctrl-Z and Ctrl-S would freeze the loop with the arm in mid-motion.
            mode[0] &= ~termios.IXON
            mode[6][termios.VSUSP] = bytes([os.fpathconf(0, "PC_VDISABLE")])
            termios.tcsetattr(0, termios.TCSANOW, mode)
            yield
        finally:
            with suppress(termios.error):  # After a hang-up there is nothing to restore.
                termios.tcsetattr(0, termios.TCSAFLUSH, before)
