"""Training the monitor's predictor on a frozen encoder, and scoring held-out episodes for its threshold."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.export import export
from policyloop.policies.predictor import Predictor
from policyloop.policies.training.corpus import Corpus
from policyloop.policies.training.fit import Stage, Workshop
from policyloop.robot.control.monitors import latent_model
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_json
from policyloop.robot.spec import Array, PolicySpec


def fit_monitor(
    encoder: nn.Module,
    features: Tensor,
    spec: PolicySpec,
    corpus: Corpus,
    steps: int,
    shop: Workshop,
    out: Path,
) -> None:
    """`features` are the encoder's, for each frame of the corpus."""
    gap = spec.chunk_rows
    calm = np.arange(len(features)) - corpus.calm_since >= gap
    training, validation = np.flatnonzero(calm & ~corpus.held_out), np.flatnonzero(calm & corpus.held_out)
    if not len(training) or not len(validation):
        raise ConfigError(f"The monitor needs episodes of more than {gap} frames.")
    states, actions = shop.tensor(corpus.states), shop.tensor(corpus.actions)

    def before(frames: Array) -> tuple[Tensor, Tensor, Tensor]:
        return features[frames - gap], states[frames - gap], actions[frames[:, None] + np.arange(-gap, 0)]

    def loss(frames: Array, _: np.random.Generator) -> Tensor:
        """The negative log-likelihood of a Student's t with 3 degrees of freedom: keypoints do jump."""
        expected, spread = predictor(*before(frames))
        errors: Tensor = (features[frames] - expected) / spread
        return (2 * torch.log1p(errors**2 / 3) + torch.log(spread / predictor.changes.spread)).mean()

    predictor = Predictor(spec, features.shape[1]).to(shop.device)
    predictor.fit_scales(*before(training), features[training])
    shop.fit(Stage("monitor", steps, batch=256, rate=2e-3), predictor, loss, training, validation)
    with torch.no_grad():
        arrays = (tensor.cpu().numpy() for tensor in (features[validation], *predictor(*before(validation))))
        scores = latent_model.deviation(*arrays)
    episodes = corpus.episode[validation]
    peaks = sorted(float(scores[episodes == episode].max()) for episode in np.unique(episodes))

    export(encoder, {"images": shop.tensor(np.array(corpus.images[:1]))}, out / latent_model.ENCODER)
    example = dict(zip(("features", "state", "actions"), before(training[:1]), strict=True))
    export(predictor, example, out / latent_model.PREDICTOR)
    write_json(out / latent_model.CARD, latent_model.Card(latent_model.FORMAT, spec, peaks, corpus.cameras))
    shop.progress.console.print(
        f"monitor: calibrated on {len(peaks)} held-out episodes, "
        f"enough for a false-alarm rate of {1 / (len(peaks) + 1):.1%} or more"
    )
