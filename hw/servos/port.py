"""A serial port that one process holds at a time, and that waits for replies without using the processor."""

import errno
import select
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import serial
from serial.tools.list_ports import comports

from policyloop.robot.errors import BackendFault, ConfigError


class Unplugged(BackendFault):
    """The port itself is gone."""


class Port:
    """What arrives collects in `received`."""

    def __init__(self, path: str, baud: int) -> None:
        self.path = path
        self.received = bytearray()
        self._deadline: float | None = None
        try:
            # The lock is on the device and not on its name, so it holds against a symbolic link too.
            self._serial = serial.Serial(path, baud, timeout=0, write_timeout=0, exclusive=True)
        except (OSError, ValueError, OverflowError, termios.error) as error:
            raise ConfigError(_advice(path, error)) from error
        # FTDI adapters otherwise keep replies back for 16 ms. Others have no such mode.
        with suppress(ValueError, NotImplementedError, AttributeError):
            self._serial.set_low_latency_mode(True)

    def send(self, packet: bytes) -> None:
        # A packet that a full buffer refuses is lost like any other, and shows as a missing reply.
        with self._plugged_in(), suppress(serial.SerialTimeoutException):
            self._serial.write(packet)

    def discard(self) -> None:
        self.received.clear()
        with self._plugged_in():
            self._serial.reset_input_buffer()

    def listen(self, timeout_s: float) -> None:
        """Give the calls of `fill` that follow this long, together."""
        self._deadline = time.monotonic() + timeout_s

    def fill(self) -> bool:
        """Wait for more bytes, and say whether any came.

        It looks once more after the deadline, as this process may have been the one that was late.
        """
        if self._deadline is None:
            return False
        left_s = max(self._deadline - time.monotonic(), 0.0)
        with self._plugged_in():
            ready = bool(select.select([self._serial], [], [], left_s)[0])
            if ready:
                self.received += self._serial.read(4096)
        if not ready or not left_s:
            self._deadline = None
        return ready

    def close(self) -> None:
        self._serial.close()

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            raise Unplugged(
                f"The arm on {self.path} is unplugged and cannot be held. Servos that still have power keep "
                "their last goal. Support the arm, cut its power and check the USB cable."
            ) from error


def _advice(path: str, error: Exception) -> str:
    number = getattr(error, "errno", None)
    if number in (errno.EAGAIN, errno.EBUSY):
        return f"The port {path} is in use by another program, or by another arm of this one. Stop it first."
    if number == errno.EACCES:
        return (
            f"You may not open {path}. Join the group that owns it, on most Linux systems with "
            "`sudo usermod -aG dialout $USER`, and log in again."
        )
    found = ", ".join(sorted(port.device for port in comports() if port.vid is not None)) or "none"
    problem = f"There is no port {path}" if number == errno.ENOENT else f"{path} is no usable serial port"
    return f"{problem}. USB serial ports here: {found}. Plug the arm in, or start `policyloop twin`."
