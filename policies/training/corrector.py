"""Training the corrector: from a frozen policy's ageing chunks to what the demonstrator really did."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from policyloop.policies.flow.network import FlowNetwork
from policyloop.policies.networks import CorrectorHead, export
from policyloop.policies.training.corpus import Corpus
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.policies.training.flow import Examples
from policyloop.policies.training.settings import Settings
from policyloop.robot.control import corrector
from policyloop.robot.files import write_json
from policyloop.robot.spec import Array


def fit_corrector(
    network: FlowNetwork, features: Tensor, corpus: Corpus, settings: Settings, run: TrainingRun, out: Path
) -> None:
    """`network` is the policy as stored, with its fingerprint. `features` are (look, frame, feature)."""
    spec, limits = network.spec, settings.corrector_bound
    chunks = _predict_everywhere(network, Examples(corpus, network, features), len(corpus.states))
    states, actions = run.tensor(corpus.states), run.tensor(corpus.actions)
    bounds = [limits.gripper if channel.is_gripper else limits.joints for channel in spec.action]
    head = CorrectorHead(spec, features.shape[2], torch.tensor(bounds)).to(run.device)

    def inputs(frames: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        first = corpus.first[frames]
        history = np.maximum(frames[:, None] + spec.history, first[:, None])
        age = np.minimum(rng.integers(0, spec.chunk_rows, len(frames)), frames - first)
        look = rng.integers(len(features), size=(len(frames), 1))
        return features[look, history], states[history], chunks[frames - age, age]

    def loss(frames: Array, rng: np.random.Generator) -> Tensor:
        seen, past, planned = inputs(frames, rng)
        wanted = (actions[frames] - planned).clamp(-head.bounds, head.bounds)
        errors: Tensor = (head(seen, past, planned) - wanted) / network.rows.spread[0]
        return errors.abs().mean()

    training, validation = corpus.imitable()
    rng = np.random.default_rng(run.seed)
    head.inputs.fit(head.describe(*inputs(training, rng)), min_spread=0.01)
    run.fit(
        Stage("corrector", settings.steps.corrector, batch=256, rate=2e-3), head, loss, training, validation
    )
    export(network.encoder, {"images": run.tensor(np.array(corpus.images[:1]))}, out / corrector.ENCODER)
    example = dict(zip(("features", "states", "planned"), inputs(training[:1], rng), strict=True))
    export(head, example, out / corrector.HEAD)
    write_json(out / corrector.CARD, corrector.Card(corrector.FORMAT, spec, bounds))


@torch.no_grad()
def _predict_everywhere(network: FlowNetwork, examples: Examples, frames: int) -> Tensor:
    """(frame, step, action): the policy's mean chunk from each frame."""
    chunks = []
    for starts in np.array_split(np.arange(frames), frames // 1024 + 1):
        batch = examples.plain(starts)
        clean = network.clean(network.context(batch.condition), torch.zeros_like(batch.actions), batch.times)
        chunks.append(network.denormalise(clean, batch.condition))
    return torch.cat(chunks)
