"""Training the dense monitor: its network, and the held-out scores that set its threshold."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from policyloop.policies.dense_predictor import DensePredictor
from policyloop.policies.networks import export
from policyloop.policies.training.augment import Look
from policyloop.policies.training.corpus import Corpus, held_out_count
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.policies.training.flow import SCALE_SAMPLES
from policyloop.robot.control.monitors import dense_model
from policyloop.robot.control.monitors.dense_model import (
    LEAD,
    MIDDLE_GAP,
    OLDEST_PLAN,
    Boxes,
    DenseModel,
    describe,
    features,
    shrink,
)
from policyloop.robot.control.monitors.latent_model import CARD
from policyloop.robot.control.monitors.memory import MOMENTS, Memory
from policyloop.robot.control.monitors.repeats import Repeats
from policyloop.robot.control.monitors.threshold import Scale
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_json
from policyloop.robot.spec import Array, PolicySpec

_CALIBRATION_SHARE, _ENOUGH_FOR_CALIBRATION = 0.4, 100
_MOST_OF_THE_CALM, _FEWEST_FOR_CALIBRATION = 0.7, 8
_SETBACK_WEIGHT = 1.4
"""One measure of failure stands against many of surprise, and would else get too few of the false alarms."""
_TOLERATED, _TOLERATED_IN_SIMULATION = [0.3, 0.02, 0.02], [0.1, 0.02, 0.02]
"""From frame to frame, a real camera's uneven timing makes many errors that are unforeseen but faint."""
_LEAST_LONG_SPREAD, _UNSEEN_SPREAD = 0.12, 0.3
"""Over a long gap the predictor paints the scene from memory, so its errors grow as the scene drifts.

A few episodes show little of that drift, so the second is added over the root of their number.
"""
_MOST_FRAMES = 60_000
"""The steps of a training run see hardly more, so a larger dataset is sampled."""
_AUGMENTED_FRAMES, _MOST_LOOKS = 40_000, 4
_DRIFT_SPREADS = 4
"""How far above those of the held-out episodes a scene's strangeness must be to count as drift."""


def fit_dense_monitor(
    corpus: Corpus, spec: PolicySpec, mask: Boxes, steps: int, fraction: float, run: TrainingRun, out: Path
) -> None:
    """At least `fraction` of the episodes are held out for the threshold."""
    training, held_out = _split(corpus, fraction, run.seed)
    pairs = _Pairs(corpus, training, run)
    rng = np.random.default_rng(run.seed)
    torch.manual_seed(run.seed)
    network = DensePredictor(len(spec.cameras), pairs.contexts(rng), len(spec.state)).to(run.device)

    def loss(frames: Array, rng: Generator) -> Tensor:
        """Laplace's, weighted so that moving cells are learned too (Seitzer et al., arXiv 2203.09168)."""
        before, earlier, seen, context = map(run.tensor, pairs.draw(frames, rng))
        expected, spread = network(before, earlier, seen, context)
        surprise: Tensor = (seen - expected).abs() / spread + spread.log()
        return torch.mean(surprise * spread.detach().sqrt())

    run.fit(Stage("dense_monitor", steps, batch=24, rate=4e-3), network, loss, pairs.frames)
    example = map(torch.as_tensor, pairs.draw(pairs.frames[:1], rng))
    inputs = dict(zip(("before", "earlier", "seen", "context"), example, strict=True))
    export(network, inputs, out / dense_model.NETWORK)
    pairs.memory(rng).save(out)
    write_json(out / CARD, _calibrate(out, corpus, held_out, spec, mask, run))
    run.progress.console.print(f"monitor: calibrated on {len(held_out)} held-out episodes")


