"""The import names of earlier releases, such as `robot` and `sim.backend`, for programs that still use them.

Each gives the very module that now lies under `policyloop`, unless the user has a module of that name.
`policyloop.pth` has Python import this file as it starts, so it imports next to nothing itself.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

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
    "robot.control.spaces.delta": "robot.control.spaces.end_effector",
    "robot.control.spaces.pose": "robot.control.spaces.end_effector",
    "robot.control.pilot": "robot.control.teleoperator",
}
"""Released modules whose contents now lie in another."""


def current_name(name: str) -> str:
    """Today's dotted name for a released one, such as a stored `_target_`. Any other is left as it is."""
    if name.partition(".")[0] not in PACKAGES:
        return name
    for old, new in MOVED.items():
        if f"{name}.".startswith(f"{old}."):
            return f"policyloop.{new}{name.removeprefix(old)}"
    return f"policyloop.{name}"


def install() -> None:
    # It goes first, or the usual finder would load `sim.backend` a second time from our own folder.
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in PACKAGES:
            return None
        parent = sys.modules.get(name.rpartition(".")[0])
        is_inside_ours = parent is not None and parent.__name__.startswith("policyloop.")
        # A plain folder of the user's, such as sim/ with a script or two, used to give way to our package.
        if not is_inside_ours and (getattr(parent, "__file__", None) or self._user_has(name, path)):
            return None
        from importlib.util import find_spec

        if (real := find_spec(current_name(name))) is None:
            return None
        spec = ModuleSpec(name, _Loader(real), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def _user_has(self, name: str, path: Sequence[str] | None) -> bool:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found = next((spec for finder in others if (spec := finder.find_spec(name, path))), None)
        if found is None:
            return False
        if found.origin is None:  # A folder of models or checkpoints is no module.
            trees = (os.walk(folder) for folder in found.submodule_search_locations or ())
            return any(file.endswith(".py") for tree in trees for _, _, files in tree for file in files)
        # In a checkout, the working directory may hold our own folders.
        ours = os.path.join(os.path.dirname(__file__), name, "__init__.py")  # noqa: PTH118, PTH120
        return os.path.realpath(found.origin) != os.path.realpath(ours)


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
