"""`results.json` on disk, at a cost an episode that does not grow with the run.

A long run cannot rewrite the whole file after every episode. In between, each finished episode is appended
to a journal, which readers merge and the next rewrite removes.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, RecordingFault
from policyloop.robot.evaluation.results import FORMAT, Results, summarise
from policyloop.robot.files import read_versioned_json, write_atomically, write_json

RESULTS = "results.json"
JOURNAL = "results.pending.jsonl"
ALWAYS_WHOLE = 100
"""Up to this many episodes, and on the wall clock, the file is rewritten after every one."""
_WRITING_SHARE = 0.05
"""Of a long run's time."""


class _Line(msgspec.Struct):
    format: int
    index: int
    """The episode's place in `Results.episodes`."""
    episode: EpisodeResult


class ResultsFile:
    """Keeps `results` stored in `root`. Its summary is brought up to date whenever the file is rewritten."""

    def __init__(self, root: Path, results: Results) -> None:
        self._root, self._results = root, results
        self._is_behind, self._due_s = False, 0.0

    def add(self, episode: EpisodeResult) -> None:
        """The episode survives a crash once this returns."""
        (episodes := self._results.episodes).append(episode)
        is_short = len(episodes) <= ALWAYS_WHOLE or self._results.setup.clock == "wall"
        if is_short or time.monotonic() >= self._due_s:
            return self.rewrite()
        line = msgspec.json.encode(_Line(FORMAT, len(episodes) - 1, episode)) + b"\n"
        is_new, self._is_behind = not self._is_behind, True
        try:
            if is_new:
                return write_atomically(self._root / JOURNAL, line)
            with (self._root / JOURNAL).open("ab") as journal:
                journal.write(line)
                journal.flush()
                os.fsync(journal.fileno())
        except OSError as error:
            raise RecordingFault(f"Cannot write {self._root / JOURNAL}: {error.strerror}.") from error

    def flush(self) -> None:
        if self._is_behind:
            self.rewrite()

    def rewrite(self) -> None:
        began_s = time.monotonic()
        self._results.summary = summarise(self._results.episodes)
        try:
            write_json(self._root / RESULTS, self._results)
        except OSError as error:
            raise RecordingFault(f"Cannot write {self._root / RESULTS}: {error.strerror}.") from error
        # Windows refuses while someone reads it. Its lines are all listed now, so readers pass them over.
        with suppress(PermissionError):
            (self._root / JOURNAL).unlink(missing_ok=True)
        self._is_behind, self._due_s = False, began_s + (time.monotonic() - began_s) / _WRITING_SHARE


def read_results(root: Path) -> Results:
    """With every finished episode, even of a run that is going on or was killed."""
    results = read_versioned_json(root / RESULTS, Results, FORMAT)
    try:
        # What follows the last line's end was cut short by a crash, or is being written.
        *lines, _ = (root / JOURNAL).read_bytes().split(b"\n")
        pending = [msgspec.json.decode(line, type=_Line) for line in lines]
    except FileNotFoundError:
        return results
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(
            f"{root / JOURNAL} is damaged: {error}. Remove it, and a resume repeats the episodes in it."
        ) from error
    for line in pending:
        if line.index == len(results.episodes):
            results.episodes.append(line.episode)
    results.summary = summarise(results.episodes)
    return results
