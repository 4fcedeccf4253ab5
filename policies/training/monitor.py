"""Choosing the monitor to train, and training one on an encoder's features in place of the dense ones.

That encoder is the policy's, a small one of its own, or a reduced pretrained model.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from policyloop.policies.networks import (
    KeypointEncoder,
    Predictor,
    ResidualMlp,
    Standardise,
    export,
    state_to_action,
)
from policyloop.policies.training.corpus import Corpus, held_out_count
from policyloop.policies.training.dense_monitor import fit_dense_monitor
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.policies.training.flow import SCALE_SAMPLES, encode_all, training_images
from policyloop.policies.training.settings import Settings
from policyloop.robot.control.monitors import latent_model
from policyloop.robot.control.monitors.dense_model import parse_mask
from policyloop.robot.control.monitors.threshold import DEFAULT_RATE, episodes_needed
from policyloop.robot.errors import ConfigError, quoted
from policyloop.robot.files import write_json
from policyloop.robot.spec import Array, PolicySpec, names

if TYPE_CHECKING:
    from policyloop.policies.pretrained import PretrainedEncoder

Recipe = Callable[[Corpus, TrainingRun], nn.Module]
"""Makes an encoder from a corpus."""

_PCA_FRAMES = 256
_FEW_EPISODES = 20


class MonitorJob:
    """`spec` says which joints and cameras are read, and `episodes` counts the good ones."""

    def __init__(
        self, settings: Settings, spec: PolicySpec, policy_encoder: nn.Module | None, episodes: int
    ) -> None:
        self._settings = settings
        spec = replace(spec, name="latent", chunk_rows=settings.monitor_gap, history=(0,))
        self._spec = replace(spec, methods=(), max_delay=None, fingerprint="", start_state=())
        self._is_dense = settings.monitor_encoder == "dense"
        self._mask = parse_mask("mask", settings.mask, names(spec.cameras))
        self.warnings = list(_dense_warnings(episodes, settings)) if self._is_dense else []
        self._shortfall = None if self._is_dense else _shortfall(episodes, settings)
        if self._shortfall and settings.fit == "monitor":
            raise ConfigError(self._shortfall)
        self._shares_encoder = settings.monitor_encoder == "policy"
        if self._shares_encoder and policy_encoder is not None:
            self._recipe: Recipe = lambda corpus, run: policy_encoder
        elif not self._is_dense:
            self._recipe = encoder_recipe(settings.monitor_encoder, self._spec, settings)

    def run(self, corpus: Corpus, policy_features: Tensor | None, run: TrainingRun, out: Path) -> None:
        steps, fraction = self._settings.steps.monitor, self._settings.validation_fraction
        if self._is_dense:
            spec = replace(self._spec, chunk_rows=1)
            fit_dense_monitor(corpus, spec, self._mask, steps, fraction, run, out)
            return
        encoder = self._recipe(corpus, run)
        known = policy_features if self._shares_encoder else None
        features = encode_all(encoder, corpus, run) if known is None else known
        fit_monitor(encoder, features, self._spec, corpus, steps, run, out)
        if self._shortfall:
            run.progress.console.print(f"The policy is ready, but its monitor is not. {self._shortfall}")

    def usage(self, out: Path) -> list[str]:
        """The keys with which `eval` uses the monitor; none if it cannot meet the rate asked for."""
        if self._shortfall:
            return []
        rate = self._settings.false_alarm_rate
        path = [f"monitor.path={quoted(out)}"] if self._settings.fit == "monitor" else []
        return [
            "monitor=latent",
            *path,
            *([] if rate == DEFAULT_RATE else [f"monitor.false_alarm_rate={rate}"]),
        ]


def _dense_warnings(episodes: int, settings: Settings) -> Iterator[str]:
    if episodes < _FEW_EPISODES:
        yield f"the monitor has {episodes} good episodes, and needs about {_FEW_EPISODES} to be of use."
    if settings.monitor_gap != 2:
        yield "the dense monitor predicts over several gaps, so monitor_gap does nothing without encoder=."


def _shortfall(episodes: int, settings: Settings) -> str | None:
    needed, fraction = episodes_needed(settings.false_alarm_rate), settings.validation_fraction
    if (held_out := held_out_count(episodes, fraction)) >= needed:
        return None
    fewest = int((needed - 1) / fraction)
    total = next(count for count in itertools.count(fewest) if held_out_count(count, fraction) >= needed)
    return (
        f"false_alarm_rate={settings.false_alarm_rate:g} needs at least {needed} held-out good episodes, and "
        f"validation_fraction={fraction:g} of {episodes} gives {held_out}. Record {total} good "
        "episodes in all, or raise validation_fraction or false_alarm_rate."
    )


def fit_monitor(
    encoder: nn.Module,
    features: Tensor,
    spec: PolicySpec,
    corpus: Corpus,
    steps: int,
    run: TrainingRun,
    out: Path,
) -> None:
    """`features` are the encoder's, for each frame of the corpus."""
    gap = spec.chunk_rows
    calm = np.arange(len(features)) - corpus.calm_since >= gap
    training, validation = np.flatnonzero(calm & ~corpus.held_out), np.flatnonzero(calm & corpus.held_out)
    if not len(training) or not len(validation):
        raise ConfigError(f"The monitor needs episodes of more than {gap} frames.")
    states, actions = run.tensor(corpus.states), run.tensor(corpus.actions)

    def before(frames: Array) -> tuple[Tensor, Tensor, Tensor]:
        return features[frames - gap], states[frames - gap], actions[frames[:, None] + np.arange(-gap, 0)]

    def loss(frames: Array, _: np.random.Generator) -> Tensor:
        """The negative log-likelihood of a Student's t with 3 degrees of freedom: keypoints do jump."""
        expected, spread = predictor(*before(frames))
        errors: Tensor = (features[frames] - expected) / spread
        return (2 * torch.log1p(errors**2 / 3) + torch.log(spread / predictor.changes.spread)).mean()

    predictor = Predictor(spec, features.shape[1]).to(run.device)
    predictor.fit_scales(*before(training), features[training])
    run.fit(Stage("monitor", steps, batch=256, rate=2e-3), predictor, loss, training, validation)
    with torch.no_grad():
        arrays = (tensor.cpu().numpy() for tensor in (features[validation], *predictor(*before(validation))))
        scores = latent_model.deviation(*arrays)
    episodes = corpus.episode[validation]
    peaks = sorted(float(scores[episodes == episode].max()) for episode in np.unique(episodes))

    export(encoder, {"images": run.tensor(np.array(corpus.images[:1]))}, out / latent_model.ENCODER)
    example = dict(zip(("features", "state", "actions"), before(training[:1]), strict=True))
    export(predictor, example, out / latent_model.PREDICTOR)
    write_json(out / latent_model.CARD, latent_model.Card(latent_model.FORMAT, spec, peaks, corpus.cameras))
    run.progress.console.print(
        f"monitor: calibrated on {len(peaks)} held-out episodes, "
        f"enough for a false-alarm rate of {1 / (len(peaks) + 1):.1%} or more"
    )


