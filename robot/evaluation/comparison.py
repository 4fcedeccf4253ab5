"""Two runs' episodes, paired by seed."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from policyloop.robot.backend import SEED_IGNORED
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError, argument, unknown_name
from policyloop.robot.evaluation.folder import StoredRun
from policyloop.robot.evaluation.results import Results, is_decided

FORMAT = 1
Measure = Literal["success", "milestones"]
Side = Literal["A", "B"]
SIDES: tuple[Side, Side] = ("A", "B")
VOID_PAIRS = "The environment ignores its seed, so paired comparisons are void: a pair had different scenes."
_TASK_KEYS = ("task", "backend", "disturbance", "noise", "max_ticks", "teleop")
_WIRING_KEYS = ("backend.port", "backend.calibration", "backend.cameras", "backend.image_size", "teleop.port")
"""Those of the task's keys that make it no easier or harder."""
_NO_EFFECT = (
    *("out", "resume", "record", "episodes", "seed", "workers", "executor"),
    *("trial", "link", "subscribers", "watch"),
)
_KIND = "._target_"


class BettingTest:
    """A sequential test of which of two policies wins more pairs. It may be looked at after every pair.

    Equal policies get a winner named with a chance of `alpha` at most, half of it for each side.

    It bets on the next untied pair at the odds that earlier ones suggest. If a side is no better, bets on it
    are fair at best, so by Ville's inequality the stake ever grows n-fold with a chance of 1/n at most. See
    Shafer, "Testing by betting" (JRSS A, 2021).
    """

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise ConfigError(f"alpha must be between 0 and 1, such as 0.05, not {alpha}.")
        self.alpha = alpha
        self.pairs = 0
        self.wins = dict.fromkeys(SIDES, 0)
        self.evidence = dict.fromkeys(SIDES, 1.0)
        """How much the stake on each side has grown, until there was a winner."""
        self.winner: Side | None = None
        self.decided_at: int | None = None
        """How many pairs that took."""

    def add(self, winner: Side | None) -> None:
        """Take the next pair, in the order in which the pairs were started. None is a tie."""
        self.pairs += 1
        if winner is None:
            return
        if self.winner is None:
            self._settle_bets(winner)
        self.wins[winner] += 1

    def _settle_bets(self, winner: Side) -> None:
        untied = sum(self.wins.values())
        for side in SIDES:
            chance = max(0.5, (self.wins[side] + 2) / (untied + 3))
            self.evidence[side] *= 2 * (chance if side == winner else 1 - chance)
            if self.evidence[side] >= 2 / self.alpha:
                self.winner, self.decided_at = side, self.pairs


class Comparison(Struct, kw_only=True):
    """Which of two runs did better on the seeds that they share. `verdict` says it in a sentence.

    An episode that needed a takeover is no success here. Dictionaries have the keys "A" and "B".
    """

    format: int = FORMAT
    winner: Side | None
    """None is undecided, which does not mean equal."""
    decided_at: int | None
    alpha: float
    by: Measure
    pairs: int
    unpaired: int
    """Episodes left out, because the other run has no outcome for their seed."""
    successes: dict[Side, int]
    wins: dict[Side, int]
    """Pairs in which this side did better."""
    seeds_ignored: bool = False
    """An environment ignored its seeds, so the two episodes of a pair did not have the same scene."""

    @property
    def verdict(self) -> str:
        caveat = f" {VOID_PAIRS}" if self.seeds_ignored else ""
        if self.winner is None:
            return f"Undecided after {self.pairs} pairs. That does not show that they are equal.{caveat}"
        return (
            f"{self.winner} is better: decided at pair {self.decided_at}, with alpha {self.alpha:g}.{caveat}"
        )


def ignores_seeds(run: Results | StoredRun) -> bool:
    return SEED_IGNORED.items() <= (run if isinstance(run, Results) else run.results).setup.details.items()


