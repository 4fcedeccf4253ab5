"""What a command can be configured with: its files, groups and choices, and the help text that lists them.

Neither Hydra nor the command is imported here, so that `--help` answers at once.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_text, read_yaml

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
        self.finds_ports = command in ("setup", "cameras")
        """Whether it does without the port or the address that an arm otherwise requires."""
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

    @property
    def keys(self) -> set[str]:
        """The top-level ones, with the groups."""
        return {*self.groups, *(key for content in self.files.values() for key in content)}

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


def command_help(command: str, arguments: Sequence[str] = ()) -> str:
    """The description and examples of `command`, its keys, its groups and the options.

    The keys of the groups that `arguments` choose come last, where they are seen without scrolling.
    """
    catalog, chosen = _chosen(command, [word for word in arguments if word not in ("-h", "--help")])
    keys = _rows((line for path in catalog.files for line in _key_lines(path)), skipped=catalog.groups)
    start = f"{command} {keys.pop(f'{WORDS}=[]', '')}".rstrip()
    sections = [
        f"usage: policyloop {start} [key=value ...] [--config FILE] [--config-dir DIR]",
        _docstring(f"policyloop.robot.cli.{command}"),
        _table("Keys, with their defaults:", keys),
        *(_group(catalog, group) for group in catalog.groups),
        _table("Options:", (_SWEEP if command == "eval" else {}) | _OPTIONS),
        *(_group_keys(catalog, group, name) for group, name in chosen.items()),
        "" if chosen or not catalog.groups else "To see a choice's keys, put it before --help.",
    ]
    return "\n\n".join(section for section in sections if section)


def _chosen(command: str, arguments: list[str]) -> tuple[Catalog, dict[str, str]]:
    if not arguments:
        return Catalog(command), {}
    from policyloop.robot.config import draft, overrides, userfile  # They import Hydra.

    words = [word for word in arguments if word not in overrides.SWEEP_OPTIONS]
    line = overrides.parse_arguments(words, takes_words=True)
    catalog, file = Catalog(command, line.folders), userfile.load(line.file) if line.file else None
    named = ({} if file is None else file.values | file.choices) | dict(line.overrides)
    return catalog, {
        group: draft.choose(catalog, group, name.partition(",")[0])
        for group in catalog.groups
        if isinstance(name := named.get(group), str) and not name.startswith("{")
    }


def _group_keys(catalog: Catalog, group: str, name: str) -> str:
    rows = _rows(_choice_lines(catalog, catalog.choices(group)[name], group), skipped=[group])
    return _table(f"Keys of {group}={name}, with their defaults:", rows) or f"{group}={name} has no keys."


def _choice_lines(catalog: Catalog, path: Path, key: str) -> Iterator[tuple[str, str, str]]:
    """As `_key_lines`, for a choice that lands under `key`, after the files that it includes."""
    text = read_text(path)
    for entry in read_yaml(path, lambda _: False).content.get("defaults", []) if "defaults:" in text else []:
        name, _, place = str(entry).partition("@")
        beside = [folder / f"{name}.yaml" for folder in (path.parent, catalog.root / path.parent.name)]
        if included := next(filter(Path.is_file, beside), None):
            yield from _choice_lines(catalog, included, f"{key}.{place}".rstrip("."))
    prefix = "" if "@package _global_" in text else f"{key}."
    yield from ((prefix + own, value, note) for own, value, note in _key_lines(path) if own != "defaults")


def _docstring(module: str) -> str:
    """Read without importing the module, which may take seconds or need an extra."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) or ""


def _rows(lines: Iterable[tuple[str, str, str]], skipped: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    comments: dict[str, str] = {}
    for key, value, comment in lines:
        values[key] = "(required)" if value == MISSING else value
        comments[key] = comment or comments.get(key, "")
    return {
        f"{key}={value}" if value else key: comments[key]
        for key, value in values.items()
        if (value or comments[key]) and key not in skipped and not key.endswith("_")
    }


def _key_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """The dotted key, the value and the trailing comment of each `key: value` line."""
    parents: dict[int, str] = {}
    for line in read_text(path).splitlines():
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
    lines = read_text(path).splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")


def _table(title: str, rows: dict[str, str]) -> str:
    lines = [f"  {name:<{_COLUMN - 4}}  {explanation}".rstrip() for name, explanation in rows.items()]
    return "\n".join([title, *lines]) if lines else ""
