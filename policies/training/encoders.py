"""Encoders for the monitor of a policy whose own encoder is out of reach."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from policyloop.policies.encoder import KeypointEncoder
from policyloop.policies.flow.network import state_to_action
from policyloop.policies.layers import ResidualMlp, Standardise
from policyloop.policies.training.corpus import Corpus
from policyloop.policies.training.fit import Stage, Workshop
from policyloop.policies.training.settings import Settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array, PolicySpec

if TYPE_CHECKING:
    from policyloop.policies.pretrained import PretrainedEncoder

Recipe = Callable[[Corpus, Workshop], nn.Module]
"""Makes an encoder from a corpus."""

_SCALE_SAMPLES = 8192
_PCA_FRAMES = 256


def encoder_recipe(name: str, spec: PolicySpec, settings: Settings) -> Recipe:
    """A pretrained model is loaded at once, so that a wrong name is refused before any training."""
    if name == "small":
        return partial(_learn_keypoints, spec, settings)
    if "/" not in name:
        raise ConfigError(
            f"Unknown encoder '{name}'. Valid choices: policy, small, a pretrained model such as "
            "facebook/dinov2-small or timm/resnet18.a1_in1k, or a folder that holds one, such as ./my_model."
        )
    from policyloop.policies.pretrained import PretrainedEncoder  # Its libraries are an optional extra.

    return partial(_reduce, PretrainedEncoder(name, spec.cameras[0].height))


def _learn_keypoints(spec: PolicySpec, settings: Settings, corpus: Corpus, shop: Workshop) -> nn.Module:
    """Regressing the next actions makes the keypoints follow what matters to the task."""
    training, validation = corpus.imitable()
    states, actions = shop.tensor(corpus.states), shop.tensor(corpus.actions)
    standing_still = states @ state_to_action(spec).to(shop.device)

    def motion(starts: Array) -> Tensor:
        frames = np.minimum(
            starts[:, None] + np.arange(settings.chunk_rows), corpus.good_until[starts, None] - 1
        )
        return actions[frames] - standing_still[starts][:, None]

    def loss(starts: Array, _: np.random.Generator) -> Tensor:
        inputs = torch.cat([encoder(shop.tensor(corpus.images[starts])), joints(states[starts])], 1)
        return nn.functional.smooth_l1_loss(head(inputs), motions(motion(starts)).flatten(1), beta=0.05)

    encoder = KeypointEncoder(len(spec.cameras), spec.cameras[0].height)
    head = ResidualMlp(encoder.size + len(spec.state), settings.chunk_rows * len(spec.action), 192, 2)
    joints, motions = Standardise(len(spec.state)), Standardise(settings.chunk_rows, len(spec.action))
    model = nn.ModuleList([encoder, head, joints, motions]).to(shop.device)
    sample = np.random.default_rng(shop.seed).choice(training, _SCALE_SAMPLES)
    joints.fit(states[sample])
    motions.fit(motion(sample), min_spread=0.1 * motion(sample)[:, -1].std(0) + 1e-4)
    stage = Stage("monitor_encoder", settings.steps.encoder, batch=48, rate=3e-3, weight_decay=0.01)
    shop.fit(stage, model, loss, training, validation)
    return encoder


def _reduce(encoder: "PretrainedEncoder", corpus: Corpus, shop: Workshop) -> nn.Module:
    frames = np.random.default_rng(shop.seed).permutation(np.flatnonzero(~corpus.held_out))[:_PCA_FRAMES]
    encoder.to(shop.device).fit(shop.tensor(corpus.images[frames]))
    return encoder
