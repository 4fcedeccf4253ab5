"""Text and path keys, whose values arrive exactly as they were typed."""

import os
import re
from collections.abc import Callable
from typing import Any

PATH_KEYS = frozenset(
    {
        "out",
        "path",
        "port",
        "dataset",
        "calibration",
        "model",
        "checkpoint",
        "arm",
        "stop_file",
        "keys",
        "python",
    }
)
TEXT_KEYS = PATH_KEYS | {"instruction", "address", "bind", "target", "name", "id"}
_HOLDING_KEYS = ("trial.a", "trial.b")


def is_text(key: object) -> bool:
    """Whether the last part of a dotted key is a text or path key."""
    return _last_part(key) in TEXT_KEYS or str(key).lower() in _HOLDING_KEYS


def is_path(key: object) -> bool:
    """Whether the last part of a dotted key is a path key."""
    return _last_part(key) in PATH_KEYS


def escape(text: str) -> str:
    """Write `text` so that OmegaConf reads it back unchanged, and sees no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def tidy(key: str, value: Any) -> Any:
    """Make a text key's value a string, wherever it came from, and expand `~` in a path."""
    if value is None or isinstance(value, bool) or not is_text(key):
        return value
    # Path.expanduser would also rewrite the rest, such as a URL's two slashes.
    return os.path.expanduser(str(value)) if is_path(key) else str(value)  # noqa: PTH111


def map_scalars(change: Callable[[str, Any], Any], value: Any, key: str = "") -> Any:
    """A copy of nested dicts and lists with each scalar replaced by `change(dotted_key, scalar)`."""
    if isinstance(value, dict):
        return {name: map_scalars(change, item, join(key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(change, item, join(key, index)) for index, item in enumerate(value)]
    return change(key, value)


def join(parent: str, name: object) -> str:
    """The dotted key of `name` within `parent`, which is empty at the root."""
    return f"{parent}.{name}" if parent else str(name)


def _last_part(key: object) -> str:
    return str(key).rpartition(".")[2].lower()