def compare_runs(a: Results | StoredRun, b: Results | StoredRun, alpha: float, by: Measure) -> Comparison:
    """Refuses runs that have nothing to pair."""
    if by not in get_args(Measure):
        raise unknown_name("measure", by, get_args(Measure))
    found = compare_episodes(_episodes(a), _episodes(b), alpha, by)
    found.seeds_ignored = ignores_seeds(a) or ignores_seeds(b)
    if not found.pairs:
        raise ConfigError(
            f"The runs have no finished seed in common: {_seeds(a, 'A')}, and {_seeds(b, 'B')}. "
            f"Evaluate both with the same {argument('seed')}."
        )
    return found


def task_difference(a: StoredRun, b: StoredRun) -> str | None:
    """A sentence, if one of the runs may have had the easier task."""
    groups = {key.split(".")[0] for key in a.differences(b) if not key.startswith(_WIRING_KEYS)}
    unequal = ", ".join(key for key in _TASK_KEYS if key in groups)
    return f"The runs were not set the same task: they differ in {unequal}." if unequal else None


def setting_differences(a: StoredRun, b: StoredRun) -> dict[str, tuple[str, str]]:
    """What two runs had differently that could change a result, in words for each."""
    found = {key: pair for key, pair in a.differences(b).items() if key.split(".")[0] not in _NO_EFFECT}
    # Where one lacks a whole part, such as a monitor, the part's kind says it all.
    parts = {key.removesuffix(_KIND): pair for key, pair in found.items() if key.endswith(_KIND)}
    lacking = tuple(f"{part}." for part, kinds in parts.items() if None in kinds)
    words = {}
    for key, pair in found.items():
        if (part := key.removesuffix(_KIND)) in parts and not part.startswith(lacking):
            brief = [kind and str(kind).rpartition(".")[2] for kind in parts[part]]
            words[part] = _in_words(*(parts[part] if brief[0] == brief[1] else brief))
        elif not key.startswith(lacking):
            words[key] = _in_words(*pair)
    if len({run.results.setup.fingerprint for run in (a, b)}) > 1:
        words["policy fingerprint"] = _in_words(*(run.results.setup.fingerprint or None for run in (a, b)))
    return words


def _in_words(first: object, second: object) -> tuple[str, str]:
    return "null" if first is None else str(first), "null" if second is None else str(second)


def _episodes(run: Results | StoredRun) -> list[EpisodeResult]:
    return (run if isinstance(run, Results) else run.results).episodes


def _seeds(run: Results | StoredRun, side: Side) -> str:
    name, seeds = side if isinstance(run, Results) else run.root, [each.seed for each in _episodes(run)]
    return f"{name} has seeds {min(seeds)} to {max(seeds)}" if seeds else f"{name} has no episodes"


def compare_episodes(
    a: Sequence[EpisodeResult], b: Sequence[EpisodeResult], alpha: float = 0.05, by: Measure = "success"
) -> Comparison:
    """With `by="milestones"`, a pair of failures goes to the one that got further."""
    by_seed_a, by_seed_b = ({e.seed: e for e in episodes if is_decided(e)} for episodes in (a, b))
    pairs = [(by_seed_a[seed], by_seed_b[seed]) for seed in sorted(by_seed_a.keys() & by_seed_b.keys())]
    test = BettingTest(alpha)
    for first, second in pairs:
        rank_a, rank_b = _rank(first, by), _rank(second, by)
        test.add(None if rank_a == rank_b else "A" if rank_a > rank_b else "B")
    # An early verdict is withdrawn if later pairs have used up its lead. That can only lower the error rate.
    stands = test.winner is not None and 2 * test.wins[test.winner] > sum(test.wins.values())
    return Comparison(
        winner=test.winner if stands else None,
        decided_at=test.decided_at if stands else None,
        alpha=alpha,
        by=by,
        pairs=len(pairs),
        unpaired=len(a) + len(b) - 2 * len(pairs),
        successes={
            "A": sum(first.unaided_success for first, _ in pairs),
            "B": sum(second.unaided_success for _, second in pairs),
        },
        wins=test.wins,
    )


def _rank(episode: EpisodeResult, by: Measure) -> tuple[bool, int]:
    counts_milestones = by == "milestones" and not episode.unaided_success and not episode.taken_over
    return episode.unaided_success, episode.milestone if counts_milestones else 0
