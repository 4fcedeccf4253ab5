"""From a parsed file to typed values, taking 30.0 or "30" for 30."""

import re
from copy import deepcopy
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_ANY_KEY = "[...]"


def to_type(content: Any, kind: type[T]) -> T:
    """Raises `msgspec.ValidationError`, with the whole path to the value at fault."""
    try:
        return _convert(content, kind)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(_with_keys(str(error), deepcopy(content), kind)) from error


def _convert(content: Any, kind: type[T]) -> T:
    return msgspec.convert(content, kind, strict=False, str_keys=True)


def _with_keys(message: str, content: Any, kind: type) -> str:
    """msgspec does not name a mapping's key. It is the one that gives the same error by itself."""
    cause, _, path = message.rpartition("`$")
    if _ANY_KEY not in path:
        return message
    node = content
    for field, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", path):
        key = field or (int(index) if index.isdigit() else _culprit(node, message, content, kind))
        path = path.replace(_ANY_KEY, f"[{key!r}]", index == "...")
        node = node[key]
    return f"{cause}`${path}"


def _culprit(mapping: dict[Any, Any], message: str, content: Any, kind: type) -> Any:
    """Leaves `mapping`, which lies within `content`, with the returned key alone."""
    for key, value in list(mapping.items()):
        mapping.clear()
        mapping[key] = value
        try:
            _convert(content, kind)
        except msgspec.ValidationError as error:
            if str(error) == message:
                break
    return key
