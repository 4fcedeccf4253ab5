"""The one place where files are written and read.

Writing survives a crash. Reading takes JSON and YAML as people and other programs really write them: with
a byte order mark, any line ends, keys in capitals, and 30.0 or "30" for 30. What is ambiguous, such as a
key that appears twice, is refused with a message that names the file.
"""

import json
import os
import re
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import inspect

from policyloop.robot.errors import ConfigError

T = TypeVar("T")

DRAFT_SUFFIX = ".tmp"
_READER_S = 10.0
CONFIG_FORMAT = 2
CONFIG_HEADER = "# policyloop configuration, format "
_ANY_KEY = "[...]"
_HEADING = re.compile(r"^(\w+):[ \t]*(?:#.*)?$", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?[0-9][0-9_]*$")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
_type_info = cache(inspect.type_info)


def cache_home() -> Path:
    """Raises `RuntimeError` for a user without a home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def lerobot_home() -> Path:
    """Where LeRobot keeps its calibrations, and the datasets that it records."""
    if home := os.environ.get("HF_LEROBOT_HOME"):
        return Path(home).expanduser()
    return Path(os.environ.get("HF_HOME") or cache_home() / "huggingface", "lerobot").expanduser()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that it holds either its old content or all of `data`, even after a power cut."""
    draft = draft_of(path)
    make_folder(path.parent)
    draft.unlink(missing_ok=True)  # In a folder from elsewhere, it could be a link to any file.
    try:
        draft.write_bytes(data)
        publish(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write names no file.
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


def draft_of(path: Path) -> Path:
    """Where the next content of `path` is written. The name is fixed, so crashes cannot pile drafts up."""
    return path.with_name(path.name + DRAFT_SUFFIX)


def publish(path: Path) -> None:
    """Durably move the finished `draft_of(path)` into place."""
    _sync(draft_of(path))
    _replace(draft_of(path), path)
    _sync(path.parent)


def make_folder(path: Path) -> None:
    """Durably create a folder and its missing parents."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def back_up(path: Path) -> Path | None:
    """Copy a file that is about to be replaced, if it is there, and return the copy."""
    if not path.exists():
        return None
    backup = next(each for n in count(1) if not (each := path.with_name(f"{path.name}.{n}.bak")).exists())
    return Path(shutil.copy2(path, backup))


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while someone reads either file, as a virus scanner or the console may."""
    deadline_s = time.monotonic() + _READER_S * (sys.platform == "win32")
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() >= deadline_s:
                raise
            time.sleep(0.01)


def _sync(path: Path) -> None:
    """Windows flushes only what is open for writing, and no folder, whose changes NTFS journals."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_text(path: Path) -> str:
    """A text file with any line ends, in UTF-8 or in the UTF-16 that Windows PowerShell writes."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return re.sub(r"\r\n?", "\n", text)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path, type: type[T]) -> T:
    """The file's content as `type`. It may have a BOM, keys in capitals, and 30.0 or "30" for 30."""
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        return to_type(fold_fields(content, type), type)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(content := dict(pairs)) < len(pairs):
        raise ConfigError(f"'{Counter(key for key, _ in pairs).most_common(1)[0][0]}' appears twice.")
    return content


class _Versioned(msgspec.Struct):
    format: int


def read_versioned_json(path: Path, type: type[T], newest: int) -> T:
    """As `read_json`, for a file whose `format` key must not be above `newest`."""
    _refuse_newer(path, read_format(path), newest)
    return read_json(path, type)


def read_format(path: Path) -> int:
    return read_json(path, _Versioned).format


def saved_config_format(text: str, path: Path) -> int | None:
    """The format of a configuration that a run saved, or None for other YAML. A newer one is refused."""
    if not (header := re.match(rf"{CONFIG_HEADER}(\d+)", text)):
        return None
    _refuse_newer(path, int(header[1]), CONFIG_FORMAT)
    return int(header[1])


def _refuse_newer(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise ConfigError(
            f"{path} has format {version}, and this policyloop reads up to {newest}. Upgrade policyloop."
        )


class YamlFile(NamedTuple):
    content: dict[Any, Any]
    saved_format: int | None
    """Set if it is a configuration that a run saved."""
    headings: set[str]
    """The top-level keys that have nothing after them on their line, in lower case."""


def read_yaml(path: Path, is_text: Callable[[Any], bool]) -> YamlFile:
    """A file of `key: value` lines. Where `is_text(key)`, the value stays as written, even if it is 007."""
    saved_format = saved_config_format(text := read_text(path), path)
    if saved_format is None:
        text = text.replace("\xa0", " ")  # Text from a web page has no-break spaces.
    try:
        try:
            content = _load(text, is_text)
        except yaml.scanner.ScannerError:  # Editors insert tabs.
            content = _load(text.expandtabs(4), is_text)
    except (yaml.YAMLError, ValueError, KeyError) as error:  # The last two come from a tag, as in `!!int x`.
        raise ConfigError(f"{path} is not valid YAML: {_describe(error, text)}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold 'key: value' lines.")
    return YamlFile(content, saved_format, {key.lower() for key in _HEADING.findall(text)})


def dump_yaml(values: Any, flow_style: bool | None = False) -> str:
    """Text that `read_yaml` reads back unchanged."""
    return yaml.dump(
        values, Dumper=_Dumper, allow_unicode=True, sort_keys=False, default_flow_style=flow_style
    )


class _Loader(yaml.SafeLoader):
    """Plain PyYAML reads 010 as 8 and 1e-3 as text, and lets a repeated key win."""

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


def fold_names(content: Mapping[Any, Any], known: Collection[str]) -> dict[Any, Any]:
    """`content`, with each key that differs from a `known` one only in letter case spelled as that one."""
    folded = {}
    for key, value in content.items():
        name = key if key in known else next((n for n in known if str(n).lower() == str(key).lower()), key)
        if name in folded:
            raise ConfigError(f"'{name}' appears twice.")
        folded[name] = value
    return folded


def fold_fields(content: Any, kind: Any) -> Any:
    """Apply `fold_names` to the fields of every struct within `kind`, but not to plain mappings."""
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


def to_type(content: Any, kind: type[T]) -> T:
    """Convert parsed content. A `msgspec.ValidationError` gives the whole path to the value at fault."""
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
