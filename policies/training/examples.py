"""Drawing training examples for the flow head: every way in which it may later be asked for a chunk."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from policyloop.policies.flow.network import FlowNetwork, Situation, staggered_times
from policyloop.policies.training.corpus import Corpus
from policyloop.robot.spec import Array

_METHOD_SHARES = {"plain": 0.4, "prefix": 0.3, "future_state": 0.1, "stream": 0.2}


@dataclass(frozen=True)
class Batch:
    situation: Situation
    rows: Tensor
    """(batch, row, action): what the demonstrator did from the hand-over on."""
    usable: Tensor
    """(batch, row): False from a disturbance on, since nothing in the situation could predict those rows."""
    times: Tensor


class Examples:
    def __init__(self, corpus: Corpus, network: FlowNetwork, features: Tensor) -> None:
        self._corpus = corpus
        self._network = network
        self._features = features
        self._states = self._tensor(corpus.states)
        self._actions = self._tensor(corpus.actions)

    def plain(self, starts: Array) -> Batch:
        """Examples with nothing committed and fresh images, whose first rows are the frames `starts`."""
        zero = np.zeros_like(starts)
        times = self._tensor(np.zeros((len(starts), self._network.spec.chunk_rows)))
        return Batch(self._situation(starts, zero, zero, zero), *self._labels(starts), times)

    def mixed(self, starts: Array, rng: np.random.Generator) -> Batch:
        count, rows = len(starts), self._network.spec.chunk_rows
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
        # Sampling starts at time 0, and that step settles most of the plan.
        shared = self._tensor(rng.uniform(-0.6, 1, (count, 1)).clip(min=0))
        staggered = staggered_times(self._tensor(delay), rows)
        times = torch.where(
            self._tensor(streaming & (rng.random(count) < 0.8))[:, None] > 0, staggered, shared
        )
        return Batch(self._situation(starts, delay, known, age), *self._labels(starts), times)

    def _situation(self, starts: Array, delay: Array, known: Array, age: Array) -> Situation:
        first = self._corpus.first[starts, None]
        history = np.maximum((starts - delay - age)[:, None] + self._network.spec.history, first)
        committed = np.maximum(starts[:, None] + np.arange(-self._network.max_delay, 0), first)
        return Situation(
            features=self._features[history],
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
        judged = frames if self._network.spec.action_kind.is_incremental else held
        return self._actions[held], self._tensor(judged < self._corpus.good_until[starts, None])

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._features.device)
