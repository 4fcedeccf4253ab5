"""Run scored episodes, record them, and print the success rate with its interval.

With -m, comma-separated values are swept: each combination gets the same seeds, and is a row in one table.

Examples:
  policyloop eval episodes=50
  policyloop eval strategy=sync horizon=32 disturbance=shove monitor=latent
  policyloop eval policy=remote policy.address=localhost:5555 latency_ms=100 out=runs/mine
  policyloop eval backend=dataset backend.path=runs/recorded monitor=latent
  policyloop eval -m strategy=sync,rtc latency_ms=0,100,300 workers=2
  policyloop eval --config my_arm.yaml policy.path=runs/old trial.b="policy.path=runs/new"
"""

from collections.abc import Callable
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.cli.compare import show
from policyloop.robot.cli.display import offer_report, say
from policyloop.robot.cli.run import run_command
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runs import ConfiguredRun, choose_out
from policyloop.robot.evaluation.trial import (
    Trial,
    TrialSettings,
    Turn,
    open_candidates,
    open_trial,
    wants_trial,
)
from policyloop.robot.interrupts import deferred_interrupts
from policyloop.robot.keypresses import has_terminal


def main(config: DictConfig) -> None:
    if wants_trial(config):
        _run_trial(config)
    else:
        run_command(config, "eval", scored=True)


def _run_trial(config: DictConfig) -> None:
    run, terminal = ConfiguredRun(config, choose_out(config, "trial")), Terminal()
    if not run.keys.is_serial:
        raise ConfigError("A trial rolls out one episode at a time. Leave workers and executor out.")
    run.require_usable()
    milestones = settings(config.trial, TrialSettings).milestones
    should_stop: Callable[[], bool]
    with open_candidates(config, run.out if run.keys.resume else None) as candidates:
        first, second = candidates.loops.values()
        terminal.require_operator(first, scored=True)
        if milestones and (first.clock.is_virtual or not has_terminal()):
            raise ConfigError("trial.milestones are marked by hand, which needs a terminal and clock=wall.")
        with (
            terminal.attend(first, run.keys.confirm, milestones, driver="two candidates"),
            open_trial(config, candidates, run.out, lambda: should_stop()) as trial,
        ):
            second.operator = first.operator
            try:
                with first.robot, deferred_interrupts() as should_stop:
                    _take_turns(trial, should_stop, by_hand=first.operator.present)
            finally:
                _conclude(config, trial, run.out)


def _take_turns(trial: Trial, should_stop: Callable[[], bool], by_hand: bool) -> None:
    while (turn := trial.next_turn()) is not None and not should_stop():
        say(_brief(turn, trial, by_hand))
        if (result := trial.roll_out(turn)) is None:
            return
        # A stop reason could tell the candidates apart, as when only one has a monitor.
        say(f"Counted as a {'success' if result.unaided_success else 'failure'}.")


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
