"""The checkpoints that come with the package: today's, and those of earlier releases.

One of an earlier release is named as in "pick_place@0.1.0". A kind is "policy", "monitor" or "corrector",
and the names of its files begin with that word.
"""

import hashlib
import re
from importlib.resources import files
from pathlib import Path

from policyloop.robot.errors import unknown_name

SHIPPED = Path(str(files("policyloop.policies"))) / "checkpoints"
RELEASED = SHIPPED / "released"
_RELEASED_NAME = re.compile(r"(\w+)@(\d[\d.]*)")


def released(kind: str) -> dict[str, Path]:
    """The folders of earlier releases that hold a `kind`, by name."""
    folders = sorted(card.parent for card in RELEASED.glob(f"*/*/{kind}.json"))
    return {f"{folder.name}@{folder.parent.name}": folder for folder in folders}


def released_folder(source: str | Path, kind: str) -> Path | None:
    """The folder behind a name such as "pick_place@0.1.0". None for anything else, which is a path."""
    if not _RELEASED_NAME.fullmatch(name := str(source)) or Path(name).exists():
        return None
    if name not in (known := released(kind)):
        raise unknown_name(f"released {kind}", name, list(known))
    return known[name]


def released_policy(fingerprint: str) -> str | None:
    """The name of the released policy that has this fingerprint."""
    for name, folder in released("policy").items():
        if hashlib.sha256((folder / "policy.safetensors").read_bytes()).hexdigest()[:16] == fingerprint:
            return name
    return None


def digest(folder: Path, kind: str) -> str:
    """Identifies the content of a checkpoint's files."""
    content = hashlib.sha256()
    for file in sorted(folder.glob(f"{kind}*")):
        content.update(file.read_bytes())
    return content.hexdigest()[:16]


def folder_or_shipped(path: str, kind: str) -> Path:
    """A folder of the user's own comes before a shipped checkpoint of the same name."""
    is_shipped = Path(path).name == path and (SHIPPED / path / f"{kind}.json").is_file()
    return SHIPPED / path if is_shipped and not Path(path).exists() else Path(path)
