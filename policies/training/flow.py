"""Training the flow policy in two stages, so that the costly image pass is needed only in the first."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.flow.network import Condition, FlowNetwork, staggered_times
from policyloop.policies.networks import ResidualMlp
from policyloop.policies.training.augment import Look, augment
from policyloop.policies.training.corpus import Corpus
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.robot.spec import Array

_METHOD_SHARES = {"plain": 0.4, "prefix": 0.3, "future_state": 0.1, "stream": 0.2}

_AUGMENTED_FRAMES = 100_000
"""The head is shown about this many augmented frames, and each frame in at most `_MOST_LOOKS` looks."""
_MOST_LOOKS = 8

SCALE_SAMPLES = 8192
"""The frames from which a network's input and output scales are estimated."""


@dataclass(frozen=True)
class Batch:
    condition: Condition
    actions: Tensor
    """(batch, step, action): what the demonstrator did from the hand-over on."""
    usable: Tensor
    """(batch, step): False from a disturbance on, since nothing in the condition predicts those actions."""
    times: Tensor


class Examples:
    """Draws training examples for the head, in every way in which it may later be asked for a chunk.

    `features` are (look, frame, feature), and the first look is the recorded one.
    """

    def __init__(self, corpus: Corpus, network: FlowNetwork, features: Tensor) -> None:
        self._corpus = corpus
        self._network = network
        self._features = features
        self._states = self._tensor(corpus.states)
        self._actions = self._tensor(corpus.actions)

    def plain(self, starts: Array) -> Batch:
        """Examples with nothing committed and fresh images, whose first actions are the frames `starts`."""
        zero = np.zeros_like(starts)
        times = self._tensor(np.zeros((len(starts), self._network.spec.chunk_rows)))
        return Batch(self._condition(starts, zero, zero, zero, zero), *self._labels(starts), times)

    def mixed(self, starts: Array, rng: np.random.Generator) -> Batch:
        count, length = len(starts), self._network.spec.chunk_rows
        method = rng.choice(list(_METHOD_SHARES), count, p=list(_METHOD_SHARES.values()))
        streaming = method == "stream"
        calm_for = starts - self._corpus.calm_since[starts]
        # A stream is mostly run with short delays, on images that are either fresh or much older.
        fraction = rng.random(count) ** np.where(streaming, 2, 1)
        delay = np.minimum(1 + (fraction * self._network.max_delay).astype(int), calm_for) * (
            method != "plain"
        )
        stale = streaming & (rng.random(count) < 0.6)
        age = (
            np.minimum(rng.integers(0, self._network.shape.max_image_age + 1, count), calm_for - delay)
            * stale
        )
        known = np.where(method == "future_state", np.minimum(delay, 1), delay)
        # Sampling starts at time 0, and that step settles most of the chunk.
        shared = self._tensor(rng.uniform(-0.6, 1, (count, 1)).clip(min=0))
        staggered = staggered_times(self._tensor(delay), length)
        times = torch.where(
            self._tensor(streaming & (rng.random(count) < 0.8))[:, None] > 0, staggered, shared
        )
        look = rng.integers(len(self._features), size=count)
        return Batch(self._condition(starts, delay, known, age, look), *self._labels(starts), times)

    def _condition(self, starts: Array, delay: Array, known: Array, age: Array, look: Array) -> Condition:
        first = self._corpus.first[starts, None]
        history = np.maximum((starts - delay - age)[:, None] + self._network.spec.history, first)
        committed = np.maximum(starts[:, None] + np.arange(-self._network.max_delay, 0), first)
        return Condition(
            features=self._features[look[:, None], history],
            past_states=self._states[history],
            state=self._states[starts - delay],
            image_age=self._tensor(age),
            delay=self._tensor(delay),
            committed=self._actions[committed],
            known=self._tensor(known),
        )

    def _labels(self, starts: Array) -> tuple[Tensor, Tensor]:
        frames = starts[:, None] + np.arange(self._network.spec.chunk_rows)
        # Past the episode's end a position is held. Repeating an increment would not hold, so it is masked.
        held = np.minimum(frames, self._corpus.last[starts, None])
        judged = frames if self._network.spec.increment_mask.any() else held
        return self._actions[held], self._tensor(judged < self._corpus.good_until[starts, None])

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._features.device)


