"""An exclusive lock on a folder. It makes no file, and the system lifts it however its holder ends."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_RETRY_S = 0.02


@contextmanager
def lock_folder(folder: Path, wait_s: float = 0.0) -> Iterator[None]:
    """Hold an existing folder. Raises `BlockingIOError` if someone else still holds it after `wait_s`."""
    deadline = time.monotonic() + wait_s
    while True:
        try:
            release = _acquire(folder)
            break
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_RETRY_S)
    try:
        yield
    finally:
        release()


if sys.platform == "win32":
    import ctypes
    import hashlib

    _ALREADY_EXISTS = 183

    def _acquire(folder: Path) -> Callable[[], object]:
        """Windows cannot lock a folder, so whoever creates the mutex that is named after it holds it."""
        name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve(strict=True)))).hexdigest()
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateMutexW.restype = ctypes.c_void_p
        if not (handle := kernel.CreateMutexW(None, False, f"Global\\policyloop-{name}")):
            raise ctypes.WinError(ctypes.get_last_error())
        release = partial(kernel.CloseHandle, ctypes.c_void_p(handle))
        if ctypes.get_last_error() == _ALREADY_EXISTS:
            release()
            raise BlockingIOError
        return release

else:
    import fcntl

    def _acquire(folder: Path) -> Callable[[], object]:
        """Every release takes `flock` on the folder itself, so that they exclude each other."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException:
            os.close(descriptor)
            raise
        return partial(os.close, descriptor)
