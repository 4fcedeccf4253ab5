"""A checkpoint to train from: a trained policy's encoder, under a blank head that reads another history."""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from policyloop.policies.flow import checkpoint as stored
from policyloop.policies.flow.network import FlowNetwork
from policyloop.policies.shipped import locate
from policyloop.robot.data.reader import Dataset
from policyloop.robot.images import fit

_SCALE_EPISODES = 16


def write_starter(
    checkpoint: str | None, task: str, dataset: Path, history: list[int], seed: int, out: Path
) -> None:
    """`dataset` shows by how much older frames differ from the newest, which scales that input."""
    source = stored.load(locate(checkpoint, task, stored.CARD, "training.checkpoint"))
    torch.manual_seed(seed)
    network = FlowNetwork(replace(source.spec, history=tuple(history)), source.shape).eval()
    for part in ("encoder", "states", "actions", "rows"):
        network.get_submodule(part).load_state_dict(source.get_submodule(part).state_dict())
    if len(history) > 1:
        episodes = Dataset(dataset)
        changes = [_changes(network, episodes, one.index) for one in episodes.episodes[:_SCALE_EPISODES]]
        network.changes.fit(torch.cat(changes), min_spread=0.02)
    stored.save(network, out, {})


@torch.no_grad()
def _changes(network: FlowNetwork, dataset: Dataset, episode: int) -> Tensor:
    """(frame, older frame, feature and state)"""
    cameras = network.spec.cameras
    streams = [dataset.frames(episode, camera.name) for camera in cameras]
    images = np.array([list(map(fit, views, cameras)) for views in zip(*streams, strict=True)])
    states = torch.tensor(dataset.columns(episode)["observation.state"], dtype=torch.float32)
    frames = torch.cat([network.encoder(torch.as_tensor(images)), network.states(states)], 1)
    older = np.maximum(np.arange(len(frames))[:, None] + network.spec.history[:-1], 0)
    return frames[older] - frames[:, None]