def fit_encoder(network: FlowNetwork, corpus: Corpus, steps: int, run: TrainingRun) -> float:
    """Teach the encoder what matters in an image by regressing the next actions from it."""
    training, validation = corpus.imitable()
    examples = Examples(corpus, network, _no_features(corpus, run))
    spec = network.spec
    outputs = spec.chunk_rows * len(spec.action)
    head = ResidualMlp(network.encoder.size + len(spec.state), outputs, 192, 2).to(run.device)

    def loss(starts: Array, rng: np.random.Generator) -> Tensor:
        batch = examples.plain(starts)
        features = network.encoder(training_images(corpus, starts, run, rng))
        estimate = head(torch.cat([features, network.states(batch.condition.state)], 1))
        return _chunk_loss(
            estimate.view_as(batch.actions), network.normalise(batch.actions, batch.condition), batch
        )

    stage = Stage("encoder", steps, batch=48, rate=3e-3, weight_decay=0.01)
    return run.fit(stage, nn.ModuleList([network.encoder, head]), loss, training, validation)


def fit_head(
    network: FlowNetwork, features: Tensor, corpus: Corpus, steps: int, run: TrainingRun, rescale: bool
) -> float:
    """Flow matching on the frozen encoder's features."""
    training, validation = corpus.imitable()
    examples = Examples(corpus, network, features)
    sample = examples.plain(np.random.default_rng(run.seed).choice(training, SCALE_SAMPLES))
    if rescale and len(network.spec.history) > 1:
        network.changes.fit(network.frames(sample.condition)[1], min_spread=0.02)

    def loss(starts: Array, rng: np.random.Generator) -> Tensor:
        batch = examples.mixed(starts, rng)
        clean = network.normalise(batch.actions, batch.condition)
        # Unusable actions would give the disturbance away, so they are shown as pure noise.
        times = batch.times * batch.usable
        noise = run.tensor(rng.standard_normal(clean.shape, np.float32))
        noisy = torch.lerp(noise, clean, times[..., None])
        return _chunk_loss(network.clean(network.context(batch.condition), noisy, times), clean, batch)

    return run.fit(Stage("flow", steps, batch=256, rate=1.5e-3), network.head, loss, training, validation)


def training_images(corpus: Corpus, frames: Array, run: TrainingRun, rng: np.random.Generator) -> Tensor:
    images = corpus.images[frames]
    return run.tensor(augment(images, rng) if run.augment else images)


@torch.no_grad()
def encode_looks(encoder: nn.Module, corpus: Corpus, run: TrainingRun) -> Tensor:
    """(look, frame, feature). A look lasts an episode, so that the frames of a history belong together."""
    if not corpus.cameras:
        return _no_features(corpus, run)
    count = min(math.ceil(_AUGMENTED_FRAMES / len(corpus.images)), _MOST_LOOKS) * run.augment
    firsts = np.unique(corpus.first)
    features, rng = [encode_all(encoder, corpus, run)], np.random.default_rng(run.seed)
    for first in run.progress.track(np.tile(firsts, count), description="looks") if count else ():
        looks = [Look.draw(rng) for _ in corpus.cameras]
        for start in range(first, corpus.last[first] + 1, 64):
            frames = corpus.images[start : min(start + 64, corpus.last[first] + 1)]
            shown = [
                [look.show(view, rng) for look, view in zip(looks, views, strict=True)] for views in frames
            ]
            features.append(encoder(run.tensor(np.array(shown))))
    return torch.cat(features).view(count + 1, len(corpus.images), -1)


def _no_features(corpus: Corpus, run: TrainingRun) -> Tensor:
    return torch.zeros(1, len(corpus.states), 0, device=run.device)


@torch.no_grad()
def encode_all(encoder: nn.Module, corpus: Corpus, run: TrainingRun) -> Tensor:
    """(frame, feature), of the images as they were recorded."""
    starts = run.progress.track(range(0, len(corpus.images), 64), description="features")
    return torch.cat([encoder(run.tensor(np.array(corpus.images[start : start + 64]))) for start in starts])


def fit_scales(network: FlowNetwork, corpus: Corpus, run: TrainingRun) -> None:
    examples = Examples(corpus, network, _no_features(corpus, run))
    sample = examples.plain(np.random.default_rng(run.seed).choice(corpus.imitable()[0], SCALE_SAMPLES))
    network.states.fit(sample.condition.state)
    network.actions.fit(sample.actions[:, 0])
    offsets = sample.actions - network.anchor(sample.condition)
    network.rows.fit(offsets, min_spread=0.1 * offsets[:, -1].std(0) + 1e-4)


def _chunk_loss(estimate: Tensor, clean: Tensor, batch: Batch) -> Tensor:
    """Huber, since the few actions at a change of phase would otherwise drown out the rest."""
    errors = nn.functional.smooth_l1_loss(estimate, clean, reduction="none", beta=0.05).mean(2)
    return (errors * batch.usable).sum() / batch.usable.sum()
