"""One tuning, from measuring the latency to `best.yaml`. Each candidate is an ordinary run in its folder."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from policyloop.robot.backend import SEED_IGNORED
from policyloop.robot.config.grid import folder_name
from policyloop.robot.control.strategies import StrategyContext
from policyloop.robot.errors import ConfigError, argument
from policyloop.robot.evaluation.folder import claim, earlier_results, store_config
from policyloop.robot.evaluation.results import Results, summarise
from policyloop.robot.evaluation.runner import Preview
from policyloop.robot.evaluation.runs import Frontend, Run
from policyloop.robot.evaluation.tuning.candidates import Candidate, propose
from policyloop.robot.evaluation.tuning.outcome import GIVEN, Score, Tuning, plot
from policyloop.robot.evaluation.tuning.search import DEFAULT, Budget, Episodes, Search
from policyloop.robot.evaluation.tuning.subject import Subject
from policyloop.robot.evaluation.workers.executors import Parallel, Serial, open_executor
from policyloop.robot.files import write_atomically, write_json

log = logging.getLogger(__name__)
BEST, TRIAL, FINDINGS, PLOT = "best.yaml", "trial.yaml", "tune.json", "tune.png"
_FRESH_SEEDS = 250_000
"""How far beyond the search's seeds the confirmation's lie."""


class TuneKeys(Struct):
    calls: Annotated[int, Meta(ge=1)] | None
    max_calls_per_100_ticks: Annotated[float, Meta(gt=0)] | None
    alpha: Annotated[float, Meta(gt=0, lt=1)]


def tune(subject: Subject, keys: TuneKeys, frontend: Frontend) -> Tuning:
    """`frontend` only shows progress. No operator is needed, since no physical arm ever moves."""
    root = subject.run
    if root.keys.episodes is None or root.keys.episodes > _FRESH_SEEDS:
        raise ConfigError(f"Tuning needs a budget of at most {_FRESH_SEEDS} {argument('episodes')}.")
    budget = Budget(root.keys.episodes, keys.calls or math.inf, keys.max_calls_per_100_ticks or math.inf)
    root.require_usable()
    if budget.episodes < (spent := max(_earlier_budgets(root.out), default=0)):
        raise ConfigError(
            f"The tuning in {root.out} had {argument('episodes', spent)}. A resume may only raise that."
        )
    with open_executor([root], Frontend()) as executor:
        shown = executor.check()[0]
        with claim(root.out, root.stored_settings(shown), root.keys.resume):
            store_config(root.out, root.stored_settings(shown))
            tuner = _Tuner(subject, executor, shown, budget)
            tuning = (
                tuner.search(keys.alpha, frontend) if shown.simulated else tuner.propose_trial(keys.alpha)
            )
            write_json(root.out / FINDINGS, tuning)
            vars(tuning)[GIVEN] = subject.kept_strategy
            return tuning


def _earlier_budgets(out: Path) -> list[int]:
    """Each has a folder for its confirmation, and seeds of its own."""
    return [int(path.name) for path in out.glob("confirm/*") if path.name.isdecimal()]


class _Tuner:
    def __init__(self, subject: Subject, executor: Serial | Parallel, shown: Preview, budget: Budget) -> None:
        self._subject, self._executor, self._shown, self._budget = subject, executor, shown, budget
        self._out, self._seed = subject.run.out, subject.run.keys.seed
        self._default = Candidate(shown.setup.strategy, shown.setup.horizon, monitor=subject.has_monitor)
        self._stored: dict[Path, int] = {}
        """How many episodes each candidate's folder holds."""
        context = StrategyContext(shown.policy, shown.delay, subject.horizon)
        has_monitor = subject.has_monitor or (subject.may_find_monitor and self._finds_monitor())
        found, unsupported = propose(context, self._default, subject.keeps_strategy, has_monitor)
        if unsupported:
            log.info(f"The policy does not support {', '.join(unsupported)} at this latency.")
        self._candidates = [found[DEFAULT], *filter(self._may_keep_rate, found[1:])]
        if len(found) == 1:
            raise ConfigError("Both the strategy and the horizon are given, so there is nothing to try.")
        if len(self._candidates) == 1:
            raise ConfigError(
                f"No other candidate keeps to {budget.calls_per_100_ticks:g} calls per 100 ticks."
            )

    def search(self, alpha: float, frontend: Frontend) -> Tuning:
        budget, wanted = self._budget, len(self._candidates)
        candidates = self._candidates = self._candidates[: budget.room(wanted)]
        more = " More episodes would make room for all." * (len(candidates) < wanted)
        log.info(
            f"Trying {len(candidates)} of {wanted} candidates within {budget.episodes} episodes.{more} "
            f"If it is interrupted, {argument('resume', True)} carries on in {self._out}."
        )
        if SEED_IGNORED.items() <= self._shown.setup.details.items():
            log.warning(
                "The environment ignores its seed, so candidates meet different scenes, and need more."
            )
        search = Search(len(candidates), budget, self._roll_out)
        with frontend.progress_bar() as self._progress:
            self._bar = self._progress.add_task("episodes", total=budget.episodes)
            winner = search.find_winner()
            if not budget.allows(search.searched[winner]):
                raise ConfigError(
                    f"No candidate keeps to {budget.calls_per_100_ticks:g} calls per 100 ticks."
                )
            gain = search.confirm(winner, alpha)
            self._progress.update(self._bar, completed=search.spent[0], total=search.spent[0])
        tried = [index for index, episodes in enumerate(search.searched) if episodes]
        tried.sort(key=lambda index: (-len(search.searched[index]), search.rank(index)))
        tuning = Tuning(
            best=candidates[winner if gain or not budget.allows(search.searched[DEFAULT]) else DEFAULT],
            default=self._default,
            gain=gain,
            alpha=alpha,
            searched=[Score(candidates[index], summarise(search.searched[index])) for index in tried],
            confirmed=[Score(candidates[index], summarise(run)) for index, run in search.confirmed.items()],
            episodes=search.spent[0],
            calls=search.spent[1],
        )
        write_atomically(self._out / BEST, self._subject.settings_file(tuning.best).encode())
        plot(tuning, self._out / PLOT)
        return tuning

    def propose_trial(self, alpha: float) -> Tuning:
        """The horizon matters most, so a short trial sets the default against half or twice its own."""
        default, others = self._default, self._candidates[1:]
        proposed = min(
            others,
            key=lambda each: (
                replace(each, horizon=default.horizon) != default,
                each.horizon < 2 * default.horizon and 2 * each.horizon > default.horizon,
                abs(each.horizon - default.horizon),
            ),
        )
        if (content := self._subject.trial_file(proposed)) is not None:
            write_atomically(self._out / TRIAL, content.encode())
        return Tuning(best=default, default=default, alpha=alpha, proposed=proposed)

    def _finds_monitor(self) -> bool:
        self._executor.take([self._run_of(replace(self._default, monitor=True), "search", self._seed, 1)])
        try:
            self._executor.check()
        except ConfigError as error:
            log.info(f"No monitor is tried. {error}")
            return False
        return True

    def _may_keep_rate(self, candidate: Candidate) -> bool:
        ticks = candidate.horizon + self._shown.delay * (candidate.strategy == "sync")
        return 100 / ticks <= self._budget.calls_per_100_ticks

    def _roll_out(self, indices: Sequence[int], count: int, is_fresh: bool) -> list[Episodes]:
        part, seed, budget = "search", self._seed, self._budget.episodes
        if is_fresh:
            part = f"confirm/{budget}"
            seed += _FRESH_SEEDS + sum(each for each in _earlier_budgets(self._out) if each < budget)
        runs = [self._run_of(self._candidates[index], part, seed, count) for index in indices]
        if unfinished := [run for run in runs if len(self._episodes(run)) < count]:
            self._executor.take(unfinished)
            if isinstance(self._executor, Parallel):
                self._executor.check()
            self._executor.roll_out(self._show)
        found = [self._episodes(run)[:count] for run in runs]
        if any(len(episodes) < count for episodes in found):
            raise KeyboardInterrupt  # Only that ends a simulated run early without a fault.
        return found

    def _run_of(self, candidate: Candidate, part: str, seed: int, count: int) -> Run:
        return self._subject.run_of(candidate, self._out / part / folder_name(candidate.values), seed, count)

    def _episodes(self, run: Run) -> Episodes:
        if (results := earlier_results(run.out, self._shown.setup)) is None:
            return ()
        self._show(run, results)
        return results.episodes

    def _show(self, run: Run, results: Results) -> None:
        self._stored[run.out] = len(results.episodes)
        self._progress.update(self._bar, completed=sum(self._stored.values()))
