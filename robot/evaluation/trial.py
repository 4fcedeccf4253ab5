"""A blinded trial: two candidates take turns on one robot, in an order that the operator is not told."""

import os
import random
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import amended, settings
from policyloop.robot.config.wiring import Devices, LoadedPolicy, make_loop, open_devices, open_link
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, LinkFault, PolicyFault
from policyloop.robot.evaluation.comparison import SIDES, Comparison, Side, compare_episodes, ignores_seeds
from policyloop.robot.evaluation.folder import claim, open_log
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.resuming import announce, pin_run
from policyloop.robot.evaluation.runner import Runner, describe
from policyloop.robot.evaluation.runs import RunKeys, stored_config
from policyloop.robot.files import read_versioned_json, write_json
from policyloop.robot.step import Step

FORMAT = 1
TRIAL = "trial.json"
_MAY_DIFFER = (
    "policy",
    "mapping",
    "strategy",
    "horizon",
    "monitor",
    "corrector",
    "action_space",
    "latency_ms",
)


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
        found = compare_episodes(
            a, b, self.settings.alpha, "milestones" if self.settings.milestones else "success"
        )
        found.seeds_ignored = any(map(ignores_seeds, self.results.values()))
        return found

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

    def roll_out(self, turn: Turn) -> EpisodeResult | None:
        """Roll out `next_turn()`, again if the operator asks. Returns None if the run was stopped instead."""
        runner = self._runners[self._side(turn)]
        try:
            result = next(runner.roll_out(self._seed, turn.pair + 1, turn.instruction), None)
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
        """The turns taken so far, in order."""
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


@dataclass(frozen=True)
class Candidates:
    """Two loops on one robot, both checked and warmed up."""

    devices: Devices
    configs: dict[Side, DictConfig]
    loops: dict[Side, ControlLoop]


def wants_trial(config: DictConfig) -> bool:
    if not config.trial.b and (config.trial.a or config.trial.instructions or config.trial.milestones):
        raise ConfigError('A trial needs a second candidate, such as trial.b="policy.path=runs/new".')
    return bool(config.trial.b)


@contextmanager
def open_candidates(config: DictConfig, resumed: Path | None) -> Iterator[Candidates]:
    """`resumed` is the folder of the trial that they are to carry on."""
    configs = {side: _candidate(config, f"trial.{side.lower()}") for side in SIDES}
    if resumed is not None:
        pinned = (pin_run(configs[side], resumed / side.lower()) for side in SIDES)
        announce(resumed, [name for names in pinned for name in names.values()])
    with ExitStack() as stack:
        loaded = {side: stack.enter_context(LoadedPolicy()) for side in SIDES}
        loaded["B"].load(configs["B"])
        devices = stack.enter_context(open_devices(configs["A"], loaded=loaded["A"]))
        link = stack.enter_context(open_link(configs["B"], devices.backend, loaded["B"]))
        if devices.link is None or link is None:
            raise ConfigError("A trial compares two policies, so neither can be policy=none.")
        first = stack.enter_context(make_loop(configs["A"], devices))
        second = make_loop(configs["B"], replace(devices, link=link), first.robot)
        for policy in loaded.values():
            policy.mute()  # What one prints during a turn would give it away.
        yield Candidates(devices, configs, {"A": first, "B": second})


@contextmanager
def open_trial(
    config: DictConfig,
    candidates: Candidates,
    out: Path,
    should_stop: Callable[[], bool],
    on_step: Callable[[Step], None] = lambda step: None,
) -> Iterator[Trial]:
    keys, runners = settings(config, RunKeys), {}
    with ExitStack() as stack:
        stack.enter_context(claim(out, stored_config(config, out), keys.resume))
        for side, loop in candidates.loops.items():
            folder = out / side.lower()
            stack.enter_context(claim(folder, stored_config(candidates.configs[side], folder), keys.resume))
            log = stack.enter_context(open_log(folder, describe(loop), loop.spec, keys.record))
            runners[side] = Runner(loop, log, True, should_stop, on_step)
        yield Trial(out, runners, settings(config.trial, TrialSettings), keys.seed, keys.episodes)


def _candidate(config: DictConfig, key: str) -> DictConfig:
    try:
        words = shlex.split((config.trial[key[-1]] or "").replace(os.sep, "/"))  # It would drop backslashes.
        for word in words:
            if word.lstrip("+").split("=")[0].split(".")[0].lower() not in _MAY_DIFFER:
                raise ConfigError(
                    f"'{word}' would not be fair. They may differ in: {', '.join(_MAY_DIFFER)}."
                )
        return amended(
            config, [*words, "trial.a=", "trial.b=", "trial.instructions=[]", "trial.milestones=[]"]
        )
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"In {key}: {error}") from error
