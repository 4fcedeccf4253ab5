"""Names in any letter case."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from msgspec import inspect

from policyloop.robot.errors import ConfigError

_type_info = cache(inspect.type_info)


def fold_names(content: Mapping[Any, Any], known: Collection[str]) -> dict[Any, Any]:
    """`content`, with each key that is a `known` one in other letters spelled as that one."""
    folded = {}
    for key, value in content.items():
        name = key if key in known else next((n for n in known if str(n).lower() == str(key).lower()), key)
        if name in folded:
            raise ConfigError(f"'{name}' appears twice.")
        folded[name] = value
    return folded


def fold_fields(content: Any, kind: Any) -> Any:
    """The same for the fields of every struct within `kind`. The keys of plain mappings stay as they are."""
    return _fold(content, _type_info(kind))


def _fold(content: Any, kind: inspect.Type) -> Any:
    match content, kind:
        case dict(), inspect.StructType():
            fields = {field.encode_name: field.type for field in kind.fields}
            items = fold_names(content, fields).items()
            return {key: _fold(value, fields[key]) if key in fields else value for key, value in items}
        case dict(), inspect.DictType():
            return {key: _fold(value, kind.value_type) for key, value in content.items()}
        case [dict(), *_], inspect.CollectionType():
            return [_fold(item, kind.item_type) for item in content]
        case dict() | list(), inspect.UnionType():
            for member in kind.types:
                content = _fold(content, member)
    return content
