"""Ctrl-C, SIGTERM and SIGHUP: each ends a command by unwinding it, so the arm holds and files close."""

import atexit
import gc
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from policyloop.robot.errors import Fault

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_S = 1.0
_AGAIN_AFTER_S = 0.02


class _Interrupt(KeyboardInterrupt):
    """Unlike its parent, it takes a weak reference, and cannot make Python end itself with SIGINT."""


class _Handler:
    """Raises an interrupt, and raises it again if a library or a finaliser drops it."""

    def __init__(self) -> None:
        self.unwinding = self.closed = False

    def __call__(self, number: int, _frame: object) -> None:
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
            signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextmanager
def interruptible() -> Iterator[None]:
    """Any of the signals makes the block raise `KeyboardInterrupt`, or the `Fault` of its clean-up."""
    handler, hook = _Handler(), sys.unraisablehook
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


def hasten_exit() -> None:
    """Spare Python's exit the search for garbage among large libraries, and let Ctrl-C cut it short."""
    atexit.register(gc.freeze)
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Lets a signal take effect between two ticks, and not in the middle of one.

    Gives a function that says whether to stop, and raises `KeyboardInterrupt` on leaving if so.
    If the block is stuck and has not left a second after the signal, it is interrupted where it is.
    """
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        if not asked:
            asked = True
            signal.setitimer(signal.ITIMER_REAL, _PATIENCE_S)

    before = {
        number: signal.signal(number, ask) for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN
    }
    before[signal.SIGALRM] = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        yield lambda: asked
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler)
    if asked:
        raise KeyboardInterrupt
