"""The Evaluate view: a blinded trial of two candidates, or else the one policy's score."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from policyloop.robot.console import commands
from policyloop.robot.console.desk import IN_EPISODE, Phase
from policyloop.robot.console.station import Shelf, Station
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runner import Runner
from policyloop.robot.evaluation.statistics import wilson_interval
from policyloop.robot.evaluation.trial import Trial, Turn
from policyloop.robot.step import Step


class Solo:
    """One policy's episodes, taken as a `Trial`'s turns are."""

    def __init__(self, runner: Runner, instructions: list[str], seed: int, episodes: int | None) -> None:
        self._runner, self._seed, self._episodes = runner, seed, episodes
        self._instructions = instructions or [runner.loop.instruction]

    def next_turn(self) -> Turn | None:
        done = len(self._runner.log.results.episodes)
        return None if self._episodes is not None and done >= self._episodes else self._turn(done)

    def play(self, turn: Turn) -> EpisodeResult | None:
        return next(self._runner.play(self._seed, turn.pair + 1, turn.instruction), None)

    def history(self) -> Iterator[tuple[Turn, EpisodeResult]]:
        for number, result in enumerate(self._runner.log.results.episodes):
            yield Turn(number, False, result.instruction), result

    def _turn(self, number: int) -> Turn:
        return Turn(number, False, self._instructions[number % len(self._instructions)])


class Evaluate:
    def __init__(self, station: Station) -> None:
        self._station, self._desk, self._rig = station, station.desk, station.rig
        self._shelf, self._stack = Shelf("evaluate", station.rig), ExitStack()
        self._trial: Trial | None = None
        self._scored_with: object = None
        first = Turn(0, False, (self._rig.trial.instructions or [self._rig.loop.instruction])[0])
        self._board = self._make_board(None, first, [])
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Evaluate: self._start,
            commands.Milestone: self._mark,
        }

    def describe(self) -> dict[str, Any]:
        board = self._board | {"milestone": self._desk.milestone}
        if not self._rig.candidates and self._scored_with is not self._rig.chosen:
            instruction = (self._rig.trial.instructions or [self._rig.loop.instruction])[0]
            board |= self._make_board(None, Turn(0, False, instruction), [])
        return board

    def recall(self) -> None:
        """The operator sets the scene by the board, so a resumed one must be right before the first turn."""
        if self._rig.resumes("trial" if self._rig.candidates else "evaluate"):
            self._update(self._open())

    def close(self) -> None:
        with self._stack:
            self._shelf.close()

    def _start(self, _: commands.Evaluate) -> None:
        self._desk.require(Phase.IDLE)
        if self.describe()["next"] is None:
            raise ConfigError("The evaluation is over.")
        self._desk.milestone = 0
        self._desk.start("evaluate", Phase.RUNNING, self._play)

    def _mark(self, milestone: commands.Milestone) -> None:
        self._desk.require(*IN_EPISODE, activity="evaluate")
        if milestone.number > (count := len(self._rig.trial.milestones)):
            raise ConfigError(f"There are {count} milestones. Name them with trial.milestones=[a,b].")
        self._desk.milestone = milestone.number

    def _play(self) -> None:
        self._station.staged, self._desk.steered = False, self._rig.loop.teleoperation_only
        self._update(turns := self._rig.loop.robot.hold_during(self._open))
        if (turn := turns.next_turn()) is not None:
            turns.play(turn)
        self._update(turns)

    def _open(self) -> Trial | Solo:
        return self._open_trial() if self._rig.candidates else self._open_solo()

    def _open_trial(self) -> Trial:
        if self._trial is None:
            opened = self._rig.open_trial(self._note)
            self._shelf.folder, self._trial = self._stack.enter_context(opened)
        return self._trial

    def _open_solo(self) -> Solo:
        rig = self._rig
        if self._scored_with is not rig.chosen:  # Even another instruction is another experiment.
            self._shelf.close()
        runner = Runner(rig.loop, self._shelf.open(rig.loop), True, on_step=self._note)
        self._scored_with = rig.chosen
        return Solo(runner, rig.trial.instructions, rig.seed, rig.episodes)

    def _note(self, step: Step) -> None:
        if not self._station.blind:
            self._station.telemetry.note(step)

    def _update(self, turns: Trial | Solo) -> None:
        turn = turns.next_turn()
        self._board = self._make_board(self._shelf.folder, turn, list(turns.history()))
        if isinstance(turns, Trial):
            self._station.blind = turn is not None
            if turn is None:
                self._board["verdict"] = _verdict(turns, self._rig.candidates)

    def _make_board(
        self, folder: Path | None, turn: Turn | None, history: list[tuple[Turn, EpisodeResult]]
    ) -> dict[str, Any]:
        """Both candidates are counted together, and no stop reason is given: either could tell them apart."""
        successes, rig = sum(result.unaided_success for _, result in history), self._rig
        return {
            "folder": folder and str(folder),
            "trial": bool(rig.candidates),
            "planned": rig.episodes,
            "stops_early": rig.trial.stop_early,
            "milestones": rig.trial.milestones,
            "next": turn,
            "turns": [_row(turn, result) for turn, result in history],
            "successes": successes,
            "ci95": [float(end) for end in wilson_interval(successes, len(history))] if history else None,
            "verdict": None,
        }


def _row(turn: Turn, result: EpisodeResult) -> dict[str, Any]:
    aided = result.success and not result.unaided_success
    scores = {"success": result.unaided_success, "aided": aided, "milestone": result.milestone}
    return vars(turn) | scores | {"seed": result.seed}


def _verdict(trial: Trial, candidates: list[str]) -> dict[str, Any]:
    comparison = trial.comparison
    sides = [
        {"side": side, "keys": keys, "successes": count, "wins": comparison.wins[side]}
        | {"ci95": [float(end) for end in wilson_interval(count, comparison.pairs)]}
        for (side, count), keys in zip(comparison.successes.items(), candidates, strict=True)
    ]
    return {"text": comparison.verdict, "sides": sides, **msgspec.to_builtins(comparison)}
