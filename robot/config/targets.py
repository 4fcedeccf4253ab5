"""Finding a node's `_target_` and calling it with checked arguments."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, get_type_hints
from zlib import crc32

from policyloop.robot.config.convert import convert
from policyloop.robot.config.text import join
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.extras import explain_missing_extras


def instantiate(node: Mapping[str, Any], key: str, extra: Mapping[str, Any]) -> Any:
    """Build the plain `node` found at `key`. With `_partial_: true` the call is left to the caller."""
    if "_target_" not in node:
        raise ConfigError(f"'{key or dict(node)}' needs a _target_, such as my_file.py:MyClass.")
    given = {name: item for name, item in node.items() if name not in ("_target_", "_partial_", *extra)}
    with explain_missing_extras():
        target = locate(str(node["_target_"]))
        parameters = inspect.signature(target).parameters
        _check_names(parameters, [*given, *extra], key, complete=not node.get("_partial_"))
        for name, value in given.items():
            if name in parameters and isinstance(value, str | int | float | None):
                given[name] = convert(value, _annotation(target, parameters[name]), join(key, name))
        arguments = {name: _build_within(value, join(key, name)) for name, value in given.items()}
        call = partial(target, **arguments, **extra)
        return call if node.get("_partial_") else call()


def _build_within(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_build_within(item, join(key, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return instantiate(value, key, {})
    return {name: _build_within(item, join(key, name)) for name, item in value.items()}


def _check_names(
    parameters: Mapping[str, inspect.Parameter], given: list[str], key: str, complete: bool
) -> None:
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name in given:
        if name not in named and not takes_any:
            raise unknown_name("key", join(key, name), [join(key, known) for known in named])
    for name, parameter in named.items():
        if complete and name not in given and parameter.default is parameter.empty:
            raise ConfigError(f"'{join(key, name)}' is required. Add +{join(key, name)}=VALUE.")


def _annotation(target: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One parameter's type. Each is evaluated alone, since another's may exist only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        return get_type_hints(holder, vars(sys.modules[target.__module__]), include_extras=True)["value"]
    except NameError:
        return Any


def locate(target: str) -> Callable[..., Any]:
    source, colon, name = target.rpartition(":")
    found: Any
    if colon and source.endswith(".py"):
        found, attributes = _load_file(Path(source).expanduser().resolve()), name.split(".")
    else:
        found, attributes = _import_longest(target)
    for attribute in attributes:
        if not hasattr(found, attribute):
            public = [name for name, item in vars(found).items() if callable(item) and name[0] != "_"]
            raise ConfigError(f"In _target_ '{target}': {unknown_name('name', attribute, public)}")
        found = getattr(found, attribute)
    if not callable(found):
        raise ConfigError(f"_target_ '{target}' is neither a class nor a function.")
    located: Callable[..., Any] = found
    return located


def _import_longest(target: str) -> tuple[ModuleType, list[str]]:
    """The longest prefix of a dotted name that is a module, and the names after it."""
    parts = target.replace(":", ".").split(".")
    for length in range(len(parts) - 1 if all(parts) else 0, 0, -1):
        try:
            return import_module(".".join(parts[:length])), parts[length:]
        except ModuleNotFoundError as error:
            if not f"{'.'.join(parts)}.".startswith(f"{error.name}."):
                raise  # The module exists, and something that it imports does not.
    raise ConfigError(
        f"Cannot import _target_ '{target}'. Write package.module.Name for an installed package, "
        "or path/to/file.py:Name for a file of your own."
    )


@cache
def _load_file(path: Path) -> ModuleType:
    # The name is unique to the path, so a user's `policies.py` displaces no installed module.
    spec = spec_from_file_location(f"policyloop_user_{path.stem}_{crc32(bytes(path)):x}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(f"_target_ names the file {path}, which does not exist.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.parent))  # Its neighbours can be imported. Coming last, they displace nothing.
    spec.loader.exec_module(module)
    return module
