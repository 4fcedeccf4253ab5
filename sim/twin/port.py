"""The files of a twin: a link to a pseudo-terminal at PORT, PORT.json and the socket PORT.feed."""

import os
import socket
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import zmq

from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.feed import feed_path


class Port:
    """The servos' end of a serial line. Clients may open and close the other end as often as they like."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor: int | None = None
        """None while unplugged."""

    def plug(self) -> None:
        if self.descriptor is not None:
            return
        with ExitStack() as stack:
            # Keeping the clients' end open too stops the line from hanging up when a client leaves.
            near, far = os.openpty()
            stack.callback(os.close, near)
            stack.callback(os.close, far)
            tty.setraw(far)
            os.set_blocking(near, False)
            self.path.symlink_to(os.ttyname(far))
            stack.callback(_remove_link, self.path, Path(os.ttyname(far)))
            self.descriptor, self._undo = near, stack.pop_all()

    def unplug(self) -> None:
        if self.descriptor is not None:
            self.descriptor = None
            self._undo.close()

    @property
    def is_slow(self) -> bool:
        """Whether the client has chosen 57600 baud."""
        return self.descriptor is not None and termios.tcgetattr(self.descriptor)[5] == termios.B57600

    def receive(self) -> bytes:
        with suppress(BlockingIOError):
            return b"" if self.descriptor is None else os.read(self.descriptor, 4096)
        return b""

    def send(self, data: bytes) -> None:
        if data and self.descriptor is not None:
            with suppress(BlockingIOError):  # As on a wire, what nobody reads is lost.
                os.write(self.descriptor, data)


def remove_stale_files(port: Path) -> None:
    """Remove what a killed twin left at `port`. Anything else that is there is an error."""
    feed = feed_path(port)
    if feed.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1.0)
            if probe.connect_ex(str(feed.resolve())) == 0:
                raise ConfigError(f"A twin is running at {port} already. Stop it, or choose another port.")
        if port.is_symlink() and str(port.readlink()).startswith(("/dev/pts/", "/dev/ttys")):
            port.unlink()
        feed.unlink()
    for path in (port, feed):
        if os.path.lexists(path):
            raise _in_the_way(path)
    port.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def temporary_file(path: Path, content: bytes) -> Iterator[None]:
    """Keep a file at `path` within the block. It is left in place if someone has changed it."""
    if not os.path.lexists(path):
        path.write_bytes(content)
    elif not _holds(path, content):
        raise _in_the_way(path)
    try:
        yield
    finally:
        if _holds(path, content):
            path.unlink()


@contextmanager
def feed_socket(port: Path) -> Iterator[zmq.Socket[bytes]]:
    """Listen at PORT.feed. Where that path is too long for a socket, it is a link to a shorter one."""
    with ExitStack() as stack:
        path = feed_path(port).resolve()
        if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
            link, path = path, Path(stack.enter_context(TemporaryDirectory())) / "feed"
            link.symlink_to(path)
            stack.callback(_remove_link, link, path)
        stack.callback(path.unlink, missing_ok=True)
        router = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.ROUTER))
        router.setsockopt(zmq.LINGER, 0)
        router.setsockopt(zmq.SNDHWM, 4)
        router.setsockopt(zmq.ROUTER_MANDATORY, 1)  # Sending to a client that has left then fails.
        router.bind(f"ipc://{path}")
        yield router


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _remove_link(path: Path, target: Path) -> None:
    if path.is_symlink() and path.readlink() == target:
        path.unlink()


def _in_the_way(path: Path) -> ConfigError:
    return ConfigError(f"{path} exists, and the twin will not replace it. Remove it, or choose another port.")
