"""The Collect view: an episode is recorded, judged for quality, and stored only if the operator keeps it."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from policyloop.robot.console import commands
from policyloop.robot.console.desk import Phase
from policyloop.robot.console.station import Shelf, Station
from policyloop.robot.console.take import Take
from policyloop.robot.control.episode import Episode
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, StopReason
from policyloop.robot.evaluation.results import is_decided
from policyloop.robot.evaluation.runner import needs_attendance
from policyloop.robot.step import Step

_LISTED = 100
_UNUSABLE = (StopReason.REDO, StopReason.RECORDING_FAULT)


class Collect:
    def __init__(self, station: Station) -> None:
        self.pending: tuple[Take, EpisodeResult, dict[str, Any]] | None = None
        self._station, self._desk = station, station.desk
        self._shelves = {"policy": Shelf("collect", station.rig), "teleop": Shelf("teleop", station.rig)}
        self._shelf = self._shelves["policy"]
        self._recorded_s: float | None = None
        self._kept: dict[Path | None, list[dict[str, Any]]] = {}
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Collect: self._start,
            commands.Keep: self._keep,
            commands.Discard: self._discard,
        }

    def describe(self) -> dict[str, Any]:
        log, folder = self._shelf.log, self._shelf.folder
        return {
            "folder": folder and str(folder),
            "count": len(log.results.episodes) if log else 0,
            "discarded": len(log.results.redone) if log else 0,
            "kept": self._kept.get(folder, [])[-_LISTED:],
            "recorded_s": self._recorded_s,
            "review": self.pending and self.pending[2],
        }

    def recall(self) -> None:
        """Show how many episodes a resumed collection has. The view offers teleoperation first."""
        rig = self._station.rig
        for by, loop in (("teleop", rig.teleop), ("policy", rig.loop)):
            if loop is not None and rig.resumes(self._shelves[by].name):
                self._shelf = self._shelves[by]
                self._shelf.open(loop)
                return

    def close(self) -> None:
        """An episode that nobody judged is kept as it ended."""
        with closing(self._shelves["policy"]), closing(self._shelves["teleop"]):
            if self.pending is not None:
                self.pending[0].keep(self.pending[1])

    def _start(self, collect: commands.Collect) -> None:
        rig, shelf = self._station.rig, self._shelves[collect.by]
        self._desk.require(Phase.IDLE)
        if self._station.blind:
            raise ConfigError("Collecting has to wait until the trial is over.")
        if (loop := rig.teleop if collect.by == "teleop" else rig.loop) is None:
            raise ConfigError("There is nothing to drive with. Start with teleop=keyboard, or a leader arm.")
        if shelf.log and shelf.fits(loop) and len(shelf.log.results.episodes) >= (rig.episodes or math.inf):
            raise ConfigError(f"All {rig.episodes} episodes have been collected.")
        self._shelf = shelf
        self._desk.start("collect", Phase.RUNNING, partial(self._record, loop))

    def _record(self, loop: ControlLoop) -> None:
        take = Take(loop, loop.robot.hold_during(lambda: self._shelf.open(loop)))

        def note(step: Step) -> None:
            take.add(step)
            self._recorded_s = (step.tick + 1) / loop.spec.rate_hz
            self._station.telemetry.note(step, episode.last_timing)

        seed = self._station.rig.seed + len(take.log.results.episodes)
        episode = Episode(loop, seed, note, attended=needs_attendance(loop.backend))
        self._station.staged, self._desk.steered, result = False, loop.teleoperation_only, episode.result
        try:
            episode.run()
        finally:
            self._recorded_s = None
            if result.ticks and result.stop_reason not in _UNUSABLE:
                self.pending = take, result, _row(result, take.flags(result), loop)
            elif result.stop_reason is not StopReason.RECORDING_FAULT:
                take.log.drop(result)

    def _keep(self, keep: commands.Keep) -> None:
        take, result, row = self._under_review()
        if keep.success is None and not is_decided(result):
            raise ConfigError("This episode was cut short, so say whether it is a success.")
        if keep.success is not None and not (is_decided(result) and keep.success == result.success):
            result.success = keep.success
            result.stop_reason = StopReason.SUCCESS if keep.success else StopReason.FAILURE
        self.pending = None

        def store() -> None:
            take.keep(result)
            self._kept.setdefault(self._shelf.folder, []).append(row | {"outcome": result.stop_reason})

        self._station.rig.loop.robot.hold_during(store)

    def _discard(self, _: commands.Discard) -> None:
        take, result, _row = self._under_review()
        self.pending, result.stop_reason, result.success = None, StopReason.REDO, False
        take.log.drop(result)

    def _under_review(self) -> tuple[Take, EpisodeResult, dict[str, Any]]:
        if self.pending is None:
            raise ConfigError("No episode is waiting to be kept or discarded.")
        return self.pending


def _row(result: EpisodeResult, flags: dict[str, str], loop: ControlLoop) -> dict[str, Any]:
    return {
        "seed": result.seed,
        "instruction": result.instruction,
        "seconds": result.ticks / loop.spec.rate_hz,
        "outcome": result.stop_reason if is_decided(result) else None,
        "flags": flags,
    }
