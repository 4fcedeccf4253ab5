"""What a command can be configured with: its files, groups and choices, and the help text that lists them.

Neither Hydra nor the command is imported here, so that `--help` answers at once.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from policyloop.robot.errors import ConfigError

# Found beside this package and not by import, which a user's own `configs` folder could shadow.
CONFIGS = Path(__file__).resolve().parents[2] / "configs"
MISSING = "???"
WORDS = "words"
"""A command with this key takes positional words. Its comment is their part of the usage line."""
_KEY_LINE = re.compile(r"(?P<indent> *)(?P<key>\w+):(?P<value>.*?)(?:\s#\s*(?P<comment>.*))?")
_COLUMN = 30
_SWEEP = {"-m, --multirun": "Sweep over comma-separated values, such as strategy=sync,rtc"}
_OPTIONS = {
    "--config FILE": "Read keys from your own YAML file. The command line wins over it",
    "--config-dir DIR": "Add your own choices, such as DIR/policy/mine.yaml for policy=mine",
}


def commands() -> list[str]:
    """Each has a file of its name. `loop.yaml` is the part that several of them share."""
    return sorted(path.stem for path in CONFIGS.glob("[!_]*.yaml") if path.stem != "loop")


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

    def available(self, choices: Mapping[str, str]) -> dict[str, str]:
        """Those of a saved run's `choices` that are here. Another may have come from a `--config-dir`."""
        return {
            group: name
            for group, name in choices.items()
            if group in self.groups and name in self.choices(group)
        }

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


def command_help(command: str) -> str:
    """The description and examples of `command`, then its keys, its groups and the options."""
    catalog = Catalog(command)
    keys = _keys(catalog)
    start = f"{command} {keys.pop(f'{WORDS}=[]', '')}".rstrip()
    sections = [
        f"usage: policyloop {start} [key=value ...] [--config FILE] [--config-dir DIR]",
        _docstring(f"policyloop.robot.cli.{command}"),
        _table("Keys, with their defaults:", keys),
        *(_group(catalog, group) for group in catalog.groups),
        _table("Options:", (_SWEEP if command == "eval" else {}) | _OPTIONS),
    ]
    return "\n\n".join(section for section in sections if section)


def _docstring(module: str) -> str:
    """Read without importing the module, which may take seconds or need an extra."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) or ""


def _keys(catalog: Catalog) -> dict[str, str]:
    values: dict[str, str] = {}
    comments: dict[str, str] = {}
    for path in catalog.files:
        for key, value, comment in _key_lines(path):
            values[key] = "(required)" if value == MISSING else value
            comments[key] = comment or comments.get(key, "")
    return {
        f"{key}={value}" if value else key: comments[key]
        for key, value in values.items()
        if (value or comments[key]) and key not in catalog.groups and not key.endswith("_")
    }


def _key_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """The dotted key, the value and the trailing comment of each `key: value` line."""
    parents: dict[int, str] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if match := _KEY_LINE.fullmatch(line):
            indent = len(match["indent"])
            parents = {depth: key for depth, key in parents.items() if depth < indent}
            parents[indent] = match["key"]
            yield ".".join(parents.values()), match["value"].strip(), match["comment"] or ""


def _group(catalog: Catalog, group: str) -> str:
    default = catalog.listed.get(group)
    title = (
        f"Choices of {group}:" if default in (None, MISSING) else f"Choices of {group} (default {default}):"
    )
    return _table(title, {f"{group}={name}": _summary(path) for name, path in catalog.choices(group).items()})


def _summary(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")


def _table(title: str, rows: dict[str, str]) -> str:
    lines = [f"  {name:<{_COLUMN - 4}}  {explanation}".rstrip() for name, explanation in rows.items()]
    return "\n".join([title, *lines]) if lines else ""
