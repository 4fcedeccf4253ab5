"""Building objects from a configuration: find a node's `_target_`, convert its arguments, and call it.

It works on plain dicts, so a policy's process uses it without importing Hydra.
"""

import inspect
import math
import symtable
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from zlib import crc32

import msgspec

from policyloop import released
from policyloop.robot.errors import ConfigError, for_caller, unknown_name
from policyloop.robot.extras import explain_missing_extras

USER_FILE = "policyloop_user_"
"""How the name of a module begins that was loaded from a user's file."""
_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    NoneType: "null",
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def join(parent: str, name: object) -> str:
    """The dotted key of `name` within `parent`, which is empty at the root."""
    return f"{parent}.{name}" if parent else str(name)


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
    """The class or function named `package.module.Name`, `package.module:Name` or `path/to/file.py:Name`."""
    source, colon, name = target.rpartition(":")
    found: Any
    if colon and source.endswith(".py"):
        found, attributes = load_file(Path(source).expanduser().resolve()), name.split(".")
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


def importable_name(target: str) -> str:
    """The name to import for a dotted `_target_`. The user's modules may also lie in the working directory.

    A name that starts with `robot`, `sim`, `hw` or `policies` may be a released one of ours, or the user's
    own. The files decide, and nothing is imported: whoever has more of the name as modules wins, then
    whoever defines the rest of it, and then the user.
    """
    top, *rest = target.replace(":", ".").split(".")
    if not rest or not all(name.isidentifier() for name in (top, *rest)):
        return target
    if top not in released.PACKAGES:
        if top not in sys.modules and not find_spec(top) and PathFinder.find_spec(top, [str(Path.cwd())]):
            released.add_user_folder(str(Path.cwd()))
        return target
    ours = released.current_name(".".join([top, *rest]))
    installed, nearby = released.user_module(top), released.user_module(top, [str(Path.cwd())])
    if installed is None and nearby is None:
        return ours
    on_path, in_folder = _fit(installed, rest), _fit(nearby, rest)
    if _fit(find_spec("policyloop"), ours.split(".")[1:]) > max(on_path, in_folder):
        return ours
    if in_folder > on_path:
        released.add_user_folder(str(Path.cwd()))
    return target


def _fit(module: ModuleSpec | None, names: list[str]) -> tuple[float, bool]:
    """Minus the number of `names` left after `module`'s submodules, and whether the next one is defined."""
    if module is None:
        return -math.inf, False
    folders = list(module.submodule_search_locations or ())
    if len(names) > 1 and (submodule := PathFinder.find_spec(names[0], folders)):
        return _fit(submodule, names[1:])
    if not isinstance(module.loader, SourceFileLoader):
        return -len(names), False
    try:
        symbols = symtable.symtable(module.loader.get_source(module.name) or "", "", "exec").get_symbols()
    except SyntaxError:
        return -len(names), True  # If this is the module that is meant, importing it reports the error.
    return -len(names), any(symbol.get_name() == names[0] and symbol.is_local() for symbol in symbols)


def _import_longest(target: str) -> tuple[ModuleType, list[str]]:
    """The longest prefix of a dotted name that is a module, and the names after it."""
    parts = importable_name(target).replace(":", ".").split(".")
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
def load_file(path: Path) -> ModuleType:
    # The name is unique to the path, so a user's `policies.py` displaces no installed module.
    spec = spec_from_file_location(f"{USER_FILE}{path.stem}_{crc32(bytes(path)):x}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(
            f"{for_caller('The source', '_target_')} names the file {path}, which does not exist."
        )
    module = sys.modules[spec.name] = module_from_spec(spec)
    if Path.cwd().resolve() in path.parents[1:]:  # A file in a project's subfolder imports from the project.
        released.add_user_folder(str(Path.cwd()))
    # While it loads, a file named robot.py that says `from robot import Backend` cannot mean itself.
    released.add_user_folder(str(path.parent), but=path.stem)
    try:
        spec.loader.exec_module(module)
    finally:
        released.add_user_folder(str(path.parent))
    return module


def convert(value: Any, annotation: Any, key: str) -> Any:
    """`value` as an `annotation`, taking "30" and 30.0 for 30. The error names `key`."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    problems = []
    for strict in (True, False):  # An exact match comes first, so "30" stays text for `int | str`.
        for member in members:
            try:
                return msgspec.convert(value, member, strict=strict, dec_hook=_decode)
            except msgspec.ValidationError as error:
                problems.append(str(error))
            except TypeError:  # A type that msgspec cannot check, such as a protocol.
                return value
    if names := _names(annotation):
        with suppress(StopIteration):
            return convert(next(name for name in names if name == str(value).lower()), annotation, key)
        raise unknown_name(key, value, names)
    detail = f" {problems[-len(members)]}." if isinstance(value, dict | list) else ""
    expected = " or ".join(_describe(member) for member in members)
    raise ConfigError(f"'{key}' must be {expected}, not {'null' if value is None else repr(value)}.{detail}")


def _decode(kind: type, value: Any) -> Any:
    return Path(value).expanduser() if kind is Path and isinstance(value, str) else value


def _names(annotation: Any) -> list[str]:
    """The words that a Literal or an Enum allows."""
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation if isinstance(member.value, str)]
    if get_origin(annotation) is Literal:
        return [name for name in get_args(annotation) if isinstance(name, str)]
    return []


def _describe(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        base, *notes = get_args(annotation)
        bounds = [
            f"{words} {limit}"
            for note in notes
            for name, words in _BOUNDS.items()
            if (limit := getattr(note, name, None)) is not None
        ]
        return f"{_describe(base)} ({' and '.join(bounds)})" if bounds else _describe(base)
    if names := _names(annotation):
        return " or ".join(f"'{name}'" for name in names)
    return _NOUNS.get(annotation) or f"a {getattr(annotation, '__name__', annotation)}"
