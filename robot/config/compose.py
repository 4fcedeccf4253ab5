"""From a command line to a checked configuration, and from that to settings and objects.

A configuration is a plain `DictConfig`. What it was composed from lies in OmegaConf's cache on it, which
survives copying and pickling, and so reaches workers too.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from policyloop.robot.config import userfile
from policyloop.robot.config.catalog import MISSING, WORDS, Catalog, commands
from policyloop.robot.config.draft import Draft, Tree, choose
from policyloop.robot.config.overrides import (
    CommandLine,
    escape,
    map_scalars,
    parse_arguments,
    parse_value,
    tidy,
)
from policyloop.robot.config.targets import convert, instantiate, join
from policyloop.robot.config.userfile import reconnect, target_of, with_later_keys
from policyloop.robot.errors import ConfigError, unknown_name

Node = DictConfig | Mapping[str, Any]
Settings = TypeVar("Settings", bound=msgspec.Struct)
_CACHE = "policyloop"


@dataclass(frozen=True)
class _Source:
    """What a configuration was composed from."""

    command: str
    line: CommandLine
    choices: dict[str, str]  # Those that the user made.
    defaults: Tree  # What the command's files and the chosen ones give, before the user's keys.
    given: frozenset[str]  # The top-level keys that the user set.


def load_config(
    *overrides: str | Path,
    file: Path | str | None = None,
    command: str = "eval",
    config_dir: Path | str | Sequence[Path | str] | None = None,
) -> DictConfig:
    """The configuration that `policyloop COMMAND` would use: its defaults, then `file`, then `overrides`.

    Each override is text such as `"strategy=async"` or `"safety.stale_after_ms=100"`. `file` is a YAML file
    or a run's folder, and may also come as the first argument. `config_dir` is a folder, or several, with
    choices of your own, such as `policy/mine.yaml` for `"policy=mine"`.
    """
    if command not in commands():
        raise unknown_name("command", command, commands())
    takes_words = Catalog(command).takes_words
    if overrides and _names_file(overrides[0], takes_words):
        if file is not None:
            raise ConfigError(f"load_config takes one file, but got {overrides[0]} and file={file}.")
        file, overrides = overrides[0], overrides[1:]
    for override in overrides:
        is_word = takes_words and isinstance(override, str | Path)
        if not is_word and not (isinstance(override, str) and "=" in override and override[0] != "-"):
            raise ConfigError(
                f"Cannot read the override {override!r}. Give each as text, such as 'strategy=async'. "
                "A YAML file or a run's folder comes first or as file=, and your own choices as config_dir=."
            )
    line = parse_arguments([str(override) for override in overrides], takes_words)
    if file is not None:
        path = Path(file).expanduser()
        line.file = path / "config.yaml" if path.is_dir() else path
    for folder in [config_dir] if isinstance(config_dir, str | Path) else config_dir or ():
        if not (path := Path(folder).expanduser()).is_dir():
            raise ConfigError(f"config_dir must be a folder, and there is none at {path}.")
        line.folders.append(path.resolve())
    config = compose_line(command, line)
    if isinstance(backend := config.get("backend"), DictConfig) and "class" in backend:
        raise ConfigError(f"{file} is of a run from Python objects, which only those objects can carry on.")
    return config


def _names_file(argument: object, takes_words: bool) -> bool:
    """Whether a first argument is the file. A folder may also be a word, as the runs of `compare` are."""
    if not isinstance(argument, str | Path) or re.match(r"\+*[\w.-]+=", str(argument)):
        return isinstance(argument, Path)
    path = Path(argument).expanduser()
    is_path = isinstance(argument, Path) or os.path.exists(path)  # noqa: PTH110 - Path.exists may raise
    return path.suffix.lower() in (".yaml", ".yml") or (is_path and not takes_words)


def compose(command: str, arguments: Sequence[str]) -> DictConfig:
    """The command's defaults, then the `--config` file, then the command line's keys."""
    return compose_line(command, parse_arguments(arguments, Catalog(command).takes_words))


def compose_line(command: str, line: CommandLine) -> DictConfig:
    """As `compose`, for arguments that are already parsed."""
    catalog = Catalog(command, line.folders)
    file = userfile.load(line.file).for_command(catalog) if line.file else userfile.UserFile()
    choices, values = {}, []
    for key, text in line.overrides:
        group = key.lstrip("+").lower()
        if group in catalog.groups and not text.startswith("{"):
            choices[group] = choose(catalog, group, text)
        else:
            values.append((key, parse_value(key.lstrip("+"), text)))
    try:
        draft, all_choices = _start(catalog, file, choices)
    except ConfigError as error:
        raise ConfigError(f"With {line.file}: {error}") if line.file else error from None
    for key, value in values:
        draft.set(key, value)
    if line.words:
        draft.tree[WORDS] = [escape(os.path.expanduser(word)) for word in line.words]  # noqa: PTH111
    config = _finish(catalog, draft)
    keys = (*choices, *file.choices, *file.values, *(key for key, _ in values))
    given = frozenset(str(key).lstrip("+").lower().partition(".")[0] for key in keys)
    _notes(config)["source"] = _Source(command, line, all_choices, draft.defaults, given)
    return config


def amended(config: DictConfig, arguments: Sequence[str]) -> DictConfig:
    """What the command line behind `config` gives with more keys. A group given anew drops its old keys."""
    source, more = _source(config), parse_arguments(arguments).overrides
    line = source.line
    regrouped = {key.lower() for key, text in more if (key, text) not in line.overrides}
    kept = [
        (key, text) for key, text in line.overrides if key.lstrip("+").lower().split(".")[0] not in regrouped
    ]
    return compose_line(source.command, replace(line, overrides=[*kept, *more]))


def keep_when_amended(config: DictConfig, arguments: Sequence[str]) -> None:
    """Count `arguments`, which the caller has applied to `config`, as part of its command line."""
    source = _source(config)
    line = replace(source.line, overrides=[*source.line.overrides, *parse_arguments(arguments).overrides])
    _notes(config)["source"] = replace(source, line=line)


def catalog_of(config: DictConfig) -> Catalog:
    """The choices that `config` was composed from."""
    return Catalog(_source(config).command, _source(config).line.folders)


def choices_of(config: DictConfig) -> dict[str, str]:
    """The choice of each group. One whose default the user replaced with a node of their own has none."""
    if "source" not in _notes(config):
        return {}
    source, catalog, values = _source(config), catalog_of(config), to_plain(config)
    kept = {
        group: choice
        for group, choice in catalog.listed.items()
        if choice not in (None, MISSING) and target_of(values.get(group)) == target_of(source.defaults[group])
    }
    choices = kept | source.choices
    return {group: choices[group] for group in catalog.groups if group in choices}


def at_default(config: DictConfig, key: str) -> bool:
    """Whether a dotted key is as the shipped files set it, and in no group that the user chose."""
    source, top = _notes(config).get("source"), key.partition(".")[0]
    # One choice may be another with more keys, as monitor=full is to monitor=rules.
    if not source or (is_given(config, top) and top in catalog_of(config).groups):
        return False
    ours, shipped = OmegaConf.to_container(config), source.defaults
    for name in key.split("."):
        if not isinstance(ours, dict) or not isinstance(shipped, dict) or name not in shipped:
            return False
        ours, shipped = ours.get(name), shipped[name]
    return bool(ours == shipped)


def is_given(config: DictConfig, key: str) -> bool:
    """Whether the user set a top-level key or anything under it, as against leaving the default."""
    source = _notes(config).get("source")
    return source is not None and key in source.given


def is_typed(config: DictConfig, key: str) -> bool:
    """Whether the command line, and not its file, sets a dotted key or anything under it."""
    typed = (f"{name.lstrip('+').lower()}." for name, _ in _source(config).line.overrides)
    return any(name.startswith(f"{key}.") for name in typed)


def typed_values(config: DictConfig, group: str) -> dict[str, Any]:
    """The dotted keys under `group` that the command line sets."""
    typed = ((key.lstrip("+"), text) for key, text in _source(config).line.overrides)
    return {key: parse_value(key, text) for key, text in typed if key.startswith(f"{group}.")}


def file_of(config: DictConfig) -> Path | None:
    """The file behind `--config`."""
    return _source(config).line.file


def to_plain(config: Node) -> dict[str, Any]:
    """`config` as ordinary dicts and lists, with its interpolations resolved."""
    if not isinstance(config, DictConfig):
        return dict(config)
    try:
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise _unresolved(error) from error


def to_yaml(config: Node, choices: Mapping[str, str] | None = None) -> str:
    """`config` resolved, as a file that `--config` loads back unchanged.

    A composed configuration knows its group choices. With plain values, give them as `choices`.
    """
    if choices is None and isinstance(config, DictConfig):
        choices = choices_of(config)
    return userfile.dump(to_plain(config), choices)


def settings(config: Node, kind: type[Settings]) -> Settings:
    """The fields of `kind`, picked from `config` and converted to their annotated types."""
    plain, fields = to_plain(config), {}
    for field in msgspec.structs.fields(kind):
        key = join(_key_of(config), field.name)
        if field.name in plain:
            fields[field.name] = convert(plain[field.name], field.type, key)
        elif field.required:
            raise ConfigError(f"'{key}' is required. Add {key}=VALUE.")
    return kind(**fields)


def build(node: Node | None, /, **extra: Any) -> Any:
    """Call a node's `_target_` with its other keys and `extra`. A null or empty node gives None.

    Nested nodes are built first. `_target_` is `package.module.Name` or `path/to/file.py:Name`.
    It runs code, so it must come from the user's own configuration.
    """
    return instantiate(to_plain(node), _key_of(node), extra) if node else None


def _start(catalog: Catalog, file: userfile.UserFile, chosen: dict[str, str]) -> tuple[Draft, dict[str, str]]:
    """The groups with the file applied, and all choices. What the command line has `chosen` wins."""
    is_saved = file.saved_format is not None
    choices, values = reconnect(catalog, file) if is_saved else ({}, dict(file.values))
    named = {group: values.pop(group) for group in catalog.groups if isinstance(values.get(group), str)}
    named = named if is_saved else file.choices | named
    choices |= {group: choose(catalog, group, name) for group, name in named.items()}
    wanted = chosen if "policy" in chosen else choices
    wanted |= _paired_policy(catalog, catalog.listed | choices | chosen)
    draft = Draft(catalog, catalog.available(choices) | chosen)
    for key, value in values.items():
        if key in file.blank and isinstance(draft.tree.get(key), dict):
            continue  # A heading whose keys are commented out must not turn a monitor or a workspace off.
        whole = is_saved or not isinstance(value, dict) or "_target_" in value
        if key in chosen and (whole or choices.get(key, chosen[key]) != chosen[key]):
            continue
        if is_saved and key in draft.tree:
            draft.tree[key] = with_later_keys(value, draft.tree[key], only_unset=key in catalog.groups)
        else:
            draft.set(key, value)
    return draft, choices | chosen


def _paired_policy(catalog: Catalog, choices: dict[str, str]) -> dict[str, str]:
    """A backend may have its own version of a policy, as `policy=expert` is `metaworld_expert` there."""
    paired = f"{choices.get('backend')}_{choices.get('policy')}"
    return {"policy": paired} if paired in catalog.choices("policy") else {}


def _finish(catalog: Catalog, draft: Draft) -> DictConfig:
    def require(key: str, value: Any) -> Any:
        if value == MISSING and catalog.finds_ports:
            return None
        if value == MISSING:
            options = " or ".join(f"{key}={name}" for name in catalog.choices(key)) or f"{key}=VALUE"
            raise ConfigError(f"'{key}' is required. Add {options}.")
        return tidy(key, value)

    try:
        config = OmegaConf.create(map_scalars(require, draft.tree))
    except OmegaConfBaseException as error:
        raise _unresolved(error) from error
    assert isinstance(config, DictConfig)
    OmegaConf.set_struct(config, True)
    to_plain(config)  # A broken interpolation must fail now, before anything moves.
    _note_keys(config, "")
    return config


def _note_keys(node: DictConfig, key: str) -> None:
    """Tell each mapping its dotted key, so that an error in `build(config.policy)` can name `policy.path`."""
    _notes(node)["key"] = key
    for name in node:
        is_own = not OmegaConf.is_interpolation(node, cast(str, name))
        if is_own and isinstance(child := node[name], DictConfig):
            _note_keys(child, join(key, name))


def _unresolved(error: OmegaConfBaseException) -> ConfigError:
    cause = re.split(r"\n\s*full_key", str(error))[0]
    return ConfigError(f"Cannot resolve '{error.full_key}': {cause}")


def _notes(node: Node) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.get_cache(node)[_CACHE]) if isinstance(node, DictConfig) else {}


def _key_of(node: Node) -> str:
    return str(_notes(node).get("key", ""))


def _source(config: DictConfig) -> _Source:
    if "source" not in _notes(config):
        raise ConfigError("This configuration does not come from load_config. Make it with that.")
    return cast(_Source, _notes(config)["source"])
