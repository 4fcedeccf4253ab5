"""`eval trial.b=...`: two candidates in blinded pairs, with an operator's scores."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.cli.compare import show
from policyloop.robot.cli.episodes import (
    RunKeys,
    attend,
    choose_out,
    offer_report,
    require_operator,
    say,
    stored_config,
)
from policyloop.robot.cli.terminal import has_terminal
from policyloop.robot.config.compose import amended, settings
from policyloop.robot.config.wiring import Ends, LoadedPolicy, make_loop, open_ends, open_link
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.betting import SIDES, Side
from policyloop.robot.evaluation.folder import claim, open_log, require_usable
from policyloop.robot.evaluation.runner import Runner, describe
from policyloop.robot.evaluation.trial import Trial, TrialSettings, Turn
from policyloop.robot.interrupts import deferred_interrupts
from policyloop.robot.step import Step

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


@dataclass(frozen=True)
class Candidates:
    """Two loops on one robot, both checked and warmed up."""

    ends: Ends
    configs: dict[Side, DictConfig]
    loops: dict[Side, ControlLoop]


def wants_trial(config: DictConfig) -> bool:
    if not config.trial.b and (config.trial.a or config.trial.instructions or config.trial.milestones):
        raise ConfigError('A trial needs a second candidate, such as trial.b="policy.path=runs/new".')
    return bool(config.trial.b)


def run_trial(config: DictConfig) -> None:
    out, keys = choose_out(config, "trial"), settings(config, RunKeys)
    require_usable(out, stored_config(config, out), keys.resume)
    milestones = settings(config.trial, TrialSettings).milestones
    should_stop: Callable[[], bool]
    with open_candidates(config) as candidates:
        first, second = candidates.loops.values()
        require_operator(first, scored=True)
        if milestones and (first.clock.is_virtual or not has_terminal()):
            raise ConfigError("trial.milestones are marked by hand, which needs a terminal and clock=wall.")
        with (
            attend(first, candidates.ends, keys.confirm, milestones, driver="two candidates"),
            open_trial(config, candidates, out, lambda: should_stop()) as trial,
        ):
            second.operator = first.operator
            try:
                with first.robot, deferred_interrupts() as should_stop:
                    _take_turns(trial, should_stop, by_hand=first.operator.present)
            finally:
                _conclude(config, trial, out)


def _take_turns(trial: Trial, should_stop: Callable[[], bool], by_hand: bool) -> None:
    while (turn := trial.next_turn()) is not None and not should_stop():
        say(_brief(turn, trial, by_hand))
        if (result := trial.play(turn)) is None:
            return
        # A stop reason could tell the candidates apart, as when only one has a monitor.
        say(f"Counted as a {'success' if result.unaided_success else 'failure'}.")


@contextmanager
def open_candidates(config: DictConfig) -> Iterator[Candidates]:
    configs = {side: _candidate(config, f"trial.{side.lower()}") for side in SIDES}
    with ExitStack() as stack:
        loaded = {side: stack.enter_context(LoadedPolicy()) for side in SIDES}
        loaded["B"].load(configs["B"])
        ends = stack.enter_context(open_ends(configs["A"], loaded=loaded["A"]))
        link = stack.enter_context(open_link(configs["B"], ends.backend, loaded["B"]))
        if ends.link is None or link is None:
            raise ConfigError("A trial compares two policies, so neither can be policy=none.")
        first = stack.enter_context(make_loop(configs["A"], ends))
        second = make_loop(configs["B"], replace(ends, link=link), first.robot)
        for policy in loaded.values():
            policy.mute()  # What one prints during a turn would give it away.
        yield Candidates(ends, configs, {"A": first, "B": second})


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
        words = shlex.split(config.trial[key[-1]] or "")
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


def _brief(turn: Turn, trial: Trial, by_hand: bool) -> str:
    scene = "Rebuild the last scene exactly." if turn.second else "Set a new scene, and note how it stands."
    count = f"Pair {turn.pair + 1}" + ("" if trial.pairs is None else f" of {trial.pairs}")
    return f"{count}, turn {1 + turn.second}: {turn.instruction}" + (f"\n{scene}" if by_hand else "")


def _conclude(config: DictConfig, trial: Trial, out: Path) -> None:
    if trial.next_turn() is None:
        show(trial.comparison, [config.trial[key] or "as configured" for key in "ab"], trial.results)
        say(f"Results: {out}")
        offer_report(out)
    else:
        say(f"The trial is unfinished, so it stays blind. Carry on with out={out} resume=true.")
