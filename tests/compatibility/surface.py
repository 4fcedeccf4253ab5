"""All that programs rely on, as lines of text. `python -m tests.compatibility.surface` pins them."""

import enum
import inspect
from importlib import import_module
from pathlib import Path

import msgspec
import yaml

from policyloop.released import current_name
from policyloop.robot.cli.main import COMMANDS
from policyloop.robot.config.catalog import CONFIGS, Catalog

PINS = Path(__file__).with_name("pins.txt")
MODULES = ("robot", "robot.control.strategies", "robot.control.monitors")
CLASSES = ("robot.testing.BackendContract", "robot.data.recorder.Recorder")


def keys():
    for command in COMMANDS:
        catalog = Catalog(command)
        yield f"command {command}"
        yield from (f"key {command} {group}" for group in catalog.groups)
        yield from (f"key {command} {key}" for content in catalog.files.values() for key in _keys(content))
    for path in CONFIGS.glob("*/*.yaml"):
        if not path.stem.startswith("_"):
            yield f"choice {path.parent.name}={path.stem}"
            yield from (f"key {path.parent.name}={path.stem} {key}" for key in _with_parts(path))


def _with_parts(path):
    content = yaml.safe_load(path.read_text(encoding="utf-8")) or {}
    found = _keys(content)
    for part in content.get("defaults", []):
        if isinstance(part, str) and part != "_self_":
            name, _, place = part.partition("@")
            found += [f"{place}.{key}".lstrip(".") for key in _with_parts(path.with_name(f"{name}.yaml"))]
    return found


def _keys(node, parent=""):
    """A `_target_` counts with its value, since stored configurations name it."""
    found = []
    for name, value in node.items():
        if name != "defaults":
            found.append(f"{parent}{name}={value}" if name == "_target_" else f"{parent}{name}")
            found += _keys(value, f"{parent}{name}.") if isinstance(value, dict) else []
    return found


def api():
    exported = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    for name in (*exported, *CLASSES):
        module, _, attribute = name.rpartition(".")
        yield from _described(name, getattr(import_module(module), attribute))


def _described(name, thing):
    yield f"api {name}"
    if inspect.isfunction(thing):
        yield from _signature(name, thing)
    elif isinstance(thing, enum.EnumType):
        yield from (f"api {name}.{member.name} = {member.value}" for member in thing)
    elif inspect.isclass(thing):
        yield from _class(name, thing)


def _class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("policyloop")]
    yield from (f"api {name} is a {base.__name__}" for base in ours[1:] if issubclass(base, Exception))
    yield f"api {name} leaves to subclasses {sorted(getattr(kind, '__abstractmethods__', ()))}"
    if issubclass(kind, msgspec.Struct) or any("__init__" in vars(base) for base in ours):
        yield from _signature(name, kind)
    for member in {member for base in ours for member in vars(base) if not member.startswith(("_", "test_"))}:
        value = inspect.getattr_static(kind, member)
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        yield f"api {name}.{member}"
        yield from _signature(f"{name}.{member}", getattr(kind, member)) if is_method else ()


def _signature(name, function):
    """A new parameter changes no line if it has a default, and comes last or by keyword only."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [each.name for each in parameters if each.default is each.empty and each.kind not in variadic]
    yield f"api {name}({', '.join(required)})"
    for place, each in enumerate(parameters):
        plain = isinstance(each.default, int | float | str | None)
        where = each.kind.description if each.kind in (*variadic, each.KEYWORD_ONLY) else f"at {place}"
        yield f"api {name} takes {each.name}{f'={each.default!r}' if plain else ''} {where}"


def surface():
    return {*keys(), *api()}


def pinned():
    return set(PINS.read_text(encoding="utf-8").splitlines())


def as_named_today(line):
    """A released `_target_` counts as kept if it still leads to the same place."""
    key, found, target = line.partition("_target_=")
    return key + found + current_name(target)


if __name__ == "__main__":
    PINS.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())), encoding="utf-8")
