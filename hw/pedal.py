"""A USB foot pedal, read as a Linux input device."""

import os
import struct
import sys
from pathlib import Path

from policyloop.robot.errors import BackendFault, ConfigError

_EVENT = struct.Struct("llHHi")  # struct input_event: seconds, microseconds, type, code, value.
_EV_KEY = 1
_EVENTS_LOST = (0, 3)  # EV_SYN, SYN_DROPPED
_EVIOCGRAB = 0x40044590
_DEVICES = Path("/dev/input/by-id")


class Pedal:
    """Any key of the device at `path` counts. Its keystrokes reach no other program meanwhile."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser()
        self._descriptor: int | None = None
        self._unread: bytes = b""
        if sys.platform != "linux":
            raise ConfigError("A pedal works only on Linux. Use the stop file, or the space bar.")
        import fcntl

        if not (self._path.is_char_device() or self._path.is_fifo()):
            found = ", ".join(map(str, sorted(_DEVICES.glob("*-event-*")))) or "none"
            raise ConfigError(f"There is no pedal at {self._path}. Input devices plugged in: {found}.")
        try:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            if self._path.is_char_device():  # A pedal poses as a keyboard, and would type into the terminal.
                fcntl.ioctl(self._descriptor, _EVIOCGRAB, 1)
        except OSError as error:
            self.close()
            raise ConfigError(
                f"Cannot use the pedal at {self._path}: {error.strerror}. It must be an event device under "
                f"{_DEVICES} that no other program holds, and you may need to join the group 'input'."
            ) from error

    def pressed(self) -> bool:
        """Whether it went down, or repeated while held, since the last call. Never waits."""
        data = self._unread + self._drain()
        whole = len(data) - len(data) % _EVENT.size
        self._unread = data[whole:]
        return any(
            (kind == _EV_KEY and value > 0) or (kind, code) == _EVENTS_LOST  # A lost one may be a press.
            for _, _, kind, code, value in _EVENT.iter_unpack(data[:whole])
        )

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _drain(self) -> bytes:
        data, cause = b"", None
        try:
            while self._descriptor is not None and (more := os.read(self._descriptor, 64 * _EVENT.size)):
                data += more
        except BlockingIOError:
            return data
        except OSError as error:
            cause = error
        raise BackendFault(
            f"The pedal at {self._path} is unplugged, so it could not stop the arm. Check its cable."
        ) from cause