def _split(corpus: Corpus, fraction: float, seed: int) -> tuple[list[range], list[range]]:
    """Each dataset's last episodes are held out, so that the threshold allows for a scene's slow drift."""
    firsts = np.unique(corpus.first)
    episodes = [range(first, corpus.last[first] + 1) for first in firsts]
    usual = min(_CALIBRATION_SHARE, _ENOUGH_FOR_CALIBRATION / len(episodes))
    sources = corpus.dataset[firsts]
    lateness = [
        np.mean(firsts[sources == source] < first) for source, first in zip(sources, firsts, strict=True)
    ]
    # After a disturbance even a success is not calm. Such episodes are held out only for want of others.
    is_calm = np.array([corpus.calm_since[each[-1]] == each[0] for each in episodes])
    order = np.lexsort((lateness, is_calm))
    count = held_out_count(len(episodes), max(fraction, usual))
    count = min(count, max(round(_MOST_OF_THE_CALM * is_calm.sum()), _FEWEST_FOR_CALIBRATION))
    training = [episodes[index] for index in np.random.default_rng(seed).permutation(order[:-count])]
    kept = 1 + np.searchsorted(np.cumsum(list(map(len, training))), _MOST_FRAMES)
    return training[:kept], [episodes[index] for index in order[-count:]]


class _Pairs:
    """Draws a frame with an earlier one of its episode, as the monitor will compare them."""

    def __init__(self, corpus: Corpus, episodes: Sequence[range], run: TrainingRun) -> None:
        chosen = np.concatenate(episodes)
        since_calm = chosen - corpus.calm_since[chosen]
        self._calm_since = np.arange(len(chosen)) - since_calm
        if not since_calm.any():
            raise ConfigError("The monitor needs episodes of more than one frame.")
        self._states, self._executed = corpus.states[chosen], _executed(corpus, chosen)
        self._phases = np.concatenate([np.linspace(0, 1, len(each)) for each in episodes])
        self._episodes = corpus.episode[chosen]
        self._augments, rng = run.augment, np.random.default_rng(run.seed)
        looks = min(math.ceil(_AUGMENTED_FRAMES / len(chosen)), _MOST_LOOKS) * run.augment
        shown = [
            np.array([_cells(corpus.images[each], rng if look else None) for look in range(looks + 1)])
            for each in run.progress.track(episodes, description="cells")
        ]
        self._cells = np.concatenate(shown, axis=1)
        """(look, frame, camera, row, column, 3)"""
        is_new = np.concatenate([_new_frames(each[0]) for each in shown]) | (since_calm == 0)
        self._newest = np.maximum.accumulate(np.where(is_new, np.arange(len(chosen)), 0))
        """For each frame, the one that it repeats, or else itself."""
        self.frames = np.flatnonzero((since_calm > 0) & (is_new | ~is_new[since_calm > 0].any()))

    def contexts(self, rng: Generator) -> Tensor:
        now = rng.choice(self.frames, SCALE_SAMPLES)
        return torch.as_tensor(describe(self._states, self._executed, now, *self._spans(now, rng)))

    def memory(self, rng: Generator) -> Memory:
        """Half of its moments are as recorded, and the others are in any look."""
        frames = rng.permutation(np.resize(rng.permutation(self.frames), MOMENTS))
        looks = rng.integers(len(self._cells), size=MOMENTS) * rng.integers(2, size=MOMENTS)
        return Memory.fit(
            features(self._cells[looks, frames]),
            self._states[frames],
            self._phases[frames],
            self._episodes[frames],
        )

    def draw(self, now: Array, rng: Generator) -> tuple[Array, Array, Array, Array]:
        gap, first = self._spans(now, rng)
        look, cameras = rng.integers(len(self._cells), size=(len(now), 1)), np.arange(self._cells.shape[2])

        def view(frames: Array) -> Array:
            """Brighter light clips the highlights, which is the one part of it that the features show."""
            cells = self._cells[look, np.maximum(frames, first)[:, None], cameras]
            gains = np.exp(rng.normal(0, 0.1 * self._augments, (*cells.shape[:2], 1, 1, 1)), dtype=np.float32)
            return features(np.minimum(cells * gains, 255))

        context = describe(self._states, self._executed, now, gap, first)
        return view(now - gap), view(now - gap - LEAD), view(now), context

    def _spans(self, now: Array, rng: Generator) -> tuple[Array, Array]:
        """The gap, and the first frame that is known. After an alarm or a pause, that is a recent one."""
        low, high = np.array([(1, 1), (2, MIDDLE_GAP), (MIDDLE_GAP, OLDEST_PLAN[1])])[
            rng.integers(3, size=len(now))
        ].T
        first = self._calm_since[now]
        gap = now - self._newest[np.maximum(now - rng.integers(low, high + 1), first)]
        restarted = np.maximum(now - gap - rng.integers(LEAD, size=len(now)), first)
        return gap, np.where(rng.random(len(now)) < 0.15, restarted, first)


