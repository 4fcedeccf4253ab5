"""The file behind `--config`: a user's own YAML, or a configuration that a run saved."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from policyloop.robot.config.catalog import Catalog
from policyloop.robot.config.draft import Tree, alternatives, merge_groups
from policyloop.robot.config.overrides import escape, is_text, map_scalars
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import CONFIG_FORMAT, CONFIG_HEADER, dump_yaml, fold_names, read_yaml


@dataclass
class UserFile:
    """A file's keys, and the groups that its `defaults` list chooses."""

    values: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    saved: bool = False  # Written by `dump`, so every node in it is complete.
    blank: set[str] = field(default_factory=set)  # Keys with nothing after or under them, not even `null`.


def dump(values: dict[str, Any]) -> str:
    """Resolved `values` as YAML that `load` reads back unchanged."""
    escaped = map_scalars(lambda key, value: value if is_text(key) else _literal(value), values)
    return f"{CONFIG_HEADER}{CONFIG_FORMAT}\n{dump_yaml(escaped)}"


def load(path: Path) -> UserFile:
    """Read a file, whatever its byte order mark, line ends and tabs."""
    content, saved, headings = read_yaml(path, is_text)
    try:
        values = fold_names(content, {str(key).lower() for key in content})
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error
    blank = {key for key in headings if values.get(key) is None}
    choices = _defaults(values.pop("defaults", None) or [], path)
    values = map_scalars(lambda key, value: _literal(value) if is_text(key) else value, values)
    return UserFile(values, choices, saved, blank)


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


def reconnect(catalog: Catalog, values: Tree) -> tuple[dict[str, str], Tree]:
    """The choices most like `values`, and `values` with the interpolations that still hold."""
    choices: dict[str, str] = {}
    defaults = merge_groups(catalog, {})
    for group in catalog.groups:
        if _is_unchanged(defaults[group], values.get(group)):
            continue  # Trying every choice takes seconds.
        saved = values.get(group)
        plausible = [choice for choice, path in catalog.choices(group).items() if _may_give(path, saved)]
        likeness = {
            choice: _likeness(tree[group], saved)
            for choice, tree in alternatives(catalog, choices, group, plausible)
        }
        if likeness and (saved is not None or max(likeness.values())[0]):
            choices[group] = max(likeness, key=likeness.__getitem__)
    return choices, _relink(merge_groups(catalog, choices), values, values)


def _is_unchanged(node: Any, saved: Any) -> bool:
    if isinstance(node, dict) and isinstance(saved, dict):
        return node.keys() == saved.keys() and all(_is_unchanged(node[key], saved[key]) for key in node)
    return bool(node == saved) or (isinstance(node, str) and "${" in node)


def with_later_keys(saved: Any, defaults: Any) -> Any:
    """A saved node, and the keys that releases since have added to it."""
    if not isinstance(saved, dict) or not isinstance(defaults, dict):
        return saved
    if saved.get("_target_") != defaults.get("_target_"):
        return saved
    return defaults | {key: with_later_keys(value, defaults.get(key)) for key, value in saved.items()}


def _may_give(path: Path, saved: Any) -> bool:
    """Rules out a file that names another `_target_`, since merging each choice would take seconds."""
    named = re.search(rb"(?m)^_target_: ([\w.]+)\s*$", path.read_bytes())
    return named is None or (isinstance(saved, dict) and saved.get("_target_") == named[1].decode())


def _likeness(node: Any, saved: Any) -> tuple[bool, bool, int]:
    if not isinstance(node, dict) or not isinstance(saved, dict):
        return node == saved, False, 0
    equal_values = sum(saved.get(key) == value for key, value in node.items())
    return node.get("_target_") == saved.get("_target_"), node.keys() == saved.keys(), equal_values


def _relink(original: Any, saved: Any, root: Tree) -> Any:
    if isinstance(original, dict) and isinstance(saved, dict):
        return {key: _relink(original.get(key), value, root) for key, value in saved.items()}
    if isinstance(original, str) and "${" in original and _agree(original, saved, root):
        return original
    return saved


def _agree(interpolation: str, saved: Any, root: Tree) -> bool:
    try:
        trial = OmegaConf.create({**root, "_linked": interpolation, "_saved": saved})
        return bool(trial["_linked"] == trial["_saved"])
    except OmegaConfBaseException:
        return False
