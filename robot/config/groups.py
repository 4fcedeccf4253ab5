"""Hydra's part of the work: merging the files of the chosen groups."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import hydra
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from policyloop.robot.config.catalog import MISSING, Catalog
from policyloop.robot.errors import ConfigError, unknown_name

Tree = dict[str, Any]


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
    folders = ",".join(_quoted(f"file://{folder}") for folder in catalog.folders)
    overrides = [f"hydra.searchpath=[{folders}]"] + [
        f"~{group}"
        if choice is None
        else f"{'' if group in catalog.listed else '+'}{group}={_quoted(choice)}"
        for group, choice in choices.items()
    ]
    try:
        with hydra.initialize_config_dir(str(catalog.root), job_name="policyloop", version_base="1.3"):
            tree = cast(Tree, OmegaConf.to_container(hydra.compose(catalog.command, overrides)))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        required = re.match(r"You must specify '(\w+)'", str(error))
        if required and required[1] not in choices:  # The user's file may still give the whole node.
            return merge_groups(catalog, {**choices, required[1]: None}) | {required[1]: MISSING}
        cause = " ".join(str(error.__cause__ or error).partition("Config search path")[0].split())
        raise ConfigError(f"Cannot merge the configuration files: {cause}") from error
    return tree | {group: None for group in catalog.groups if group not in tree}


def alternatives(
    catalog: Catalog, choices: Mapping[str, str], group: str, among: Iterable[str] | None = None
) -> Iterator[tuple[str, Tree]]:
    """Each choice of `group`, or each `among` those, with the tree that it would give."""
    for choice in catalog.choices(group) if among is None else among:
        try:
            yield choice, merge_groups(catalog, {**choices, group: choice})
        except ConfigError:
            continue  # A broken file is reported when it is chosen.


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
