"""A request's arrays through shared memory, between two processes on one Linux machine.

The memory is an unnamed file, so nothing is left behind however a process ends. It is sealed against
shrinking and its reader copies from it, so nothing that a client does to it can crash the server.
"""

import ctypes
import mmap
import os
import secrets
import sys
import weakref
from collections import deque
from pathlib import Path

import numpy as np

from policyloop.robot.transport.messages import Offer, WireError

_NAME = "policyloop"
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS, _SEAL_SHRINK = 1033, 1034, 2
_NONCE_BYTES = 32
_ALIGNMENT_BYTES = 64
_SPARE_BYTES = range(16 << 10, 8 << 20)
_spares: deque[mmap.mmap] = deque(maxlen=8)


class Outbox:
    """A client's memory. It holds one request's arrays."""

    def __init__(self, port: int) -> None:
        self._file = os.fdopen(_new_memory(), "r+b", buffering=0)
        self.offer = Offer(os.getpid(), self._file.fileno(), secrets.token_hex(_NONCE_BYTES // 2), port)
        self._file.write(self.offer.nonce.encode())
        self._end = _NONCE_BYTES
        self._view = memoryview(b"")

    def clear(self) -> None:
        self._end = _NONCE_BYTES

    def put(self, data: memoryview) -> int | None:
        """Returns the offset, or None if the machine's memory is too short."""
        offset = self._end + -self._end % _ALIGNMENT_BYTES
        end = offset + len(data)
        if sys.platform != "linux":
            return None
        if end > len(self._view):
            try:
                # Taken now, since a page that cannot be had later is a crash and not an error.
                os.posix_fallocate(self._file.fileno(), 0, end)
                self._view = memoryview(mmap.mmap(self._file.fileno(), end))
            except OSError:
                return None
        self._view[offset:end] = data
        self._end = end
        return offset

    def close(self) -> None:
        self._view = memoryview(b"")
        self._file.close()


def _new_memory() -> int:
    """Through the C library, since conda's builds of Python have no `os.memfd_create`."""
    flags = _CLOSE_ON_EXEC | _ALLOW_SEALING
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(_NAME.encode(), flags)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    _control(descriptor, _ADD_SEALS, _SEAL_SHRINK)
    return descriptor


def _control(descriptor: int, command: int, argument: int = 0) -> int:
    if sys.platform != "linux":
        raise OSError("Only Linux seals memory.")
    import fcntl

    return fcntl.fcntl(descriptor, command, argument)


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

    def __init__(self, descriptor: int, clients_link: Path) -> None:
        self._file, self._clients_link = os.fdopen(descriptor, "rb", buffering=0), clients_link
        self._view = memoryview(b"")

    @property
    def is_abandoned(self) -> bool:
        """Whether the client has let go of the memory, as by dying."""
        try:
            return not os.path.samestat(self._clients_link.stat(), os.fstat(self._file.fileno()))
        except OSError as error:
            return isinstance(error, FileNotFoundError | ProcessLookupError)

    def read(self, offset: int, size: int) -> memoryview:
        end = offset + size
        if end > len(self._view):
            try:
                self._view = memoryview(mmap.mmap(self._file.fileno(), end, access=mmap.ACCESS_READ))
            except (OSError, ValueError) as error:
                raise WireError(f"the shared memory has no {size} bytes at {offset}") from error
        data = _borrow(size)
        data[:] = self._view[offset:end]
        return data

    def close(self) -> None:
        self._view = memoryview(b"")
        self._file.close()


def _borrow(size: int) -> memoryview:
    """Memory that is used again once no array refers to it. New pages cost more than the copy."""
    if sys.platform != "linux" or size not in _SPARE_BYTES:
        return memoryview(bytearray(size))
    pages = _spares.popleft() if _spares else None
    if pages is None or len(pages) < size:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    array = np.frombuffer(pages, np.uint8, size)
    weakref.finalize(array, _spares.append, pages)
    return array.data


def accept(offer: Offer | None, port: int) -> Inbox | None:
    """None unless the memory is on this machine, and the client dialled `port` itself and not a relay."""
    if sys.platform != "linux" or offer is None or offer.port != port:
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
    sealed = ours and _control(descriptor, _GET_SEALS) & _SEAL_SHRINK
    if sealed and secrets.compare_digest(os.pread(descriptor, _NONCE_BYTES, 0), offer.nonce.encode()):
        return Inbox(descriptor, path)
    os.close(descriptor)
    return None


def _is_outbox(link: Path) -> bool:
    return str(link.readlink()) == f"/memfd:{_NAME} (deleted)"
