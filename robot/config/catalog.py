"""The configuration files on disk: a command's own files, its groups and their choices."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from policyloop.robot.errors import ConfigError

# Found beside this package and not by import, which a user's own `configs` folder could shadow.
CONFIGS = Path(__file__).resolve().parents[2] / "configs"
MISSING = "???"
WORDS = "words"
"""A command with this key takes positional words. Its comment is their part of the usage line."""


class Catalog:
    """What one command can be configured with, among the shipped files and the user's `folders`."""

    def __init__(self, command: str, folders: Sequence[Path] = ()) -> None:
        self.command = command
        self.root = CONFIGS
        self.folders = folders
        self.files = dict(self._with_includes(command))
        #: The groups in the defaults lists, each with its default choice.
        self.listed = {
            group.removeprefix("override "): choice
            for content in self.files.values()
            for entry in content.get("defaults", [])
            if isinstance(entry, dict)
            for group, choice in entry.items()
        }
        unset = [
            key
            for content in self.files.values()
            for key, value in content.items()
            if value in (None, MISSING) and (self.root / key).is_dir()
        ]
        self.groups = list(dict.fromkeys([*self.listed, *unset]))
        self.takes_words = any(WORDS in content for content in self.files.values())

    def choices(self, group: str) -> dict[str, Path]:
        """A group's files by name. Those that start with `_` are parts of others, not choices."""
        found: dict[str, Path] = {}
        for folder in (self.root, *self.folders):
            for path in sorted((folder / group).glob("[!_.]*.yaml")):
                if not found.setdefault(path.stem, path).samefile(path):
                    raise ConfigError(f"There is already a {group} named '{path.stem}'. Rename {path}.")
        return found

    def default(self, key: str) -> Any:
        """What the command's own files give a top-level key."""
        return next(content[key] for content in reversed(self.files.values()) if key in content)

    def _with_includes(self, name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """A root-level file and those it includes, in the order in which they are merged."""
        path = self.root / f"{name}.yaml"
        content = yaml.safe_load(path.read_text(encoding="utf-8")) or {}
        entries = content.get("defaults", [])
        for entry in entries if "_self_" in entries else [*entries, "_self_"]:
            if entry == "_self_":
                yield path, content
            elif isinstance(entry, str):
                yield from self._with_includes(entry)
