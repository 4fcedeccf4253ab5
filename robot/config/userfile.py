"""The file behind `--config`: a user's own YAML, or a configuration that a run saved."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from policyloop.robot.config.text import escape, is_text, map_scalars
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import CONFIG_FORMAT, CONFIG_HEADER, is_saved_config, read_text
from policyloop.robot.spelling import fold_names
from policyloop.robot.yaml_files import dump_yaml, parse_yaml

_HEADING = re.compile(r"^(\w+):[ \t]*(?:#.*)?$", re.MULTILINE)


@dataclass
class UserFile:
    """A file's keys, and the groups that its `defaults` list chooses."""

    values: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    saved: bool = False  # Written by `dump`, so every node in it is complete.
    blank: set[str] = field(default_factory=set)  # Keys with nothing after or under them, not even `null`.


def dump(values: dict[str, Any]) -> str:
    """Resolved `values` as YAML that `load` reads back unchanged."""
    escaped = map_scalars(lambda key, value: value if is_text(key) else _literal(value), values)
    return f"{CONFIG_HEADER}{CONFIG_FORMAT}\n{dump_yaml(escaped)}"


def load(path: Path) -> UserFile:
    """Read a file, whatever its byte order mark, line ends and tabs."""
    saved = is_saved_config(text := read_text(path), path)
    if not saved:
        text = text.replace("\xa0", " ")  # Text from a web page has no-break spaces.
    content = parse_yaml(text, path, is_text)
    try:
        values = fold_names(content, {str(key).lower() for key in content})
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error
    blank = {key for key in map(str.lower, _HEADING.findall(text)) if values.get(key) is None}
    choices = _defaults(values.pop("defaults", None) or [], path)
    values = map_scalars(lambda key, value: _literal(value) if is_text(key) else value, values)
    return UserFile(values, choices, saved, blank)


def _defaults(entries: Any, path: Path) -> dict[str, str]:
    if not isinstance(entries, list) or not all(isinstance(e, dict) or e == "_self_" for e in entries):
        raise ConfigError(f"'defaults' in {path} must list choices, such as '- strategy: sync'.")
    return {
        str(group).lower().removeprefix("override ").lstrip("/"): str(choice)
        for entry in entries
        if entry != "_self_"
        for group, choice in entry.items()
    }


def _literal(value: Any) -> Any:
    return escape(value) if isinstance(value, str) else value
