"""Files that survive a crash, and JSON as people and other programs really write it."""

import json
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from robot.errors import ConfigError

T = TypeVar("T")

DRAFT_SUFFIX = ".tmp"


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that it holds either its old content or all of `data`, even after a power cut."""
    draft = draft_of(path)
    make_folder(path.parent)
    try:
        draft.write_bytes(data)
        publish(path)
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


def read_json(path: Path, type: type[T]) -> T:
    """The file's content as `type`. It may have a BOM, and 30.0 or "30" where 30 is meant."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), type, strict=False, str_keys=True)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from error


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned_json(path: Path, type: type[T], newest: int) -> T:
    """As `read_json`, for a file whose `format` key must not be above `newest`."""
    if (version := read_json(path, _Versioned).format) > newest:
        raise ConfigError(
            f"{path} has format {version}, and this policyloop reads up to {newest}. Upgrade policyloop."
        )
    return read_json(path, type)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
