"""`eval trial.b=...`: two candidates in blinded pairs, with an operator's scores."""

from collections.abc import Callable
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.cli.compare import show
from policyloop.robot.cli.episodes import attend, offer_report, require_operator, say
from policyloop.robot.cli.terminal import has_terminal
from policyloop.robot.config.compose import settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import require_usable
from policyloop.robot.evaluation.runs import RunKeys, choose_out, stored_config
from policyloop.robot.evaluation.trial import Trial, TrialSettings, Turn, open_candidates, open_trial
from policyloop.robot.interrupts import deferred_interrupts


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