def encoder_recipe(name: str, spec: PolicySpec, settings: Settings) -> Recipe:
    """A pretrained model is loaded at once, so that a wrong name is refused before any training."""
    if name == "small":
        return partial(_learn_keypoints, spec, settings)
    if "/" not in name:
        raise ConfigError(
            f"Unknown encoder '{name}'. Valid choices: dense, policy, small, a pretrained model such as "
            "facebook/dinov2-small or timm/resnet18.a1_in1k, or a folder that holds one, such as ./my_model."
        )
    from policyloop.policies.pretrained import PretrainedEncoder  # Its libraries are an optional extra.

    return partial(_reduce, PretrainedEncoder(name, spec.cameras[0].height))


def _learn_keypoints(spec: PolicySpec, settings: Settings, corpus: Corpus, run: TrainingRun) -> nn.Module:
    """Regressing the next actions makes the keypoints follow what matters to the task."""
    training, validation = corpus.imitable()
    states, actions = run.tensor(corpus.states), run.tensor(corpus.actions)
    standing_still = states @ state_to_action(spec).to(run.device)

    def motion(starts: Array) -> Tensor:
        frames = np.minimum(
            starts[:, None] + np.arange(settings.chunk_rows), corpus.good_until[starts, None] - 1
        )
        return actions[frames] - standing_still[starts][:, None]

    def loss(starts: Array, rng: np.random.Generator) -> Tensor:
        inputs = torch.cat([encoder(training_images(corpus, starts, run, rng)), joints(states[starts])], 1)
        return nn.functional.smooth_l1_loss(head(inputs), motions(motion(starts)).flatten(1), beta=0.05)

    encoder = KeypointEncoder(len(spec.cameras), spec.cameras[0].height)
    head = ResidualMlp(encoder.size + len(spec.state), settings.chunk_rows * len(spec.action), 192, 2)
    joints, motions = Standardise(len(spec.state)), Standardise(settings.chunk_rows, len(spec.action))
    model = nn.ModuleList([encoder, head, joints, motions]).to(run.device)
    sample = np.random.default_rng(run.seed).choice(training, SCALE_SAMPLES)
    joints.fit(states[sample])
    motions.fit(motion(sample), min_spread=0.1 * motion(sample)[:, -1].std(0) + 1e-4)
    stage = Stage("monitor_encoder", settings.steps.encoder, batch=48, rate=3e-3, weight_decay=0.01)
    run.fit(stage, model, loss, training, validation)
    return encoder


def _reduce(encoder: "PretrainedEncoder", corpus: Corpus, run: TrainingRun) -> nn.Module:
    frames = np.random.default_rng(run.seed).permutation(np.flatnonzero(~corpus.held_out))[:_PCA_FRAMES]
    encoder.to(run.device).fit(run.tensor(corpus.images[frames]))
    return encoder
