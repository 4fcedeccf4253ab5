"""The Collect view: an episode is recorded, checked for quality, and stored only if the operator keeps it."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from policyloop.robot.console import commands
from policyloop.robot.console.session import RunDirectory, Session
from policyloop.robot.console.state_machine import Phase
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.data.columns import REPEATED, RowFormat
from policyloop.robot.data.quality import assess
from policyloop.robot.errors import ConfigError, StopReason
from policyloop.robot.evaluation.folder import RunLog, StoredRun
from policyloop.robot.evaluation.results import is_decided
from policyloop.robot.evaluation.runner import Recording, needs_attendance
from policyloop.robot.spec import RobotSpec
from policyloop.robot.step import Step

_NAMES = ("collect", "teleop")
_LISTED = 100
_UNUSABLE = (StopReason.REDO, StopReason.RECORDING_FAULT)


class ReviewedRecording(Recording):
    """A recording whose end waits for `keep` or `discard`.

    Its last step is held back until then, because that step stores whether the episode succeeded.
    """

    def __init__(self, log: RunLog, loop: ControlLoop) -> None:
        super().__init__(log, scored=False)
        self._loop, self._had_fault = loop, False
        self.review: dict[str, Any] | None = None
        """What the operator is shown, while the episode waits for a decision."""
        self.recorded_s: float | None = None
        """How long the episode is so far, while it runs."""
        self._rows: list[bytes] = []
        self._repeated: list[bool] = []
        self._last: Step | None = None

    def on_episode_start(self, robot: RobotSpec, episode: EpisodeResult) -> None:
        self.episode, self._rate_hz, self._format = (
            episode,
            robot.rate_hz,
            RowFormat(structs.replace(robot, sensors=())),
        )
        super().on_episode_start(robot, episode)

    def on_step(self, step: Step) -> None:
        # A simulator works out its readings when they are first read, and this step is stored a tick late.
        step = replace(step, observation=replace(step.observation, sensors=dict(step.observation.sensors)))
        last, self._last = self._last, step
        before, now = last.observation.images if last else {}, step.observation.images
        self._rows.append(self._format.pack(step))
        self._repeated.append(any(np.array_equal(before[camera], now[camera]) for camera in before))
        self.recorded_s = len(self._rows) / self._rate_hz
        if last is not None:
            super().on_step(last)

    def on_episode_end(self, episode: EpisodeResult, error: BaseException | None) -> None:
        self.recorded_s, self._had_fault = None, error is not None
        if self._last is None or episode.stop_reason in _UNUSABLE:
            super().on_episode_end(episode, error)
            return
        table = np.frombuffer(b"".join(self._rows), self._format.dtype)
        columns = {key: table[key] for key in self._format.names} | {REPEATED: np.array(self._repeated)}
        self.review = {
            "seed": episode.seed,
            "instruction": episode.instruction,
            "seconds": episode.ticks / self._rate_hz,
            "outcome": episode.stop_reason if is_decided(episode) else None,
            "flags": assess(columns, {"overruns": episode.overruns}, self._rate_hz).flags,
        }

    def keep(self, success: bool | None = None) -> None:
        """Without `success`, the episode is stored as it ended."""
        assert self._last is not None
        episode, self.review = self.episode, None
        if success is not None and not (is_decided(episode) and success == episode.success):
            episode.success = success
            episode.stop_reason = StopReason.SUCCESS if success else StopReason.FAILURE
            episode.terminated, episode.truncated = True, False
        last = replace(self._last, terminated=episode.terminated, truncated=episode.truncated)
        super().on_step(replace(last, success=episode.success))
        try:
            if not self._had_fault:
                self._loop.tell_monitor(episode)
        finally:
            super().on_episode_end(episode, None)

    def discard(self) -> None:
        self.review, self.episode.stop_reason, self.episode.success = None, StopReason.REDO, False
        super().on_episode_end(self.episode, None)


class Collect:
    def __init__(self, session: Session) -> None:
        self._session, self._machine, self._robot = session, session.machine, session.robot
        self._directories = {
            "policy": RunDirectory("collect", session),
            "teleop": RunDirectory("teleop", session),
        }
        self._directory = self._directories["policy"]
        self._recording: ReviewedRecording | None = None
        self._kept: list[dict[str, Any]] = []
        self._results = {folder: StoredRun(folder).results for folder in session.earlier_runs(*_NAMES)}
        """Of each folder, since other settings and the other driver get folders of their own."""
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Collect: self._start,
            commands.Keep: self._keep,
            commands.Discard: lambda _: self._robot.hold_during(self._under_review().discard),
        }

    @property
    def review(self) -> dict[str, Any] | None:
        return None if self._recording is None else self._recording.review

    def describe(self) -> dict[str, Any]:
        folder, runs = self._directory.folder, list(self._results.values())
        return {
            "folder": folder and str(folder),
            "count": sum(len(run.episodes) for run in runs),
            "discarded": sum(len(run.redone) for run in runs),
            "kept": self._kept[-_LISTED:],
            "recorded_s": self._recording and self._recording.recorded_s,
            "review": self.review,
        }

    def resume(self) -> None:
        """Show how many episodes a resumed collection has. The view offers teleoperation first."""
        session = self._session
        for by, loop in (("teleop", session.teleop_loop), ("policy", session.loop)):
            if loop is not None and session.resumes(self._directories[by].name):
                self._directory = self._directories[by]
                self._open(loop)
                return

    def close(self) -> None:
        """An episode that nobody reviewed is kept as it ended."""
        with closing(self._directories["policy"]), closing(self._directories["teleop"]):
            if self.review is not None:
                self._under_review().keep()

    def _start(self, collect: commands.Collect) -> None:
        session, directory = self._session, self._directories[collect.by]
        self._machine.require(Phase.IDLE)
        if session.is_blind:
            raise ConfigError("Collecting has to wait until the trial is over.")
        if (loop := session.teleop_loop if collect.by == "teleop" else session.loop) is None:
            raise ConfigError("There is nothing to drive with. Start with teleop=keyboard, or a leader arm.")
        count = len(directory.log.results.episodes) if directory.log and directory.fits(loop) else 0
        if count >= (session.episodes or math.inf):
            raise ConfigError(f"All {session.episodes} episodes have been collected.")
        self._directory, session.rolling_loop = directory, loop
        self._machine.start("collect", Phase.RUNNING, partial(self._record, loop))

    def _open(self, loop: ControlLoop) -> RunLog:
        log = self._directory.open(loop)
        assert self._directory.folder is not None
        self._results[self._directory.folder] = log.results
        return log

    def _record(self, loop: ControlLoop) -> None:
        log = self._robot.hold_during(partial(self._open, loop))
        self._recording, seed = ReviewedRecording(log, loop), self._session.seed + len(log.results.episodes)
        self._session.is_staged, self._machine.teleoperated = False, loop.teleoperation_only
        Episode(loop, seed, self._recording, attended=needs_attendance(loop.backend), reviewed=True).run()

    def _keep(self, keep: commands.Keep) -> None:
        recording, review = self._under_review(), dict(self.review or {})
        if keep.success is None and not is_decided(recording.episode):
            raise ConfigError("This episode was cut short, so say whether it is a success.")

        def store() -> None:
            recording.keep(keep.success)
            assert self._directory.folder is not None
            place = {"run": self._directory.folder.name, "number": len(recording.log.results.episodes) - 1}
            self._kept.append(review | place | {"outcome": recording.episode.stop_reason})

        self._robot.hold_during(store)

    def _under_review(self) -> ReviewedRecording:
        if self._recording is None or self._recording.review is None:
            raise ConfigError("No episode is waiting to be kept or discarded.")
        return self._recording
