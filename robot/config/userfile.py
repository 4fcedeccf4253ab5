"""The file behind `--config`: a user's own YAML, or a configuration that a run saved.

A saved file lists the group choices under `defaults`, and then every value, resolved. It therefore holds a
copy wherever there was an interpolation. `reconnect` restores those links, or else
`--config RUN/config.yaml task=push` would change `task` and not the backend's copy of it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from policyloop.released import current_name
from policyloop.robot.config.catalog import Catalog
from policyloop.robot.config.draft import Tree, alternatives, merge_groups
from policyloop.robot.config.overrides import escape, is_text, map_scalars
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import (
    CONFIG_FORMAT,
    CONFIG_HEADER,
    dump_yaml,
    fold_names,
    read_yaml,
)

_ROBOT_COMMANDS = ("collect", "console")


@dataclass
class UserFile:
    """A file's keys, and the groups that its `defaults` list chooses."""

    values: Tree = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    saved_format: int | None = None  # Set if `dump` wrote it, and so every node in it is complete.
    blank: set[str] = field(default_factory=set)  # Keys with nothing after or under them, not even `null`.

    def for_command(self, catalog: Catalog) -> "UserFile":
        """A file that describes a robot serves every command, and each takes the keys that it has."""
        if self.saved_format is not None or "backend" not in {*self.values, *self.choices}:
            return self
        unused = {key for name in _ROBOT_COMMANDS for key in Catalog(name).keys} - catalog.keys
        return replace(
            self,
            values={key: value for key, value in self.values.items() if key not in unused},
            choices={group: name for group, name in self.choices.items() if group not in unused},
        )


def dump(values: Tree, choices: Mapping[str, str] | None = None) -> str:
    """Resolved `values`, and the `choices` that they came from, as YAML that `load` reads back unchanged."""
    header = f"{CONFIG_HEADER}{CONFIG_FORMAT}\n"
    if choices:
        header += "# `defaults` records what was chosen. To change a choice, add it to the command line.\n"
        header += dump_yaml({"defaults": [{group: choice} for group, choice in choices.items()]})
    return header + dump_yaml(map_scalars(lambda key, item: item if is_text(key) else _literal(item), values))


def load(path: Path) -> UserFile:
    content, saved_format, headings = read_yaml(path, is_text)
    try:
        values = fold_names(content, {str(key).lower() for key in content})
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error
    blank = {key for key in headings if values.get(key) is None}
    choices = _defaults(values.pop("defaults", None) or [], path)
    values = map_scalars(lambda key, value: _literal(value) if is_text(key) else value, values)
    return UserFile(values, choices, saved_format, blank)


def changed(path: Path | None, choices: Mapping[str, str], changes: Mapping[str, Any]) -> str:
    """A user's file, or an empty one, with these choices and dotted keys. Its comments are lost."""
    content = {} if path is None else fold_names(read_yaml(path, is_text).content, ["defaults", *choices])
    before = _defaults(content.pop("defaults", None) or [], path or Path())
    for group, choice in choices.items():
        if isinstance(content.get(group), str) or before.get(group, choice) != choice:
            content.pop(group, None)  # Another choice has other keys.
    for key, value in changes.items():
        node, (*parents, last) = content, key.split(".")
        for name in parents:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node[last] = value
    defaults = [{group: name} for group, name in (before | dict(choices)).items() if name != "none"]
    return dump_yaml({"defaults": defaults} | content)


def _defaults(entries: Any, path: Path) -> dict[str, str]:
    if not isinstance(entries, list) or not all(isinstance(e, dict) or e == "_self_" for e in entries):
        raise ConfigError(f"'defaults' in {path} must list choices, such as '- strategy: sync'.")
    return {
        str(group).lower().removeprefix("override ").lstrip("/"): str(choice)
        for entry in entries
        if entry != "_self_"
        for group, choice in entry.items()
    }


def _literal(value: Any) -> Any:
    return escape(value) if isinstance(value, str) else value


