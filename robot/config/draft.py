"""A configuration in the making: Hydra merges the chosen files, and each of the user's keys is checked."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from policyloop.robot.config.catalog import MISSING, Catalog
from policyloop.robot.config.overrides import is_text
from policyloop.robot.config.targets import convert, join
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.files import fold_names

Tree = dict[str, Any]
# These take more than their default's type: a distribution, or a word such as `auto`.
_MIXED_KEYS = ("latency_ms", "horizon")
_COUNT_KEYS = (*_MIXED_KEYS, "max_ticks", "episodes", "workers")
_HYDRA_LOCK = threading.Lock()
_SHIPPED_TREES: dict[tuple[object, ...], Tree] = {}


def choose(catalog: Catalog, group: str, name: str) -> str:
    """The choice of `group` that `name` means, in any letter case."""
    if group not in catalog.groups:
        raise unknown_name("group", group, catalog.groups)
    choices = catalog.choices(group)
    for choice in choices:
        if choice.lower() == name.lower():
            return choice
    hint = f" To sweep, use `policyloop eval -m {group}={name}`." if "," in name else ""
    raise ConfigError(f"{unknown_name(group, name, choices)}{hint}")


def merge_groups(catalog: Catalog, choices: Mapping[str, str | None]) -> Tree:
    """The command's unresolved tree. A required group that nothing chose is left as `???`."""
    if catalog.folders:  # The user's files may change while a program runs, so they are read each time.
        return _merge(catalog, choices)
    key = (catalog.root, catalog.command, *choices.items())
    if key not in _SHIPPED_TREES:
        _SHIPPED_TREES[key] = _merge(catalog, choices)
    return deepcopy(_SHIPPED_TREES[key])


def _merge(catalog: Catalog, choices: Mapping[str, str | None]) -> Tree:
    folders = ",".join(_quoted(f"file://{folder}") for folder in catalog.folders)
    overrides = [f"hydra.searchpath=[{folders}]"] + [
        f"~{group}"
        if choice is None
        else f"{'' if group in catalog.listed else '+'}{group}={_quoted(choice)}"
        for group, choice in choices.items()
    ]
    try:
        with _own_hydra(catalog.root):
            tree = cast(Tree, OmegaConf.to_container(hydra.compose(catalog.command, overrides)))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        required = re.match(r"You must specify '(\w+)'", str(error))
        if required and required[1] not in choices:  # The user's file may still give the whole node.
            return merge_groups(catalog, {**choices, required[1]: None}) | {required[1]: MISSING}
        cause = " ".join(str(error.__cause__ or error).partition("Config search path")[0].split())
        raise ConfigError(f"Cannot merge the configuration files: {cause}") from error
    return tree | {group: None for group in catalog.groups if group not in tree}


@contextmanager
def _own_hydra(root: Path) -> Iterator[None]:
    """Hydra's state is global, and the caller may be a Hydra application. That state is put back."""
    with _HYDRA_LOCK:
        callers, callers_version = GlobalHydra.instance(), VersionBase.instance()
        GlobalHydra.set_instance(copy(callers))
        VersionBase.set_instance(copy(callers_version))
        try:
            GlobalHydra.instance().clear()
            with hydra.initialize_config_dir(str(root), JobRuntime().get("name"), version_base="1.3"):
                yield
        finally:
            GlobalHydra.set_instance(callers)
            VersionBase.set_instance(callers_version)


def alternatives(
    catalog: Catalog, choices: Mapping[str, str], group: str, among: Iterable[str]
) -> Iterator[tuple[str, Tree]]:
    """Each choice of `group` that is `among` those named, with the tree that it would give."""
    for choice in among:
        try:
            yield choice, merge_groups(catalog, {**choices, group: choice})
        except ConfigError:
            continue  # A broken file is reported when it is chosen.


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


