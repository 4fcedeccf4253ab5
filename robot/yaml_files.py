"""YAML as people write it. Plain PyYAML reads 010 as 8, 1e-3 as text, and lets a repeated key win."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from policyloop.robot.errors import ConfigError

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?[0-9][0-9_]*$")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")


class _Loader(yaml.SafeLoader):
    is_text: Callable[[Any], bool]

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for key, value in node.value:
            if names.count(key.value) > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' appears twice", problem_mark=key.start_mark
                )
            is_scalar = isinstance(value, yaml.ScalarNode) and value.tag != f"{_TAG}null"
            # To YAML, 2026-01-02 is a date and 1:30 is ninety.
            if is_scalar and (
                self.is_text(key.value) or value.tag == f"{_TAG}timestamp" or ":" in value.value
            ):
                value.tag = f"{_TAG}str"
        return super().construct_mapping(node, deep=True)  # Which refuses a value that holds itself.

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        return int(node.value.replace("_", "")) if _WHOLE.match(node.value) else self.construct_yaml_int(node)

    def flatten_mapping(self, node: Any) -> None:
        """Keys that `<<` brings in may be overridden, so they are not left in the node as repeats."""
        super().flatten_mapping(node)
        node.value = list({str(key.value): (key, value) for key, value in node.value}.values())


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_integer)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(f"{_TAG}int", _WHOLE, list("+-0123456789"))
    _side.add_implicit_resolver(f"{_TAG}float", _DECIMAL, list("+-.0123456789"))


def dump_yaml(values: Any, flow_style: bool | None = False) -> str:
    """Text that `parse_yaml` reads back unchanged."""
    return yaml.dump(
        values, Dumper=_Dumper, allow_unicode=True, sort_keys=False, default_flow_style=flow_style
    )


def parse_yaml(text: str, path: Path, is_text: Callable[[Any], bool]) -> dict[Any, Any]:
    """The keys of the file at `path`. Where `is_text(key)`, the value stays as written, even if it is 007."""
    try:
        try:
            content = _load(text, is_text)
        except yaml.scanner.ScannerError:  # Editors insert tabs.
            content = _load(text.expandtabs(4), is_text)
    except (yaml.YAMLError, ValueError, KeyError) as error:  # The last two come from a tag, as in `!!int x`.
        raise ConfigError(f"{path} is not valid YAML: {_describe(error, text)}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold 'key: value' lines.")
    return content


def _load(text: str, is_text: Callable[[Any], bool]) -> Any:
    loader = _Loader(text)
    loader.is_text = is_text
    return loader.get_single_data()


def _describe(error: Exception, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return " ".join(str(error).split())
    number = error.problem_mark.line
    line = "".join(text.split("\n")[number : number + 1]).strip()
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    advice = " Check the indentation, and put quotes around text that has ': ' or brackets."
    is_syntax = isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError)
    return f"{cause}, at line {number + 1}{f' ({line})' if line else ''}.{advice if is_syntax else ''}"
