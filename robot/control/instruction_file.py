"""How a planner in another process changes the instruction: it rewrites a text file."""

from pathlib import Path

from policyloop.robot.errors import ConfigError, PolicyFault
from policyloop.robot.files import read_text


class InstructionFile:
    """The file need not exist yet. While it is missing or empty, the instruction stays as it is."""

    def __init__(self, path: Path | str) -> None:
        self._path = Path(path).expanduser()
        if self._path.is_dir() or not self._path.parent.is_dir():
            raise ConfigError(f"instruction_file must name a file in a folder that exists, not {self._path}.")
        self.last_read: tuple[int, str] | None = None
        """When the file was written and what it held."""

    def read_news(self) -> str:
        """Its text if it was written since the last call, and otherwise nothing."""
        try:
            found = self._path.stat().st_mtime_ns, read_text(self._path).strip()
        except FileNotFoundError:
            return ""
        except (ConfigError, OSError) as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return ""
            raise PolicyFault(str(error)) from error
        is_new, self.last_read = found != self.last_read, found
        return found[1] if is_new else ""
