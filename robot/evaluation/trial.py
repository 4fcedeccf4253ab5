"""A blinded trial: two candidates take turns on one robot, in an order that the operator is not told."""

import random
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault
from policyloop.robot.evaluation.betting import SIDES, Side
from policyloop.robot.evaluation.comparison import Comparison, compare
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runner import Runner
from policyloop.robot.files import read_versioned_json, write_json

FORMAT = 1
TRIAL = "trial.json"


class TrialSettings(Struct, kw_only=True):
    """The keys under `trial`, other than the candidates."""

    instructions: list[str] = []
    milestones: Annotated[list[str], Meta(max_length=9)] = []
    alpha: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    stop_early: bool = True


class _Card(Struct, kw_only=True):
    format: int = FORMAT
    shuffle: int
    """Decides who goes first in each pair."""
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Turn:
    """All that the operator may know of an episode before the trial ends."""

    pair: int
    """Counted from 0. Both turns of a pair start from the same scene."""
    second: bool
    instruction: str


class Trial:
    """Each side's runner stores an ordinary run. `root` is claimed, and holds the trial's own card."""

    def __init__(
        self,
        root: Path,
        runners: Mapping[Side, Runner],
        settings: TrialSettings,
        seed: int,
        pairs: int | None,
    ) -> None:
        if runners["A"].loop.robot is not runners["B"].loop.robot:
            raise ConfigError("Both candidates must share one safety stage. Build both loops on one robot.")
        self.settings, self.pairs = settings, pairs
        self._path, self._runners, self._seed = root / TRIAL, runners, seed
        self._instructions = settings.instructions or [runners["A"].loop.instruction]
        if self._path.exists():
            self._card = read_versioned_json(self._path, _Card, FORMAT)
        else:
            self._card = _Card(shuffle=secrets.randbits(48))
        self._store()

    @property
    def comparison(self) -> Comparison:
        """It names the sides, so show no more than whether it is decided until the trial is over."""
        a, b = (self._episodes(side) for side in SIDES)
        return compare(a, b, self.settings.alpha, "milestones" if self.settings.milestones else "success")

    @property
    def results(self) -> dict[Side, Results]:
        """These name the sides too."""
        return {side: runner.log.results for side, runner in self._runners.items()}

    def next_turn(self) -> Turn | None:
        """None once the trial is over."""
        counts = [len(self._episodes(side)) for side in SIDES]
        if self.pairs is not None and min(counts) >= self.pairs:
            return None
        if self.settings.stop_early and self.comparison.winner is not None:
            return None
        return self._turn(min(counts), second=counts[0] != counts[1])

    def play(self, turn: Turn) -> EpisodeResult | None:
        """Play `next_turn()`, again if the operator asks. Returns None if the run was stopped instead."""
        runner = self._runners[self._side(turn)]
        try:
            result = next(runner.play(self._seed, turn.pair + 1, turn.instruction), None)
        except (PolicyFault, LinkFault) as fault:
            # Its own words name the policy, and a resume gives this turn to the same one.
            fault.args = (
                f"A candidate had a {fault.reason}. The cause would tell which one, so it is only stored, "
                f"under `faults` in a results.json within {self._path.parent}.",
            )
            raise
        runner.loop.robot.hold_during(self._store)
        return result

    def history(self) -> Iterator[tuple[Turn, EpisodeResult]]:
        """The turns played so far, in order."""
        for number in range(sum(len(self._episodes(side)) for side in SIDES)):
            turn = self._turn(number // 2, second=bool(number % 2))
            yield turn, self._episodes(self._side(turn))[turn.pair]

    def _turn(self, pair: int, second: bool) -> Turn:
        return Turn(pair, second, self._instructions[pair % len(self._instructions)])

    def _side(self, turn: Turn) -> Side:
        b_starts = random.Random(f"{self._card.shuffle} {turn.pair}").random() < 0.5
        return SIDES[b_starts ^ turn.second]

    def _episodes(self, side: Side) -> list[EpisodeResult]:
        return self._runners[side].log.results.episodes

    def _store(self) -> None:
        self._card.comparison = self.comparison if self.next_turn() is None else None
        write_json(self._path, self._card)
