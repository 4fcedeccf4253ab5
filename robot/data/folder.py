"""Take a folder for writing: lock it, check that it may be continued, and clear what a crash left."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeGuard

import msgspec

from policyloop.robot.data import layout
from policyloop.robot.data.growing import remove_parts
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import DRAFT_SUFFIX, draft_of, make_folder
from policyloop.robot.lock import lock_folder
from policyloop.robot.spec import RobotSpec

LOCK_WAIT_S = 10.0
"""The writer of a run that was just killed may still be finishing its last commit."""


@contextmanager
def claim(root: Path, spec: RobotSpec, *, resume: bool, wait_s: float = LOCK_WAIT_S) -> Iterator[None]:
    """Be the only writer of `root`, which is empty or holds a recording of this very robot."""
    make_folder(root)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_folder(root, wait_s if resume else 0.0))
        except BlockingIOError:
            raise ConfigError(
                f"Another run is recording into {root}. "
                "Choose another folder, or use resume=true once that run has ended."
            ) from None
        if _is_empty(root):
            layout.write_sidecar(root, spec)
        elif resume:
            _require_same_robot(root, spec)
        else:
            raise ConfigError(
                f"{root} is not empty, and a dataset is never overwritten. "
                "Add to it with resume=true, or choose another folder."
            )
        yield


def remove_leftovers(root: Path, episodes: int, video_keys: list[str]) -> None:
    """Delete what a commit after the first `episodes` left behind. Only one can have been under way."""

    def files(episode: int) -> list[Path]:
        tables = [layout.episode_file(path, episode) for path in (layout.EPISODES_PATH, layout.DATA_PATH)]
        videos = [layout.episode_file(layout.VIDEO_PATH, episode, key) for key in video_keys]
        return [layout.inside(root, path) for path in tables + videos]

    if any(path.exists() for path in files(episodes + 1)):
        raise ConfigError(
            f"{root} holds more episodes than the {episodes} that {layout.INFO} counts, which no crash "
            "explains. Restore that file, or record into another folder."
        )
    for path in files(episodes):
        remove_parts(path)
        path.unlink(missing_ok=True)
        draft_of(path).unlink(missing_ok=True)
    for path in layout.inside(root, "meta").glob(f"*{DRAFT_SUFFIX}"):
        path.unlink()


def _is_empty(root: Path) -> bool:
    """Whether it holds at most what a crash during the very first write leaves."""
    harmless = (root / "meta", draft_of(root / layout.SIDECAR))
    return all(path in harmless and not path.is_symlink() for path in root.rglob("*"))


def _require_same_robot(root: Path, spec: RobotSpec) -> None:
    if not (root / layout.SIDECAR).exists():
        raise ConfigError(
            f"Cannot resume {root}: it has no {layout.SIDECAR}, so policyloop did not record it. "
            "Choose another folder."
        )
    recorded, wanted = msgspec.to_builtins(layout.read_sidecar(root)), msgspec.to_builtins(spec)
    if difference := next(_differences("robot", recorded, wanted), None):
        raise ConfigError(f"Cannot resume {root}: {difference}. Use the same robot, or another folder.")


def _differences(where: str, recorded: object, wanted: object) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(wanted, dict):
        for key in recorded:
            yield from _differences(f"{where}.{key}", recorded[key], wanted[key])
    elif _has_named_items(recorded) and _has_named_items(wanted):
        old_names, new_names = [item["name"] for item in recorded], [item["name"] for item in wanted]
        if old_names != new_names:
            yield f"{where} was {old_names} and is now {new_names}"
        else:
            for name, old, new in zip(old_names, recorded, wanted, strict=True):
                yield from _differences(f"{where}.{name}", old, new)
    elif recorded != wanted:
        yield f"{where} was {recorded} and is now {wanted}"


def _has_named_items(node: object) -> TypeGuard[Sequence[dict[str, Any]]]:
    return isinstance(node, list | tuple) and all(isinstance(item, dict) for item in node)
