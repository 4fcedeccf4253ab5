"""What the user typed: `key=value` overrides, the two options, and the keys whose values are plain text.

The value of a text or path key arrives exactly as it was typed. Any other follows Hydra's override grammar.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from policyloop.robot.config.targets import join
from policyloop.robot.errors import ConfigError, unknown_name

SWEEP_OPTIONS = ("-m", "--multirun")
_OVERRIDE = re.compile(r"(\+{0,2}\w[\w-]*(?:\.[\w-]+)*)=(.*)", re.DOTALL)
_CAMERA = re.compile(r"backend\.(.+\.)?cameras\.[\w-]+")  # Takes a path, or a mapping.
_PATH_KEYS = (
    "out",
    "path",
    "port",
    "feed",
    "dataset",
    "calibration",
    "model",
    "checkpoint",
    "arm",
    "stop_file",
    "keys",
    "python",
    "file",
    "ports",
)
_TEXT_KEYS = (*_PATH_KEYS, "instruction", "address", "bind", "target", "name", "id", "serial", "topic")
_KEYS_OF_OVERRIDES = ("trial.a", "trial.b")


@dataclass
class CommandLine:
    """The arguments after a command's name. Values are still the text that was typed."""

    overrides: list[tuple[str, str]] = field(default_factory=list)
    file: Path | None = None
    folders: list[Path] = field(default_factory=list)
    words: list[str] = field(default_factory=list)


def parse_arguments(arguments: Sequence[str], takes_words: bool = False) -> CommandLine:
    """Sort `arguments` into overrides, options and, if the command takes them, positional words."""
    line, rest = CommandLine(), list(arguments)
    while rest:
        argument = rest.pop(0)
        option, equals, value = argument.partition("=")
        if option in ("--config", "--config-dir"):
            _set_option(line, option, value if equals or not rest else rest.pop(0))
        elif match := _OVERRIDE.fullmatch(argument):
            line.overrides.append((match[1], match[2]))
        elif argument in SWEEP_OPTIONS:
            raise ConfigError(f"Only `policyloop eval` sweeps. Leave out {argument}.")
        elif argument.startswith("-"):
            error = unknown_name("option", option, ["--config", "--config-dir", "--help"])
            raise ConfigError(f"{error} Keys are written key=value, without dashes.")
        elif takes_words:
            line.words.append(argument)
        else:
            hint = f" Did you mean {argument}={rest[0]}?" if rest and "=" not in argument + rest[0] else ""
            raise ConfigError(
                f"Cannot read '{argument}'.{hint} Write key=value with no space around '=', "
                "and put quotes around a value that has spaces."
            )
    return line


def parse_value(key: str, text: str) -> Any:
    """What `text` stands for: itself under a text key, and otherwise what Hydra's grammar says."""
    if is_path(key) and text in ("", "null"):
        return None
    if key.lower() == "dataset" and re.fullmatch(r"\[.*\]", text) and not Path(text).exists():
        return [tidy(key, escape(path.strip())) for path in text[1:-1].split(",")]
    if is_text(key) or (_CAMERA.fullmatch(key) and text != "null" and not text.startswith("{")):
        return escape(text)
    advice = f"Write a list as {key}=[a,b], a mapping as {key}={{a:1}}, and text as \"{key}='a, b'\"."
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
    except HydraException as error:
        raise ConfigError(f"Cannot read the value in '{key}={text}'. {advice}") from error
    if override.is_sweep_override():
        raise ConfigError(
            f"'{key}={text}' gives several values where one is expected. {advice} "
            f"To sweep, use `policyloop eval -m {key}=a,b`."
        )
    return override.value()


def _set_option(line: CommandLine, option: str, value: str) -> None:
    if not value:
        raise ConfigError(f"{option} needs a path after it.")
    path = Path(value).expanduser()
    if option == "--config-dir":
        if not path.is_dir():
            raise ConfigError(f"--config-dir needs a folder, and there is none at {path}.")
        line.folders.append(path.resolve())
    elif line.file is None:
        line.file = path
    else:
        raise ConfigError(f"--config takes one file, but got {line.file} and {path}.")


def is_text(key: object) -> bool:
    """Whether the last part of a dotted key is a text or path key."""
    return _last_part(key) in _TEXT_KEYS or str(key).lower() in _KEYS_OF_OVERRIDES


def is_path(key: object) -> bool:
    """Whether the last part of a dotted key is a path key."""
    return _last_part(key) in _PATH_KEYS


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


def _last_part(key: object) -> str:
    return str(key).rpartition(".")[2].lower()
