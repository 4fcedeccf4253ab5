"""Ctrl-C, SIGTERM and SIGHUP: each ends a command by unwinding it, so the arm holds and files close.

Only the main thread gets signals. On any other, the blocks here do nothing.
"""

import atexit
import gc
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from policyloop.robot.errors import Fault

_PATIENCE_S = 1.0
_AGAIN_AFTER_S = 0.02

if sys.platform == "win32":
    _STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    _signal_main_thread = signal.raise_signal
else:
    _STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def _signal_main_thread(number: int) -> None:
        """Unlike a signal to the process, this also wakes the main thread from a system call."""
        signal.pthread_kill(threading.main_thread().ident or 0, number)


_causes: list[int | None] = []
"""The signals that have asked this command to end, in order. None is a closed pipe."""


class _Interrupt(KeyboardInterrupt):
    """Unlike its parent, it takes a weak reference, and cannot make Python end itself with SIGINT."""


class _Handler:
    """Raises an interrupt, and raises it again if a library or a finaliser drops it."""

    def __init__(self) -> None:
        self.unwinding = self.closed = False

    def __call__(self, number: int, _frame: object) -> None:
        _causes.append(number)
        # A closing terminal signals twice, which must not cut the clean-up short. A second Ctrl-C may.
        if number == signal.SIGINT or not self.unwinding:
            self.unwinding = True
            raise self._watched(number)

    def _watched(self, number: int) -> _Interrupt:
        interrupt, again = _Interrupt(), threading.Timer(_AGAIN_AFTER_S, self._repeat, [number])
        weakref.finalize(interrupt, lambda: None if self.closed else again.start()).atexit = False
        return interrupt

    def _repeat(self, number: int) -> None:
        if not self.closed:
            self.unwinding = False
            _signal_main_thread(number)


@contextmanager
def interruptible() -> Iterator[None]:
    """Any of the signals makes the block raise `KeyboardInterrupt`, or the `Fault` of its clean-up."""
    if not _on_main_thread():
        yield
        return
    handler, hook = _Handler(), sys.unraisablehook
    _causes.clear()
    # A signal that is already ignored, as under nohup, stays ignored.
    usual = (signal.SIG_DFL, signal.default_int_handler)
    before = {
        number: signal.signal(number, handler) for number in _STOPS if signal.getsignal(number) in usual
    }
    sys.unraisablehook = lambda dropped: None if dropped.exc_type is _Interrupt else hook(dropped)
    try:
        yield
    except Exception as error:
        if isinstance(error, Fault) or not handler.unwinding:
            raise
        raise KeyboardInterrupt from error  # OmegaConf and imports of C code turn it into other errors.
    finally:
        handler.closed, sys.unraisablehook = True, hook
        for number, earlier in before.items():
            signal.signal(number, earlier)


def hang_up() -> None:
    """End the command because nobody reads its output, unless it is ending already."""
    if not _causes and sys.exception() is None and callable(signal.getsignal(signal.SIGTERM)):
        _causes.append(None)
        _signal_main_thread(signal.SIGTERM)


def was_hung_up() -> bool:
    return _causes[:1] == [None]


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def hasten_exit() -> None:
    """Spare Python's exit the search for garbage among large libraries, and let Ctrl-C cut it short."""
    atexit.register(gc.freeze)
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


class _StopRequest:
    """A signal handler that notes the first signal, and raises only if the block is overdue after it."""

    def __init__(self) -> None:
        self.asked = self._overdue = self._closed = False
        self._timer: threading.Timer | None = None

    def __call__(self, number: int, _frame: object) -> None:
        _causes.append(number)
        if self._closed:
            self.asked = True
        elif self._overdue:
            self._overdue = False
            raise KeyboardInterrupt
        elif not self.asked:
            self.asked, self._timer = True, threading.Timer(_PATIENCE_S, self._insist, [number])
            self._timer.daemon = True  # Starting any other thread takes a lock that the block may hold.
            self._timer.start()

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()

    def _insist(self, number: int) -> None:
        self._overdue = True
        _signal_main_thread(number)


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Lets a signal take effect between two ticks, and not in the middle of one.

    Gives a function that says whether to stop, and raises `KeyboardInterrupt` on leaving if so.
    If the block is stuck and has not left a second after the signal, it is interrupted where it is.
    """
    request = _StopRequest()
    # Python cannot restore a handler that was set outside it, which it reports as None.
    numbers = [number for number in _STOPS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, request) for number in numbers if _on_main_thread()}
    try:
        yield lambda: request.asked
    finally:
        request.close()
        for number, handler in before.items():
            signal.signal(number, handler)
    if request.asked:
        raise KeyboardInterrupt
