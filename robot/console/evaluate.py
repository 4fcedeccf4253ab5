"""The Evaluate view: a blinded trial of two candidates, or else the one policy's score."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from policyloop.robot.console import commands
from policyloop.robot.console.session import RunDirectory, Session
from policyloop.robot.console.state_machine import IN_EPISODE, Phase
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runner import Runner
from policyloop.robot.evaluation.statistics import wilson_interval
from policyloop.robot.evaluation.trial import Trial, Turn


class SinglePolicy:
    """One policy's episodes, with the interface of a `Trial`."""

    def __init__(self, runner: Runner, instructions: list[str], seed: int, episodes: int | None) -> None:
        self._runner, self._seed, self._episodes = runner, seed, episodes
        self._instructions = instructions or [runner.loop.instruction]

    def next_turn(self) -> Turn | None:
        done = len(self._runner.log.results.episodes)
        return None if self._episodes is not None and done >= self._episodes else self._turn(done)

    def roll_out(self, turn: Turn) -> EpisodeResult | None:
        return next(self._runner.roll_out(self._seed, turn.pair + 1, turn.instruction), None)

    def history(self) -> Iterator[tuple[Turn, EpisodeResult]]:
        for number, result in enumerate(self._runner.log.results.episodes):
            yield Turn(number, False, result.instruction), result

    def _turn(self, number: int) -> Turn:
        return Turn(number, False, self._instructions[number % len(self._instructions)])


class Evaluate:
    def __init__(self, session: Session) -> None:
        self._session, self._machine = session, session.machine
        self._directory, self._stack = RunDirectory("evaluate", session), ExitStack()
        self._trial: Trial | None = None
        self._scored_with: object = None
        first = Turn(0, False, (self._session.trial.instructions or [self._session.loop.instruction])[0])
        self._scoreboard = self._make_scoreboard(None, first, [])
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Evaluate: self._start,
            commands.Milestone: self._mark,
        }

    def describe(self) -> dict[str, Any]:
        scoreboard = self._scoreboard | {"milestone": self._machine.milestone}
        is_unbegun = (
            self._trial is None if self._session.candidates else self._scored_with is not self._session.chosen
        )
        if is_unbegun:
            instruction = (self._session.trial.instructions or [self._session.loop.instruction])[0]
            scoreboard |= self._make_scoreboard(None, Turn(0, False, instruction), [])
        return scoreboard

    def resume(self) -> None:
        """The operator sets the scene by the scoreboard, so a resumed one is shown before its first turn."""
        if self._session.resumes("trial" if self._session.candidates else "evaluate"):
            self._open()

    def close(self) -> None:
        with self._stack:
            self._directory.close()

    def _start(self, _: commands.Evaluate) -> None:
        self._machine.require(Phase.IDLE)
        if self.describe()["next"] is None:
            raise ConfigError("The evaluation is over.")
        self._machine.milestone = 0
        self._machine.start("evaluate", Phase.RUNNING, self._run_turn)

    def _mark(self, milestone: commands.Milestone) -> None:
        self._machine.require(*IN_EPISODE, activity="evaluate")
        if milestone.number > (count := len(self._session.trial.milestones)):
            raise ConfigError(f"There are {count} milestones. Name them with trial.milestones=[a,b].")
        self._machine.milestone = milestone.number

    def _run_turn(self) -> None:
        session, hold_during = self._session, self._session.robot.hold_during
        session.is_staged, self._machine.teleoperated = False, session.loop.teleoperation_only
        turns = hold_during(self._open)
        if (turn := self._scoreboard["next"]) is not None:
            try:
                turns.roll_out(turn)
            finally:  # A stop may come after the turn was stored.
                hold_during(partial(self._update, turns))

    def _open(self) -> Trial | SinglePolicy:
        self._update(turns := self._open_trial() if self._session.candidates else self._open_single())
        return turns

    def _open_trial(self) -> Trial:
        if self._trial is None:
            opened = self._session.open_trial()
            self._directory.folder, self._trial = self._stack.enter_context(opened)
        return self._trial

    def _open_single(self) -> SinglePolicy:
        session = self._session
        if self._scored_with is not session.chosen:  # Even another instruction is another experiment.
            self._directory.close()
        runner = Runner(session.loop, self._directory.open(session.loop), True)
        self._scored_with = session.chosen
        return SinglePolicy(runner, session.trial.instructions, session.seed, session.episodes)

    def _update(self, turns: Trial | SinglePolicy) -> None:
        turn = turns.next_turn()
        self._scoreboard = self._make_scoreboard(self._directory.folder, turn, list(turns.history()))
        if isinstance(turns, Trial):
            self._session.is_blind = turn is not None
            if turn is None:
                self._scoreboard["verdict"] = _verdict(turns, self._session.candidates)

    def _make_scoreboard(
        self, folder: Path | None, turn: Turn | None, history: list[tuple[Turn, EpisodeResult]]
    ) -> dict[str, Any]:
        """Both candidates are counted together, and no stop reason is given: either could tell them apart."""
        successes, session = sum(result.unaided_success for _, result in history), self._session
        return {
            "folder": folder and str(folder),
            "trial": bool(session.candidates),
            "planned": session.episodes,
            "stops_early": session.trial.stop_early,
            "milestones": session.trial.milestones,
            "next": turn,
            "turns": [_describe_turn(turn, result) for turn, result in history],
            "successes": successes,
            "ci95": [float(end) for end in wilson_interval(successes, len(history))] if history else None,
            "verdict": None,
        }


def _describe_turn(turn: Turn, result: EpisodeResult) -> dict[str, Any]:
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
