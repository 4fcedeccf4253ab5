"""Large arrays through shared memory, between two processes on one Linux machine.

The memory is an unnamed file, so nothing is left behind however a process ends. Its reader copies from it
and never maps it, so a client that shrinks or rewrites it cannot crash the server.
"""

import ctypes
import os
import secrets
import sys
from pathlib import Path

import numpy as np

from robot.transport.messages import Offer, WireError

_NAME = "policyloop"
_CLOSE_ON_EXEC = 1
_NONCE_BYTES = 32
SMALLEST_BYTES = 16 << 10
"""Below this, a frame is quicker."""


class Outbox:
    """A client's memory. It holds one request's arrays."""

    def __init__(self, port: int) -> None:
        self._file = os.fdopen(_new_memory(), "r+b", buffering=0)
        self.offer = Offer(os.getpid(), self._file.fileno(), secrets.token_hex(_NONCE_BYTES // 2), port)
        self._file.write(self.offer.nonce.encode())
        self._end = _NONCE_BYTES

    def clear(self) -> None:
        self._end = _NONCE_BYTES

    def put(self, data: memoryview) -> int | None:
        """Returns the offset, or None if the machine's memory is too short."""
        offset = self._end
        try:
            if os.pwrite(self._file.fileno(), data, offset) != len(data):
                return None
        except OSError:
            return None
        self._end += len(data)
        return offset

    def close(self) -> None:
        self._file.close()


def _new_memory() -> int:
    """Through the C library, since conda's builds of Python have no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(_NAME.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return descriptor


def new_outbox(endpoint: str) -> Outbox | None:
    """None where there is no such memory: outside Linux, with an old C library, and in some sandboxes."""
    try:
        return Outbox(port_of(endpoint)) if sys.platform == "linux" else None
    except (OSError, AttributeError):
        return None


def port_of(endpoint: str) -> int:
    return int(endpoint.rpartition(":")[2]) if endpoint.startswith("tcp://") else 0


class Inbox:
    """A server's view of one client's outbox."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "rb", buffering=0)

    def read(self, offset: int, size: int) -> memoryview:
        data = np.empty(size, np.uint8).data
        if os.preadv(self._file.fileno(), [data], offset) != size:
            raise WireError(f"the shared memory has no {size} bytes at {offset}")
        return data

    def close(self) -> None:
        self._file.close()


def accept(offer: Offer | None, port: int) -> Inbox | None:
    """None unless the memory is on this machine, and the client dialled `port` itself and not a relay."""
    if offer is None or offer.port != port:
        return None
    path = Path(f"/proc/{offer.pid}/fd/{offer.descriptor}")
    try:
        # Checked before opening, which could disturb a device, and after, in case it was swapped.
        if not _is_outbox(path):
            return None
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:  # Another machine, user or container. The arrays then travel as frames.
        return None
    ours = _is_outbox(Path(f"/proc/self/fd/{descriptor}"))
    if ours and secrets.compare_digest(os.pread(descriptor, _NONCE_BYTES, 0), offer.nonce.encode()):
        return Inbox(descriptor)
    os.close(descriptor)
    return None


def _is_outbox(link: Path) -> bool:
    return str(link.readlink()) == f"/memfd:{_NAME} (deleted)"
