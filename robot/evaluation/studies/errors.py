"""How action errors propagate: the content of `errors.json`, and how it is measured."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from policyloop.robot.evaluation.results import Setup
from policyloop.robot.evaluation.studies.growth import Growth, Label, fit_growth
from policyloop.robot.evaluation.studies.probe import Probe
from policyloop.robot.spec import Array

FORMAT = 1
Loop = Literal["open", "closed"]
LOOPS: tuple[Loop, ...] = ("open", "closed")
_DIRECTION_STREAM = 0xE44  # Keeps these draws apart from everything else that uses the episode's seed.


class Design(Struct):
    error_mm: Annotated[float, Meta(ge=0, le=100)]
    directions: Annotated[int, Meta(ge=2, le=10_000)]
    windows: Annotated[list[Annotated[int, Meta(ge=3)]], Meta(min_length=1)]
    every: Annotated[int, Meta(ge=1)]


class Spread(Struct):
    distances_mm: list[float]
    """From the branch without an error, after each tick: the median over the directions."""
    growth: list[Growth]
    """One for each window."""


class State(Struct):
    tick: int
    open: Spread
    closed: Spread | None
    """None where the policy did not repeat itself, so that its own noise would have been measured."""


class ProbedEpisode(Struct):
    seed: int
    success: bool
    ticks: int
    states: list[State]


class Row(Struct):
    """All the states, for one loop and one window."""

    loop: Loop
    window: int
    counts: dict[Label, int]
    median_rate: float
    median_distance_mm: float
    """At the window's end."""


class ErrorStudy(Struct, kw_only=True):
    format: int = FORMAT
    setup: Setup
    design: Design
    summary: list[Row] = []
    episodes: list[ProbedEpisode] = []

    def add(self, episode: ProbedEpisode) -> None:
        self.episodes.append(episode)
        self.summary = list(self._rows())

    def spreads(self, loop: Loop) -> list[tuple[int, Spread]]:
        """Each with its state's tick."""
        states = (state for episode in self.episodes for state in episode.states)
        return [(state.tick, spread) for state in states if (spread := getattr(state, loop))]

    def _rows(self) -> Iterator[Row]:
        for index, window in enumerate(self.design.windows):
            for loop in LOOPS:
                if spreads := [spread for _, spread in self.spreads(loop)]:
                    counts = Counter(spread.growth[index].label for spread in spreads)
                    rate = float(np.median([spread.growth[index].rate for spread in spreads]))
                    distance = float(np.median([spread.distances_mm[window - 1] for spread in spreads]))
                    yield Row(loop, window, {label: counts[label] for label in Label}, rate, distance)


def probe_episode(probe: Probe, design: Design, seed: int) -> ProbedEpisode:
    """Every window is fitted at the same states: those with the longest one still to be played."""
    result, length = probe.play(seed), max(design.windows)
    rng, states = np.random.default_rng([seed, _DIRECTION_STREAM, 2]), []
    # The first state is drawn, so that the states do not all fall on the same row of a chunk.
    for tick in range(rng.integers(design.every), result.ticks - length + 1, design.every):
        directions = rng.standard_normal((design.directions, 3))
        shifts = directions / np.linalg.norm(directions, axis=1, keepdims=True) * design.error_mm / 1000
        ticks = range(tick, tick + length)
        opened, closed = probe.open_loop(ticks, shifts), probe.closed_loop(ticks, shifts)
        states.append(
            State(tick, _spread(opened, design), None if closed is None else _spread(closed, design))
        )
    return ProbedEpisode(seed, result.success, result.ticks, states)


def _spread(distances_m: Array, design: Design) -> Spread:
    medians_mm = 1000 * np.median(distances_m, axis=0)
    return Spread(medians_mm.round(5).tolist(), [fit_growth(distances_m, k) for k in design.windows])
