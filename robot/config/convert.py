"""Lenient conversion of a configured value to an annotated type, with errors in plain words."""

from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from policyloop.robot.errors import ConfigError, unknown_name

_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    NoneType: "null",
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def convert(value: Any, annotation: Any, key: str) -> Any:
    """`value` as an `annotation`, taking "30" and 30.0 for 30. The error names `key`."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    problems = []
    for strict in (True, False):  # An exact match comes first, so "30" stays text for `int | str`.
        for member in members:
            try:
                return msgspec.convert(value, member, strict=strict, dec_hook=_decode)
            except msgspec.ValidationError as error:
                problems.append(str(error))
            except TypeError:  # A type that msgspec cannot check, such as a protocol.
                return value
    if names := _names(annotation):
        with suppress(StopIteration):
            return convert(next(name for name in names if name == str(value).lower()), annotation, key)
        raise unknown_name(key, value, names)
    detail = f" {problems[-len(members)]}." if isinstance(value, dict | list) else ""
    expected = " or ".join(_describe(member) for member in members)
    raise ConfigError(f"'{key}' must be {expected}, not {'null' if value is None else repr(value)}.{detail}")


def _decode(kind: type, value: Any) -> Any:
    return Path(value).expanduser() if kind is Path and isinstance(value, str) else value


def _names(annotation: Any) -> list[str]:
    """The words that a Literal or an Enum allows."""
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation if isinstance(member.value, str)]
    if get_origin(annotation) is Literal:
        return [name for name in get_args(annotation) if isinstance(name, str)]
    return []


def _describe(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        base, *notes = get_args(annotation)
        bounds = [
            f"{words} {limit}"
            for note in notes
            for name, words in _BOUNDS.items()
            if (limit := getattr(note, name, None)) is not None
        ]
        return f"{_describe(base)} ({' and '.join(bounds)})" if bounds else _describe(base)
    if names := _names(annotation):
        return " or ".join(f"'{name}'" for name in names)
    return _NOUNS.get(annotation) or f"a {getattr(annotation, '__name__', annotation)}"
