"""Training the corrector: from a frozen policy's ageing chunks to what the demonstrator really did."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from policyloop.policies.flow.network import FlowNetwork
from policyloop.policies.networks import CorrectorHead, export
from policyloop.policies.training.corpus import Corpus, Demonstration
from policyloop.policies.training.fit import Stage, TrainingRun
from policyloop.policies.training.flow import Examples
from policyloop.policies.training.settings import Settings
from policyloop.robot.backend import Observation
from policyloop.robot.control import corrector
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.clocks import Clock
from policyloop.robot.control.inference import Inference
from policyloop.robot.control.latency import Latency
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.scheduler import InFlight
from policyloop.robot.control.strategies import RequestOptions
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import write_atomically, write_json
from policyloop.robot.link import PolicyLink
from policyloop.robot.spec import Array, RobotSpec, names

_ASKED_EVERY_S = 0.2


class Predictions(NamedTuple):
    """What a policy would have done in the demonstrations."""

    chunks: Tensor
    """(chunk, step, action)"""
    starts: Array
    """The frame that each was predicted from, in rising order. Each episode's first is among them."""


def fit_corrector(
    network: FlowNetwork,
    features: Tensor,
    predicted: Predictions,
    corpus: Corpus,
    settings: Settings,
    run: TrainingRun,
    out: Path,
) -> None:
    """`network` gives the encoder, and the spec with the policy's fingerprint.

    `features` are (look, frame, feature).
    """
    spec, limits, (chunks, starts) = network.spec, settings.corrector_bound, predicted
    newest = np.searchsorted(starts, np.arange(len(corpus.states)), side="right") - 1
    oldest_age = chunks.shape[1] - 1 - (np.arange(len(newest)) - starts[newest]).max()
    states, actions = run.tensor(corpus.states), run.tensor(corpus.actions)
    bounds = [limits.gripper if channel.is_gripper else limits.joints for channel in spec.action]
    # The default is meant for positions, and would be many times the size of a delta.
    largest = np.where(spec.increment_mask, np.abs(corpus.actions).max(0), np.inf)
    bounds = np.minimum(bounds, largest).tolist()
    head = CorrectorHead(spec, features.shape[2], torch.tensor(bounds)).to(run.device)

    def inputs(frames: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        first = corpus.first[frames]
        history = np.maximum(frames[:, None] + spec.history, first[:, None])
        chunk = newest[np.maximum(frames - rng.integers(0, oldest_age + 1, len(frames)), first)]
        look = rng.integers(len(features), size=(len(frames), 1))
        return features[look, history], states[history], chunks[chunk, frames - starts[chunk]]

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
    if spec.cameras:
        export(network.encoder, {"images": run.tensor(np.array(corpus.images[:1]))}, out / corrector.ENCODER)
    example = dict(zip(("features", "states", "planned"), inputs(training[:1], rng), strict=True))
    export(head, example, out / corrector.HEAD)
    write_json(out / corrector.CARD, corrector.Card(corrector.FORMAT, spec, bounds))


@torch.no_grad()
def predict_everywhere(network: FlowNetwork, features: Tensor, corpus: Corpus) -> Predictions:
    """Our own policy's mean chunk from each frame."""
    examples, frames, chunks = Examples(corpus, network, features), len(corpus.states), []
    for starts in np.array_split(np.arange(frames), frames // 1024 + 1):
        batch = examples.plain(starts)
        clean = network.clean(network.context(batch.condition), torch.zeros_like(batch.actions), batch.times)
        chunks.append(network.denormalise(clean, batch.condition))
    return Predictions(torch.cat(chunks), np.arange(frames))


class ServedPolicy:
    """Any policy, shown the demonstrations as the loop shows it a robot. Constructing one checks that."""

    def __init__(self, link: PolicyLink, mapping: Mapping, robot: RobotSpec, first: Demonstration) -> None:
        link.meet(mapping.offer(robot))
        if link.spec.privileged:
            raise ConfigError(f"'{link.spec.name}' reads a simulator's true state, which no dataset holds.")
        self.spec, binding = link.spec, Binding(robot, link.spec, mapping=mapping)
        self._inference = inference = Inference(link, binding, Clock(robot.rate_hz), Latency(), 0)
        observation = next(_observations(first))
        inference.restart(0, observation.instruction or "")
        inference.note(observation, first.table[ACTION][0], False)
        self._rows = len(np.asarray(link.warm_up(inference.request(RequestOptions())).chunk))
        self._stride = max(1, min(self._rows // 2, round(robot.rate_hz * _ASKED_EVERY_S)))

    def predict(self, episodes: Sequence[Demonstration], run: TrainingRun) -> Predictions:
        """Each episode's chunks are kept with the unfinished work, since a large policy takes long."""
        chunks, starts, first, weights = [], [], 0, crc32(self.spec.fingerprint.encode())
        for seed, episode in enumerate(run.progress.track(episodes, description="policy")):
            if not (path := run.folder / f"chunks_{weights:08x}_{seed}.npy").exists():
                np.save(buffer := io.BytesIO(), np.array(list(self._ask(episode, seed)), np.float32))
                write_atomically(path, buffer.getvalue())
            chunks.append(np.load(path))
            length = len(episode.table[ACTION])
            starts.append(np.arange(first, first := first + length, self._stride))
        return Predictions(run.tensor(np.concatenate(chunks)), np.concatenate(starts))

    def _ask(self, episode: Demonstration, seed: int) -> Iterator[Array]:
        inference = self._inference
        inference.link.reset(seed)
        inference.restart(seed, "")
        for tick, observation in enumerate(_observations(episode)):
            inference.instruction = observation.instruction or ""
            inference.note(observation, episode.table[ACTION][max(tick - 1, 0)], False)
            if tick % self._stride == 0:
                inference.send(request := InFlight(RequestOptions(), tick, tick // self._stride))
                chunk = inference.actions(request)
                assert chunk is not None, "The virtual clock repeats a request that is lost."
                # A chunk that is shorter than usual would leave the arm at its last action.
                yield chunk[np.minimum(np.arange(self._rows), len(chunk) - 1)]


def _observations(episode: Demonstration) -> Iterator[Observation]:
    dataset, number, table = episode
    videos = {name: dataset.frames(number, name) for name in names(dataset.spec.cameras)}
    streams = {name: dataset.readings(number, name) for name in names(dataset.spec.sensors)}
    for state, task in zip(table[STATE], dataset.tasks(number), strict=True):
        images, sensors = ({name: next(each) for name, each in part.items()} for part in (videos, streams))
        yield Observation(np.ravel(state).astype(float), images, 0, sensors=sensors, instruction=task)
