"""The import names of earlier releases, such as `robot` and `sim.backend`, for programs that still use them.

Each gives the very module that now lies under `policyloop`, unless the user has a module of that name.
`policyloop.pth` has Python import this file as it starts, so it imports next to nothing itself.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType

PACKAGES = ("robot", "policies", "sim", "hw", "configs")
MOVED = {
    "robot.control.monitors.camera": "robot.control.monitors.rules",
    "robot.control.monitors.keep_out": "robot.control.monitors.rules",
    "robot.control.monitors.progress": "robot.control.monitors.rules",
    "robot.control.monitors.recovery": "robot.control.monitors.supervisor",
    "robot.control.monitors.tracking": "robot.control.monitors.rules",
    "robot.control.timeline": "robot.control.strategies.base",
    "robot.control.spaces.delta": "robot.control.spaces.end_effector",
    "robot.control.spaces.pose": "robot.control.spaces.end_effector",
    "robot.control.pilot": "robot.control.teleoperator",
    "robot.transport.foreign.groot_server": "robot.transport.foreign.groot",
    "robot.transport.foreign.openpi_server": "robot.transport.foreign.openpi",
}
"""Released modules whose contents now lie in another."""
_user_folders: dict[str, list[str]] = {}
"""Where the user's `robot`, `sim` and so on lie, if `add_user_folder` has found them."""


def current_name(name: str) -> str:
    """Today's dotted name for a released one, such as a stored `_target_`. Any other is left as it is."""
    if name.partition(".")[0] not in PACKAGES:
        return name
    for old, new in MOVED.items():
        if f"{name}.".startswith(f"{old}."):
            return f"policyloop.{new}{name.removeprefix(old)}"
    return f"policyloop.{name}"


def add_user_folder(folder: str, but: str = "") -> None:
    """Let the modules in a folder of the user's be imported.

    The folder comes last on the path, so it displaces no installed module. Its `robot`, `sim` and so on do
    take those names, from us and from Robot Framework, except the name `but`.
    """
    if folder not in sys.path:
        sys.path.append(folder)
    for package in (package for package in PACKAGES if user_module(package, [folder])):
        _user_folders[package] = [] if package == but else [folder]
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            if _is_ours(sys.modules[name]):
                del sys.modules[name]


def user_module(name: str, folders: Sequence[str] | None = None) -> ModuleSpec | None:
    """The module of this name that is not ours, if there is one. It is not imported."""
    if folders is None and name not in _user_folders:
        others = (
            finder for finder in sys.meta_path if finder is not _FINDER and hasattr(finder, "find_spec")
        )
        found = next((spec for finder in others if (spec := finder.find_spec(name, None))), None)
    else:
        found = PathFinder.find_spec(name, _user_folders[name] if folders is None else folders)
    if found is None:
        return None
    if found.origin is None:  # A folder of models or checkpoints is no module.
        trees = (os.walk(folder) for folder in found.submodule_search_locations or ())
        has_code = any(file.endswith(".py") for tree in trees for _, _, files in tree for file in files)
        return found if has_code or name == "configs" else None  # Ours had nothing to import.
    # In a clone of policyloop, the working directory holds our own folders.
    root = os.path.dirname(os.path.dirname(os.path.realpath(found.origin)))  # noqa: PTH120
    is_clone = os.path.isfile(f"{root}/src/policyloop/released.py")  # noqa: PTH113
    is_ours = is_clone or root == os.path.realpath(os.path.dirname(__file__))  # noqa: PTH120
    return None if is_ours and found.submodule_search_locations is not None else found


def install() -> None:
    # It goes first, or the usual finder would load `sim.backend` a second time from our own folder.
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _is_ours(module: ModuleType | None) -> bool:
    return getattr(module, "__name__", "").startswith("policyloop.")


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Editors ask for any package's submodule by its last name, with the package's path.
        if name.partition(".")[0] not in PACKAGES or (path is not None and "." not in name):
            return None
        parent = sys.modules.get(name.rpartition(".")[0])
        if not _is_ours(parent):
            if getattr(parent, "__file__", None):
                return None
            # A plain folder of the user's, such as sim/ with a script or two, lets `sim.backend` stay ours.
            if theirs := user_module(name, path):
                return theirs if name in _user_folders else None
        from importlib.util import find_spec

        if (real := find_spec(current_name(name))) is None:
            return None
        spec = ModuleSpec(name, _Loader(real), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec


_FINDER = _Finder()


class _Loader:
    def __init__(self, real: ModuleSpec) -> None:
        self._real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._real.name)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m robot.cli`."""
        return self._real.loader.get_code(self._real.name)  # type: ignore[union-attr, no-any-return]