def reconnect(catalog: Catalog, file: UserFile) -> tuple[dict[str, str], Tree]:
    """A saved file's choices, and its values with the interpolations that still hold."""
    is_format_1 = file.saved_format == 1
    choices = (_infer_choices(catalog, file.values) if is_format_1 else {}) | file.choices
    original = merge_groups(catalog, catalog.available(choices))

    def relink(shipped: Any, saved: Any) -> Any:
        if isinstance(shipped, dict) and isinstance(saved, dict):
            node = {key: relink(shipped.get(key), value) for key, value in saved.items()}
            # In format 1, `sim.backend.SimBackend` is ours even if the user now has a class of that name.
            if is_format_1 and "_target_" in node and target_of(saved) == shipped.get("_target_"):
                node["_target_"] = shipped["_target_"]
            return node
        is_link = isinstance(shipped, str) and "${" in shipped
        return shipped if is_link and _resolves_to(shipped, saved, file.values) else saved

    # A key that came with a choice, as `task_name` does, must follow another choice of that group.
    return choices, {
        key: value
        for key, value in relink(original, file.values).items()
        if key in catalog.groups or key not in original or value != original[key]
    }


def with_later_keys(saved: Any, defaults: Any, only_unset: bool = False) -> Any:
    """A saved node, and the keys that releases since have added to it.

    A group's node may be the user's own and leave keys out on purpose, so it takes `only_unset` ones.
    """
    if (
        not isinstance(saved, dict)
        or not isinstance(defaults, dict)
        or target_of(saved) != target_of(defaults)
    ):
        return saved
    later = {
        key: value
        for key, value in defaults.items()
        if not only_unset or value in (None, {}, []) or str(value).startswith("${oc.select:")
    }
    return later | {
        key: with_later_keys(value, defaults.get(key), only_unset) for key, value in saved.items()
    }


def target_of(node: Any) -> str | None:
    """A node's `_target_`, in one spelling for comparisons."""
    return current_name(str(node["_target_"])) if isinstance(node, dict) and "_target_" in node else None


def _resolves_to(interpolation: str, saved: Any, root: Tree) -> bool:
    try:
        trial = OmegaConf.create({**root, "_linked": interpolation, "_saved": saved})
        return bool(trial["_linked"] == trial["_saved"])
    except OmegaConfBaseException:
        return False


def _infer_choices(catalog: Catalog, values: Tree) -> dict[str, str]:
    """Format 1 stored no choices. Of those with a node's `_target_`, this takes the most similar."""
    choices: dict[str, str] = {}
    defaults = merge_groups(catalog, {})
    for group in catalog.groups:
        if group not in values or _is_unchanged(defaults[group], saved := values[group]):
            continue
        plausible = [choice for choice, path in catalog.choices(group).items() if _may_give(path, saved)]
        similarity = {
            choice: _similarity(tree[group], saved)
            for choice, tree in alternatives(catalog, {}, group, plausible)
            if type(tree[group]) is type(saved) and target_of(tree[group]) == target_of(saved)
        }
        if similarity:
            choices[group] = max(similarity, key=similarity.__getitem__)
    return choices


def _is_unchanged(node: Any, saved: Any) -> bool:
    if isinstance(node, dict) and isinstance(saved, dict):
        return node.keys() == saved.keys() and all(_is_unchanged(node[key], saved[key]) for key in node)
    return bool(node == saved) or (
        isinstance(node, str) and ("${" in node or node == current_name(str(saved)))
    )


def _may_give(path: Path, saved: Any) -> bool:
    """Rules out a file that names another `_target_`, since merging every choice would take seconds."""
    named = re.search(rb"(?m)^_target_: ([\w.]+)\s*$", path.read_bytes())
    return named is None or current_name(named[1].decode()) == target_of(saved)


def _similarity(node: Any, saved: Any) -> tuple[bool, int]:
    if not isinstance(node, dict):
        return node == saved, 0
    return node.keys() == saved.keys(), sum(saved.get(key) == value for key, value in node.items())
