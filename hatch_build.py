"""For `pip install -e .`: links the five top folders into src/policyloop, where git ignores them.

Real links, and not an import hook, let mypy and editors find `policyloop.robot` too.
"""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("robot", "policies", "sim", "hw", "configs")


class LinkPackages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            return
        for name in PACKAGES:
            link = Path(self.root, "src", "policyloop", name)
            if link.exists():
                continue
            if sys.platform == "win32":  # A junction needs no privilege, as a symbolic link does there.
                import _winapi

                _winapi.CreateJunction(str(Path(self.root, name)), str(link))
            else:
                link.symlink_to(Path("..", "..", name))
