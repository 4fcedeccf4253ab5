"""Training the flow policy in two stages, so that the costly image pass is needed only in the first."""

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.flow.network import FlowNetwork
from policyloop.policies.layers import ResidualMlp
from policyloop.policies.training.corpus import Corpus
from policyloop.policies.training.examples import Batch, Examples
from policyloop.policies.training.fit import Stage, Workshop
from policyloop.robot.spec import Array

_SCALE_SAMPLES = 8192


def fit_encoder(network: FlowNetwork, corpus: Corpus, steps: int, shop: Workshop, rescale: bool) -> float:
    """Teach the encoder what matters in an image by regressing the next actions from it."""
    training, validation = corpus.imitable()
    examples = Examples(corpus, network, torch.zeros(len(corpus.states), 0, device=shop.device))
    if rescale:
        _fit_scales(
            network, examples.plain(np.random.default_rng(shop.seed).choice(training, _SCALE_SAMPLES))
        )
    spec = network.spec
    outputs = spec.chunk_rows * len(spec.action)
    head = ResidualMlp(network.encoder.size + len(spec.state), outputs, 192, 2).to(shop.device)

    def loss(starts: Array, _: np.random.Generator) -> Tensor:
        batch = examples.plain(starts)
        features = network.encoder(shop.tensor(corpus.images[starts]))
        estimate = head(torch.cat([features, network.states(batch.situation.state)], 1))
        return _row_loss(estimate.view_as(batch.rows), network.normalise(batch.rows, batch.situation), batch)

    stage = Stage("encoder", steps, batch=48, rate=3e-3, weight_decay=0.01)
    return shop.fit(stage, nn.ModuleList([network.encoder, head]), loss, training, validation)


def fit_head(
    network: FlowNetwork, features: Tensor, corpus: Corpus, steps: int, shop: Workshop, rescale: bool
) -> float:
    """Flow matching on the frozen encoder's features."""
    training, validation = corpus.imitable()
    examples = Examples(corpus, network, features)
    sample = examples.plain(np.random.default_rng(shop.seed).choice(training, _SCALE_SAMPLES))
    if rescale and len(network.spec.history) > 1:
        network.changes.fit(network.frames(sample.situation)[1], min_spread=0.02)

    def loss(starts: Array, rng: np.random.Generator) -> Tensor:
        batch = examples.mixed(starts, rng)
        clean = network.normalise(batch.rows, batch.situation)
        # Unusable rows would give the disturbance away, so they are shown as pure noise.
        times = batch.times * batch.usable
        noise = shop.tensor(rng.standard_normal(clean.shape, np.float32))
        noisy = torch.lerp(noise, clean, times[..., None])
        return _row_loss(network.clean(network.context(batch.situation), noisy, times), clean, batch)

    return shop.fit(Stage("flow", steps, batch=256, rate=1.5e-3), network.head, loss, training, validation)


@torch.no_grad()
def encode_all(encoder: nn.Module, corpus: Corpus, shop: Workshop) -> Tensor:
    starts = shop.progress.track(range(0, len(corpus.images), 64), description="features")
    return torch.cat([encoder(shop.tensor(np.array(corpus.images[start : start + 64]))) for start in starts])


def _fit_scales(network: FlowNetwork, sample: Batch) -> None:
    network.states.fit(sample.situation.state)
    network.actions.fit(sample.rows[:, 0])
    offsets = sample.rows - network.anchor(sample.situation)
    network.rows.fit(offsets, min_spread=0.1 * offsets[:, -1].std(0) + 1e-4)


def _row_loss(estimate: Tensor, clean: Tensor, batch: Batch) -> Tensor:
    """Huber, since the few rows at a change of phase would otherwise drown out the precision of the rest."""
    errors = nn.functional.smooth_l1_loss(estimate, clean, reduction="none", beta=0.05).mean(2)
    return (errors * batch.usable).sum() / batch.usable.sum()
