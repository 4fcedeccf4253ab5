"""Files that survive a crash, and JSON as people and other programs really write it."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import TypeVar

import msgspec

from policyloop.robot.errors import ConfigError
from policyloop.robot.lenient import to_type
from policyloop.robot.spelling import fold_fields

T = TypeVar("T")

DRAFT_SUFFIX = ".tmp"
CONFIG_FORMAT = 1
CONFIG_HEADER = "# policyloop configuration, format "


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


def draft_of(path: Path) -> Path:
    """Where the next content of `path` is written. The name is fixed, so crashes cannot pile drafts up."""
    return path.with_name(path.name + DRAFT_SUFFIX)


def publish(path: Path) -> None:
    """Durably move the finished `draft_of(path)` into place."""
    _sync(draft_of(path))
    draft_of(path).replace(path)
    _sync(path.parent)


def make_folder(path: Path) -> None:
    """Durably create a folder and its missing parents."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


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


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned_json(path: Path, type: type[T], newest: int) -> T:
    """As `read_json`, for a file whose `format` key must not be above `newest`."""
    _refuse_newer(path, read_json(path, _Versioned).format, newest)
    return read_json(path, type)


def is_saved_config(text: str, path: Path) -> bool:
    """Whether a run stored this YAML. One of a newer format is refused."""
    if header := re.match(rf"{CONFIG_HEADER}(\d+)", text):
        _refuse_newer(path, int(header[1]), CONFIG_FORMAT)
    return header is not None


def _refuse_newer(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise ConfigError(
            f"{path} has format {version}, and this policyloop reads up to {newest}. Upgrade policyloop."
        )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
