"""A test of which of two policies wins more pairs, that may be looked at after every pair.

It bets on the next untied pair at the odds that earlier ones suggest. If a side is no better, bets on it
are fair at best, so by Ville's inequality the stake ever grows n-fold with a chance of 1/n at most. See
Shafer, "Testing by betting" (JRSS A, 2021).
"""

from typing import Literal

from policyloop.robot.errors import ConfigError

Side = Literal["A", "B"]
SIDES: tuple[Side, Side] = ("A", "B")


class BettingTest:
    """Equal policies get a winner named with a chance of `alpha` at most, half of it for each side."""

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