def _cells(frames: Array, rng: Generator | None) -> Array:
    """An episode's frames on the grid: as recorded, or with `rng` in a look of their own."""
    if rng is not None:
        looks = [Look.draw(rng) for _ in frames[0]]
        frames = np.array(
            [
                [look.expose(look.frame(view), rng) for look, view in zip(looks, views, strict=True)]
                for views in frames
            ]
        )
    return np.array(list(map(shrink, frames)))


def _new_frames(cells: Array) -> Array:
    """Which of an episode's frames no camera repeated. Those are what the monitor compares."""
    repeats = Repeats(np.ones(cells.shape[1:-1], bool))
    return np.array([not repeats.add(frame).any() for frame in cells])


def _executed(corpus: Corpus, frames: Array) -> Array:
    """The action that led to each frame. An episode's first has none, and is given its own."""
    return np.asarray(corpus.actions[np.maximum(frames - 1, corpus.first[frames])])


def _calibrate(
    folder: Path,
    corpus: Corpus,
    episodes: Sequence[range],
    spec: PolicySpec,
    mask: Boxes,
    run: TrainingRun,
) -> dense_model.Card:
    episode_s = round(float(np.mean(list(map(len, episodes)))) / spec.rate_hz, 3)
    tolerated = _TOLERATED_IN_SIMULATION if corpus.is_virtual else _TOLERATED
    model = DenseModel(folder, spec, episode_s, tolerated, mask)
    watched = [_watch(model, corpus, each) for each in run.progress.track(episodes, description="calibrate")]
    if not (scored := [each for each in watched if each is not None]):
        raise ConfigError("The monitor needs episodes of more than one frame.")
    highest, strangest = map(np.array, zip(*scored, strict=True))
    scale, count = Scale.fit(highest), len(highest)
    long_gaps = scale.spreads[len(spec.cameras) : -1]
    np.maximum(long_gaps, _LEAST_LONG_SPREAD + _UNSEEN_SPREAD / math.sqrt(count), out=long_gaps)
    scale.spreads[-1] /= _SETBACK_WEIGHT
    # An episode has pulled the centres towards itself, which a new one will not have.
    peaks = scale.scores(highest).max(1) ** (count / max(count - 1, 1))
    return dense_model.Card(
        format=dense_model.FORMAT,
        spec=spec,
        peaks=_rounded(peaks),
        cameras=corpus.cameras,
        episode_s=episode_s,
        centres=_rounded(scale.centres),
        spreads=_rounded(scale.spreads),
        strangest=_rounded(Scale.fit(strangest).at(_DRIFT_SPREADS)),
        tolerated=tolerated,
        mask=mask,
    )


def _rounded(values: Iterable[float]) -> list[float]:
    return [round(float(value), 5) for value in values]


def _watch(model: DenseModel, corpus: Corpus, episode: range) -> tuple[Array, Array] | None:
    """The highest of each measure, and the highest strangeness for each camera."""
    found = []
    model.reset()
    for frame, executed in zip(episode, _executed(corpus, np.array(episode)), strict=True):
        if corpus.calm_since[frame] == frame:
            model.forget()
        # Plans are taken to last as long as any may, so that the threshold holds at every horizon.
        plan_age = (frame - corpus.calm_since[frame] - 1) % OLDEST_PLAN[1] + 1
        if deviation := model.compare(corpus.images[frame], corpus.states[frame], executed, plan_age):
            found.append((deviation.measures, deviation.strangeness))
    if not found:
        return None
    measures, strangeness = zip(*found, strict=True)
    return np.max(measures, 0), np.max(strangeness, 0)
