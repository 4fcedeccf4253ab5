"""How action errors propagate: the study that writes `errors.json`, and its picture."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import build, settings
from policyloop.robot.config.wiring import make_loop, open_devices
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import claim, require_usable, store_config
from policyloop.robot.evaluation.results import Setup
from policyloop.robot.evaluation.runner import describe
from policyloop.robot.evaluation.runs import Frontend, stored_config
from policyloop.robot.evaluation.studies.growth import FLOOR_M, Growth, Label, fit_growth
from policyloop.robot.evaluation.studies.probe import Probe
from policyloop.robot.evaluation.studies.rewind import Rewinder
from policyloop.robot.files import read_versioned_json, write_json
from policyloop.robot.spec import Array

log = logging.getLogger(__name__)
FORMAT = 1
Loop = Literal["open", "closed"]
LOOPS: tuple[Loop, ...] = ("open", "closed")
_DIRECTION_STREAM = 0xE44  # Keeps these draws apart from everything else that uses the episode's seed.
_LOOP_COLOURS = {"open": "tab:purple", "closed": "tab:green"}
_LABEL_COLOURS = {Label.CONTRACTING: "tab:blue", Label.UNRESOLVED: "0.8", Label.EXPANDING: "tab:orange"}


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
    """Every window is fitted at the same states: those with the longest one still to come."""
    result, length = probe.roll_out(seed), max(design.windows)
    rng, states = np.random.default_rng([seed, _DIRECTION_STREAM, 2]), []
    # The first state is drawn, so that the states do not all fall on the same action of a chunk.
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


class _Keys(Struct):
    episodes: Annotated[int, Meta(ge=1)]
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    resume: bool


def study_errors(config: DictConfig, out: Path, frontend: Frontend) -> ErrorStudy:
    """Probe the loop that `eval` would build, on a simulator that can be rewound."""
    keys, design = settings(config, _Keys), settings(config, Design)
    design.windows = sorted(set(design.windows))
    _require_repeatable(config)
    require_usable(out, stored_config(config, out), keys.resume)
    with open_devices(config) as devices:
        rewinder = Rewinder(devices.backend)
        arms = build(config.kinematics).arms(rewinder.spec, "kinematics")
        with make_loop(config, replace(devices, backend=rewinder)) as loop:
            if loop.max_ticks is None or loop.max_ticks < design.windows[-1]:
                raise ConfigError(f"Set max_ticks to the longest window, {design.windows[-1]}, or more.")
            with claim(out, stored_config(config, out), keys.resume):
                study = _begin(out / "errors.json", describe(loop), design)
                store_config(out, stored_config(config, out))
                _measure(study, Probe(loop, rewinder, arms), keys, out / "errors.json", frontend)
    _require_states(study)
    draw(study, out / "errors.png")
    return study


def _require_repeatable(config: DictConfig) -> None:
    reasons = {
        "disturbance": config.disturbance is not None and "A disturbance cannot be rewound.",
        "monitor": config.monitor is not None and "An alarm would give one branch other noise than its pair.",
        "clock": config.clock == "wall" and "Branches repeat only on the virtual clock.",
        "record": config.record and "Branches are not recorded.",
    }
    for key, reason in reasons.items():
        if reason:
            raise ConfigError(f"{reason} Leave out {key}=.")


def _begin(path: Path, setup: Setup, design: Design) -> ErrorStudy:
    if not path.exists():
        return ErrorStudy(setup=setup, design=design)
    study = read_versioned_json(path, ErrorStudy, FORMAT)
    if (study.setup.policy, study.setup.fingerprint) != (setup.policy, setup.fingerprint):
        raise ConfigError(f"{path} is about another policy. Use the same one, or choose another out=.")
    return study


def _measure(study: ErrorStudy, probe: Probe, keys: _Keys, path: Path, frontend: Frontend) -> None:
    with frontend.progress_bar() as progress:
        bar = progress.add_task("episodes", total=keys.episodes, completed=len(study.episodes))
        for seed in range(keys.seed + len(study.episodes), keys.seed + keys.episodes):
            study.add(probe_episode(probe, study.design, seed))
            write_json(path, study)
            progress.advance(bar)


def _require_states(study: ErrorStudy) -> None:
    states, paired = len(study.spreads("open")), len(study.spreads("closed"))
    if not states:
        raise ConfigError("No episode was long enough to probe. Use shorter windows, or a smaller every.")
    if paired < states:
        log.warning(
            f"At {states - paired} of {states} states the policy did not repeat itself, so those have no "
            "closed-loop result. Draw its noise from `request.rng()`."
        )


def draw(study: ErrorStudy, path: Path) -> None:
    figure = Figure((12, 3.7), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 3), (_distances, _rates, _labels), strict=True):
        panel(axes, study)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def _distances(axes: Axes, study: ErrorStudy) -> None:
    for loop in LOOPS:
        if curves := [spread.distances_mm for _, spread in study.spreads(loop)]:
            low, median, high = np.maximum(np.quantile(curves, [0.25, 0.5, 0.75], axis=0), 1000 * FLOOR_M)
            ticks = 1 + np.arange(len(median))
            axes.plot(ticks, median, color=_LOOP_COLOURS[loop], label=f"{loop} loop")
            axes.fill_between(ticks, low, high, color=_LOOP_COLOURS[loop], alpha=0.15, linewidth=0)
    axes.set(xlabel=f"Ticks after an error of {study.design.error_mm:g} mm", yscale="log")
    axes.set_ylabel("Distance, mm (median, quartiles)")


def _rates(axes: Axes, study: ErrorStudy) -> None:
    for loop in LOOPS:
        if points := [(tick, spread.growth[-1].rate) for tick, spread in study.spreads(loop)]:
            ticks, rates = zip(*points, strict=True)
            axes.scatter(ticks, rates, s=14, color=_LOOP_COLOURS[loop], alpha=0.7, label=f"{loop} loop")
    axes.axhline(0, color="0.5", linewidth=0.8)
    axes.set(xlabel="Tick of the error", ylabel=f"λ per tick, K = {study.design.windows[-1]}")


def _labels(axes: Axes, study: ErrorStudy) -> None:
    names = [f"{row.loop}, K = {row.window}" for row in study.summary]
    left = np.zeros(len(names))
    for label, colour in _LABEL_COLOURS.items():
        shares = np.array([100 * row.counts[label] / sum(row.counts.values()) for row in study.summary])
        axes.barh(names, shares, left=left, color=colour, label=label)
        left = left + shares
    axes.set(xlabel="States, %", xlim=(0, 100))
    axes.invert_yaxis()
