"""A new folder that appears whole or not at all."""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from av import FFmpegError

from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.files import DRAFT_SUFFIX, make_folder


@contextmanager
def drafting(out: Path, sources: Iterable[Path]) -> Iterator[Path]:
    """A folder beside `out`, which is renamed to it if the block ends well, and removed if not."""
    try:
        target = out.expanduser().resolve()
        _require_free(target, sources)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{DRAFT_SUFFIX}")
        make_folder(draft)
    except (OSError, RuntimeError) as error:
        raise ConfigError(f"Cannot write to {out}: {error}. Choose another out=.") from error
    try:
        yield draft
        draft.rename(target)  # Refused if something has appeared there meanwhile.
    except (OSError, FFmpegError) as error:
        raise RecordingFault(f"Cannot write {out}: {error.strerror}. Nothing of it was kept.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_free(target: Path, sources: Iterable[Path]) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir()) or target == Path.cwd()):
        raise ConfigError(f"{target} already exists, and is never overwritten. Choose another out=.")
    for source in sources:
        if target.is_relative_to(source):
            raise ConfigError(
                f"{target} lies in the dataset {source}, which is never changed. Choose another out=."
            )
