"""Sending a user's object or factory to another process."""

import ast
import inspect
import io
import pickle
import sys
import traceback
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from policyloop.robot.config.targets import USER_FILE, load_file
from policyloop.robot.errors import ConfigError

_SCRIPT = "__policyloop_main__"
"""The name under which a child imports the user's script, so that the script's guarded part does not run."""
_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


class Portable:
    """`value`, pickled now, with what a child process needs to import it. `name` is its argument's.

    A class or a function of the user's script is found by importing that script, as `multiprocessing` does.
    """

    def __init__(self, value: object, name: str, remedy: str) -> None:
        self._failure = f"`{name}` cannot be sent to another process"
        self._remedy, self._path, self._argv = remedy, list(sys.path), list(sys.argv)
        pickler = _Pickler(data := io.BytesIO())
        try:
            pickler.dump(value)
        except Exception as error:
            raise ConfigError(f"{self._failure} ({error}). {remedy}") from error
        self._data = data.getvalue()
        self._files = {
            name: Path(sys.modules[name].__file__ or "")
            for name in pickler.modules
            if name.startswith(USER_FILE)
        }
        self._script = _guarded_script(self._failure) if "__main__" in pickler.modules else None

    def load(self) -> Any:
        """A copy of the value. Call it in the child."""
        sys.path[:] = dict.fromkeys([*self._path, *sys.path])
        sys.argv[:] = self._argv
        unpickler = _Unpickler(io.BytesIO(self._data))
        unpickler.script = self._script
        for path in self._files.values():
            load_file(path)
        try:
            return unpickler.load()
        except (ImportError, AttributeError) as error:
            raise ConfigError(
                f"{self._failure} ({error}). Define its class or function at the top level of a module that "
                f"can be imported, outside `if __name__ == '__main__':`. {self._remedy}"
            ) from error


def is_factory(value: object) -> bool:
    """Whether it can be called without arguments."""
    try:
        inspect.signature(value).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType):
            self.modules.add(str(value.__module__))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    script: tuple[Path, str | None] | None = None

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and self.script is not None:
            module = _import_script(*self.script).__name__
        return super().find_class(module, name)


def _guarded_script(failure: str) -> tuple[Path, str | None]:
    """The user's script and its package. Importing an unguarded one would run it again, robot and all."""
    main = sys.modules["__main__"]
    path = Path(getattr(main, "__file__", ""))
    if path.suffix != ".py" or not path.is_file():
        raise ConfigError(
            f"{failure}, because it was defined in a notebook or at a prompt. Move it to a .py file, and "
            "import it from there."
        )
    guards = [
        range(node.lineno, (node.end_lineno or node.lineno) + 1)
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.If) and ast.unparse(node.test) in _GUARDS
    ]
    callers = [line for frame, line in traceback.walk_stack(None) if frame.f_locals is vars(main)]
    if not guards or not all(any(line in guard for guard in guards) for line in callers[-1:]):
        raise ConfigError(
            f"{failure}, because that process would have to import {path.name}, which would run it again. "
            "Put what the script does under `if __name__ == '__main__':`, or move the definition to a module."
        )
    return path.resolve(), main.__package__


@cache
def _import_script(path: Path, package: str | None) -> ModuleType:
    name = f"{package}.{_SCRIPT}" if package else _SCRIPT
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
