"""Datasets on the Hugging Face Hub: finding one by its id, and uploading one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from policyloop.robot.data import layout
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.extras import explain_missing_extras
from policyloop.robot.files import DRAFT_SUFFIX, lerobot_home

_ID = re.compile(r"(?P<scheme>hf:/+datasets/)?(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?")
_CARD = """---
task_categories:
- robotics
tags:
- LeRobot
configs:
- config_name: default
  data_files: data/*/*.parquet
---

A robot dataset in LeRobot's format, which [meta/info.json](meta/info.json) describes.
"""


def fetch(name: Path) -> Path | None:
    """The folder of the dataset with this Hub id, downloaded if need be. None if `name` is a plain path."""
    match = _ID.fullmatch(name.as_posix())
    # A mistyped runs/frist is nobody's repository, and its name should not leave this computer.
    if not match or (not match["scheme"] and Path(match["owner"]).exists()):
        return None
    recorded = lerobot_home() / match["id"]
    if not (match["scheme"] or match["revision"]) and (recorded / layout.INFO).is_file():
        return recorded
    with _asking(f"There is no dataset at {name}: no such folder, and the Hugging Face Hub did not give it"):
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(match["id"], repo_type="dataset", revision=match["revision"]))


def push(root: Path, name: str, *, private: bool = True, overwrite: bool = False) -> str:
    """Upload the dataset in `root` as one commit, and return its address."""
    match = _ID.fullmatch(name)
    if not match or match["revision"]:
        raise ConfigError(f"'{name}' is not a Hub id. Write it as OWNER/NAME.")
    files, version = _files(root), layout.read_info(root).codebase_version.lower()
    with _asking(f"Cannot push to {name}"):
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        api, repository = HfApi(), match["id"]
        url = api.create_repo(repository, repo_type="dataset", private=private, exist_ok=True)
        found = api.dataset_info(repository)
        if private and not found.private:
            raise ConfigError(
                f"it exists and is public. Choose another name, or add {argument('private', False)}."
            )
        if found.private and not private:
            raise ConfigError(
                f"it exists and is private. Make it public on the Hub, or drop {argument('private', False)}."
            )
        held = {file.rfilename for file in found.siblings or ()}
        old = {path for path in held if path.startswith(("meta/", "data/", "videos/", "images/"))}
        if (old or held & files.keys()) and not overwrite:
            raise ConfigError(f"it already holds files. To replace them, add {argument('overwrite', True)}.")
        card = {} if "README.md" in held else {"README.md": _CARD.encode()}
        changes = [
            *(CommitOperationAdd(path, content) for path, content in (card | files).items()),
            *(CommitOperationDelete(path) for path in sorted(old - files.keys())),
        ]
        commit = api.create_commit(repository, changes, repo_type="dataset", commit_message="Upload dataset")
        # LeRobot downloads the tag that names the format's version, and refuses a repository without one.
        if version in [tag.name for tag in api.list_repo_refs(repository, repo_type="dataset").tags]:
            api.delete_tag(repository, tag=version, repo_type="dataset")
        api.create_tag(repository, tag=version, revision=commit.oid, repo_type="dataset")
        return str(url)


def _files(root: Path) -> dict[str, Path]:
    """What belongs to the dataset. Other things that lie in its folder are not published."""
    found = [path for part in ("meta", "data", "videos", "images") for path in (root / part).rglob("*")]
    files = {}
    for path in sorted([*found, *layout.documents(root)]):
        target = layout.inside(root, relative := path.relative_to(root))
        if path.is_symlink() and path.is_dir():
            raise ConfigError(f"{path} is a link to a folder. Push a copy made with `cp -rL`.")
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if target.is_file() and not is_hidden and path.suffix != DRAFT_SUFFIX:
            files[relative.as_posix()] = target
    return files


@contextmanager
def _asking(failure: str) -> Iterator[None]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with explain_missing_extras():
            yield
    except Exception as error:  # The Hub's library passes on its HTTP client's exceptions too.
        is_denied = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
        advice = " To log in, run `hf auth login`." if is_denied else ""
        raise ConfigError(f"{failure}: {' '.join(str(error).split())}{advice}") from error
