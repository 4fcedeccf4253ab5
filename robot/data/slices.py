"""What GR00T's `meta/modality.json` says of the parts of a dataset's state and action."""

from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from policyloop.robot.data import features, layout
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.files import read_json


class _Slice(Struct):
    start: int
    end: int
    absolute: bool = True
    rotation_type: str | None = None
    original_key: str | None = None


class _Sections(Struct):
    state: dict[str, _Slice] = {}
    action: dict[str, _Slice] = {}


class Part(NamedTuple):
    """The numbers at `places` in the feature `key`."""

    key: str
    places: range
    is_absolute: bool
    rotation: str | None


def read_parts(root: Path, info: layout.Info) -> dict[str, dict[str, Part]]:
    """The parts of the "state" and of the "action", by name. There are none without the file."""
    path = layout.inside(root, layout.MODALITY)
    sections = read_json(path, _Sections) if path.exists() else _Sections()
    usual = features.find_vectors(info)
    return {
        role: {
            name: Part(
                each.original_key or key, range(each.start, each.end), each.absolute, each.rotation_type
            )
            for name, each in section.items()
        }
        for role, section, key in [
            ("state", sections.state, (*usual.state, STATE)[0]),
            ("action", sections.action, (*usual.action, ACTION)[0]),
        ]
    }
