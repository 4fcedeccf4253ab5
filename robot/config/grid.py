"""From a command line with comma-separated values to the configuration of each combination."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from zlib import crc32

from omegaconf import DictConfig

from policyloop.robot.config.compose import compose_line
from policyloop.robot.config.overrides import is_text, parse_arguments
from policyloop.robot.errors import ConfigError

_NEVER_SPLIT = ("instruction", "out")
_WHOLE_SWEEP = ("resume", "workers", "executor", "ray")
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""", re.DOTALL)
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Variant:
    """One cell of a sweep, or with no `values` a plain run."""

    values: Mapping[str, str]
    config: DictConfig

    @property
    def folder(self) -> str:
        return folder_name(self.values)


def folder_name(values: Mapping[str, str]) -> str:
    """Depends on the values alone, so that a sweep can be resumed with more of them."""
    name = "_".join(f"{key}-{_harmless(text)}" for key, text in values.items()) or "all"
    if len(name) <= _LONGEST_NAME and all(text == _harmless(text) for text in values.values()):
        return name
    return f"{name[:_LONGEST_NAME]}-{crc32(ascii(list(values.values())).encode()):08x}"


def label(values: Mapping[str, str]) -> str:
    return " ".join(f"{key}={text}" for key, text in values.items())


@contextmanager
def blaming(values: Mapping[str, str]) -> Iterator[None]:
    """Say which cell some bad input belongs to."""
    try:
        yield
    except ConfigError as error:
        raise (ConfigError(f"With {label(values)}: {error}") if values else error) from None


def expand(arguments: Sequence[str]) -> list[Variant]:
    """Every combination of the comma-separated values. The last key varies fastest."""
    line = parse_arguments(arguments)
    names = [key.lstrip("+").lower() for key, _ in line.overrides]
    options = [_options(name, text) for name, (_, text) in zip(names, line.overrides, strict=True)]
    swept = [at for at, texts in enumerate(options) if len(texts) > 1]
    for at in swept:
        _require_sweepable(names[at], options[at], names)
    variants = []
    for texts in product(*options):
        overrides = [(key, text) for (key, _), text in zip(line.overrides, texts, strict=True)]
        with blaming(values := {names[at]: texts[at] for at in swept}):
            variants.append(Variant(values, compose_line("eval", replace(line, overrides=overrides))))
    return variants


def _options(key: str, text: str) -> list[str]:
    if key in _NEVER_SPLIT:
        return [text]
    items = _split(text)
    # Hydra's grammar removes the quotes from other keys' values.
    return [item[1:-1] if is_text(key) and _QUOTED.fullmatch(item) else item for item in items]


def _split(text: str) -> list[str]:
    """At commas outside brackets and quotes. An apostrophe within a word opens no quote."""
    items, start, depth, at = [], 0, 0, 0
    while at < len(text):
        if (depth or not text[start:at].strip()) and (quoted := _QUOTED.match(text, at)):
            at = quoted.end()
            continue
        depth = max(0, depth + (text[at] in "[{(") - (text[at] in "]})"))
        if text[at] == "," and not depth and text[at - 1 : at] != "\\":
            items.append(text[start:at].strip())
            start = at + 1
        at += 1
    return [*items, text[start:].strip()] if items else [text]


def _require_sweepable(key: str, texts: list[str], given: list[str]) -> None:
    if key.partition(".")[0] in _WHOLE_SWEEP:
        raise ConfigError(f"'{key}' applies to the whole sweep, so it takes one value.")
    if given.count(key) > 1:
        raise ConfigError(f"'{key}' is swept and also given again. Give it once.")
    if "" in texts:
        raise ConfigError(f"'{key}' has an empty value. Write {key}=a,b with no space or comma left over.")
    if twice := [text for text in texts if texts.count(text) > 1]:
        raise ConfigError(f"'{key}' has the value {twice[0]} twice.")


def _harmless(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "_", text)