class Draft:
    """The tree of the chosen groups, and the user's changes to it."""

    def __init__(self, catalog: Catalog, choices: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._choices = choices
        self._free_mappings: set[str] = set()
        self.defaults = merge_groups(catalog, choices)
        self.tree = deepcopy(self.defaults)

    def set(self, key: str, value: Any) -> None:
        """Set a dotted key. A new one is refused, unless it starts with `+`."""
        first, *rest = key.lstrip("+").split(".")
        for name in reversed(rest):
            value = {name: value}
        whole = not key.endswith("._target_")
        self._set(self.tree, "", first, value, add=key.startswith("+"), whole=whole)

    def _set(self, node: Tree, parent: str, name: str, value: Any, *, add: bool, whole: bool) -> None:
        """With `whole`, a mapping that has a `_target_` replaces the old node instead of merging."""
        if name not in node and str(name).lower() in node:
            name = name.lower()
        key, old = join(parent, name), node.get(name)
        if name not in node and not add and not self._is_free(parent):
            raise self._unknown_key(node, parent, name)
        if value is None and not parent and isinstance(old, dict) and old and key not in self._catalog.groups:
            raise _holds_keys(key, old)
        if not isinstance(value, dict):
            node[name] = _like(old, _spelled(key, value), key)
        elif (whole and "_target_" in value) or not self._has_keys(key, old):
            node[name] = value
        else:
            node[name] = child = old if isinstance(old, dict) else {}
            if not child and key not in self._catalog.groups:
                self._free_mappings.add(key)
            for child_name, item in fold_names(value, child).items():
                self._set(child, key, child_name, item, add=add, whole=whole)

    def _is_free(self, key: str) -> bool:
        """Whether `key` is, or lies within, a mapping that came empty for the user to fill."""
        return any(f"{key}.".startswith(f"{free}.") for free in self._free_mappings)

    def _has_keys(self, key: str, old: Any) -> bool:
        """Whether a mapping merges into `old`, or takes its place."""
        if isinstance(old, dict) or key in self._catalog.groups:
            return True
        if old in (None, "???") or key in _MIXED_KEYS:
            return False
        if isinstance(old, str) and old.startswith("${"):
            raise ConfigError(f"'{key}' is a copy of '{old[2:-1]}'. Set the keys there instead.")
        raise ConfigError(f"'{key}' has no keys under it. It takes a value such as {old!r}.")

    def _unknown_key(self, node: Tree, parent: str, name: str) -> ConfigError:
        key = join(parent, name)
        valid = [join(parent, known) for known in node if known != "_target_"]
        owners = [
            f"{group}={choice}"
            for group in self._catalog.groups
            for choice, tree in alternatives(self._catalog, self._choices, group, self._suspects(group, key))
            if _contains(tree, key)
        ]
        if owners:
            here = ", ".join(valid) or "none"
            return ConfigError(f"The key '{key}' exists only with {' or '.join(owners)}. Valid here: {here}.")
        if not valid and "_target_" in node:
            return ConfigError(f"'{parent}' has no key '{name}' yet. To add one, write +{key}=VALUE.")
        return unknown_name("key", key, valid)

    def _suspects(self, group: str, key: str) -> list[str]:
        """The choices of `group` that might have `key`. Trying every choice would take many seconds."""
        top, choices = key.partition(".")[0], self._catalog.choices(group)
        if top in self._catalog.groups:
            return list(choices) if top == group else []
        # Only a file of the global package can add a key outside its group.
        return [name for name, path in choices.items() if _adds_globally(path, top)]


def _holds_keys(key: str, node: Tree) -> ConfigError:
    return ConfigError(f"'{key}' holds keys, not one value. Set one of: {', '.join(map(str, node))}.")


def _spelled(key: str, value: Any) -> Any:
    """One spelling for the keys whose null default tells no type, since commands read them as they are."""
    if key == "clock" and isinstance(value, str) and value.isalpha():
        return value.lower()
    if key in _COUNT_KEYS and re.fullmatch(r"[0-9]+(\.0*)?", str(value)):
        return int(str(value).partition(".")[0])
    return value


def _adds_globally(path: Path, key: str) -> bool:
    content = path.read_bytes()
    return b"_global_" in content and os.fsencode(key) in content


def _like(old: Any, value: Any, key: str) -> Any:
    """`value` as the type of the `old` one that it replaces, where that tells the type."""
    if value is None or key in _MIXED_KEYS or (isinstance(value, str) and "${" in value):
        return value
    if isinstance(old, dict) and old:
        raise _holds_keys(key, old)
    if is_text(key):
        return value
    if isinstance(old, bool):
        return convert(value, bool, key)
    if isinstance(old, int | float):
        number = convert(value, float, key)
        if isinstance(old, int) and (isinstance(value, int) or number.is_integer()):
            return convert(value, int, key)
        return number
    return value


def _contains(tree: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(tree, dict) or name not in tree:
            return False
        tree = tree[name]
    return True
