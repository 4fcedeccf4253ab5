"""Which shipped checkpoints a stored configuration used.

`path: null` means other weights once a release has retrained them. So a comment at the end of `config.yaml`
identifies the files. A run without that comment had those of the first release.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policyloop.robot import checkpoints

_FIRST_RELEASE = "0.1.0"
_NOTE = "# The shipped files behind {key}: {digest}\n"
_NOTED = re.compile(r"(?m)^# The shipped files behind (\S+): (\w+)$")
_KINDS = {
    "policyloop.policies.flow.policy.FlowPolicy": "policy",
    "policyloop.policies.shipped.latent_monitor": "monitor",
    "policyloop.policies.shipped.residual_corrector": "corrector",
}


@dataclass(frozen=True)
class ShippedUse:
    kind: str
    task: str
    digest: str

    @property
    def is_current(self) -> bool:
        return self.digest == checkpoints.digest(checkpoints.SHIPPED / self.task, self.kind)

    @property
    def released_name(self) -> str | None:
        """None if no release kept these files."""
        for name, folder in checkpoints.released(self.kind).items():
            if folder.name == self.task and checkpoints.digest(folder, self.kind) == self.digest:
                return name
        return None

    def __str__(self) -> str:
        if self.is_current:
            return f"the shipped {self.kind} of {self.task}"
        return self.released_name or f"a {self.kind} of {self.task} that is no longer shipped"


def current_uses(flat: Mapping[str, Any]) -> dict[str, ShippedUse]:
    """The keys of a configuration that take whatever is shipped today. `flat` has it by dotted key."""
    return {
        key: ShippedUse(kind, folder.name, checkpoints.digest(folder, kind))
        for key, (kind, folder) in _folders(flat).items()
        if folder.parent == checkpoints.SHIPPED.resolve() and (folder / f"{kind}.json").is_file()
    }


def notes(flat: Mapping[str, Any]) -> str:
    """The comments to store at the end of that configuration."""
    return "".join(_NOTE.format(key=key, digest=use.digest) for key, use in current_uses(flat).items())


def stored_uses(flat: Mapping[str, Any], text: str) -> dict[str, ShippedUse]:
    """What the keys of a stored configuration meant when it was stored. `text` is the file itself."""
    noted, uses = dict(_NOTED.findall(text)), {}
    for key, (kind, folder) in _folders(flat).items():
        is_moved = key.endswith(".folder") and _is_of_another_installation(folder)
        if is_moved or folder.parent == checkpoints.SHIPPED.resolve():
            if key in noted:
                uses[key] = ShippedUse(kind, folder.name, noted[key])
                continue
            folder = checkpoints.RELEASED.resolve() / _FIRST_RELEASE / folder.name
        if folder.parent.parent == checkpoints.RELEASED.resolve() and (folder / f"{kind}.json").is_file():
            uses[key] = ShippedUse(kind, folder.name, checkpoints.digest(folder, kind))
    return uses


def _is_of_another_installation(folder: Path) -> bool:
    """`evaluate` stores a shipped name as its folder, and an upgrade may be installed elsewhere."""
    if folder.parts[-3:-1] != ("policies", "checkpoints"):
        return False
    return not folder.exists() or (folder.parents[1] / "shipped.py").is_file()


def _folders(flat: Mapping[str, Any]) -> dict[str, tuple[str, Path]]:
    """The kind and the folder of every checkpoint that a configuration names or implies."""
    keys: dict[str, tuple[str, Any]] = {}
    for key, value in flat.items():
        node, _, name = key.rpartition(".")
        if name == "_target_" and str(value) in _KINDS:
            keys[f"{node}.path"] = _KINDS[value], flat.get(f"{node}.task")
        elif name == "folder" and (kind := key.partition(".")[0]) in ("monitor", "corrector"):
            keys[key] = kind, None  # Of an object that was given to `evaluate`.
    if flat.get("retrain") is True:  # This study takes only the shipped policy's encoder.
        keys = {"training.checkpoint": ("policy", flat.get("task_name"))}
    found = {}
    for key, (kind, task) in keys.items():
        if (path := flat.get(key)) is None and task:
            found[key] = kind, checkpoints.SHIPPED.resolve() / str(task)
        elif isinstance(path, str) and "\0" not in path:
            folder = checkpoints.released(kind).get(path, checkpoints.folder_or_shipped(path, kind)).resolve()
            found[key] = kind, folder.parent if folder.suffix == ".json" else folder
    return found
