"""Asking Linux to wake the loop first. It needs no privilege, and a refusal only leaves more jitter."""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress
from pathlib import Path

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
"""The system call's number, since C libraries before 2025 have no wrapper for it."""
_SLICE_NS = 500_000
_NOT_FOR_CHILDREN = 1
_THIS_PROCESS, _BELOW_NORMAL = -1, 0x4000


def wake_promptly() -> None:
    """Give this thread a short time slice. From Linux 6.12, it then pre-empts those with the usual one."""
    # A 32-bit Python on a 64-bit kernel, as on many a Raspberry Pi, numbers its calls differently.
    call = _SCHED_SETATTR.get(platform.machine()) if sys.maxsize > 2**32 else None
    if sys.platform != "linux" or call is None or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return  # A real-time policy that the user set is better still.
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    flags = _NOT_FOR_CHILDREN if niceness >= 0 else 0
    attributes = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, flags, niceness, 0, _SLICE_NS, 0, 0)
    ctypes.CDLL(None).syscall(call, 0, attributes, 0)


def give_way(niceness: int) -> None:
    """For a process in a session of its own, which Linux may weigh as a group whatever its own niceness."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(_THIS_PROCESS), _BELOW_NORMAL)
    else:
        os.nice(niceness)
        if os.getsid(0) == os.getpid():
            with suppress(OSError):
                Path("/proc/self/autogroup").write_text(str(niceness))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
