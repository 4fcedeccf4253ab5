"""The file behind `--config`: a user's own YAML, or a configuration that a run saved."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from robot.cli.text import escape, is_text, map_scalars
from robot.errors import ConfigError
from robot.files import CONFIG_FORMAT, CONFIG_HEADER, is_saved_config, read_text


@dataclass
class UserFile:
    """A file's keys, and the groups that its `defaults` list chooses."""

    values: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    saved: bool = False  # Written by `dump`, so every node in it is complete.


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Keep text keys as written, where YAML would read 007 as 7, and refuse repeated keys."""
        names = [key.value for key, _ in node.value]
        for key, value in node.value:
            if names.count(key.value) > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' appears twice", problem_mark=key.start_mark
                )
            is_scalar = isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null")
            if is_scalar and (is_text(key.value) or value.tag.endswith(":timestamp")):
                value.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """010 is ten, where YAML 1.1 would read it as octal."""
        return int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("+-0123456789")
)


def dump(values: dict[str, Any]) -> str:
    """Resolved `values` as YAML that `load` reads back unchanged."""
    escaped = map_scalars(lambda key, value: value if is_text(key) else _literal(value), values)
    return f"{CONFIG_HEADER}{CONFIG_FORMAT}\n{yaml.safe_dump(escaped, allow_unicode=True, sort_keys=False)}"


def load(path: Path) -> UserFile:
    """Read a file, whatever its byte order mark, line ends and tabs."""
    saved = is_saved_config(text := read_text(path), path)
    try:
        content = _parse(text)
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold 'key: value' lines.")
    values = {str(key).lower(): value for key, value in content.items()}
    choices = _defaults(values.pop("defaults", []), path)
    values = map_scalars(lambda key, value: _literal(value) if is_text(key) else value, values)
    return UserFile(values, choices, saved)


def _parse(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.scanner.ScannerError:  # Editors insert tabs, and web pages no-break spaces.
        return yaml.load(text.replace("\xa0", " ").expandtabs(4), _Loader)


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
