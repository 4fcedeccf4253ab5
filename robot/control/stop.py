"""The external stop input. It is kept in a file, so that it outlasts the run that it stopped."""

from pathlib import Path
from typing import Protocol

from policyloop.robot.errors import ConfigError, Stopped

DEFAULT_FILE = Path("~/.cache/policyloop/STOP")


class Switch(Protocol):
    def pressed(self) -> bool:
        """Whether it has been pressed since the last call. It never waits."""


class StopInput:
    """Asserted while `file` exists. Any process may create it, and so does a press of `pedal`."""

    def __init__(self, file: Path | str = DEFAULT_FILE, pedal: Switch | None = None) -> None:
        self.file = Path(file).expanduser()
        if self.file.is_dir():
            raise ConfigError(f"stop_file must name a file, and {self.file} is a folder.")
        self._pedal = pedal
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot use {error.filename} for stop_file: {error.strerror}.") from error

    def check(self) -> None:
        if self._pedal is not None and self._pedal.pressed():
            self.file.touch()
        if self.file.exists():
            raise Stopped(f"The stop input is set. When it is safe to move again, clear it: rm {self.file}")
