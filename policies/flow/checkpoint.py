"""Saving a flow network, and building one from its files."""

from pathlib import Path

import msgspec
import safetensors.torch
from safetensors import SafetensorError

from policyloop.policies.flow.card import CARD as CARD
from policyloop.policies.flow.card import FORMAT, WEIGHTS, Card, Stored, bad_weights, read
from policyloop.policies.flow.network import FlowNetwork
from policyloop.robot.files import write_atomically, write_json


def save(network: FlowNetwork, folder: Path, training: dict[str, float]) -> None:
    # The head is nearly all of the file, and half precision is far finer than its training noise.
    tensors = {
        name: (tensor.half() if name.startswith("head.") else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    write_atomically(folder / WEIGHTS, safetensors.torch.save(tensors))
    write_json(
        folder / CARD,
        Card(FORMAT, msgspec.structs.replace(network.spec, fingerprint=""), network.shape, training),
    )


def load(folder: Path) -> FlowNetwork:
    return build(read(folder))


def build(stored: Stored) -> FlowNetwork:
    try:
        network = FlowNetwork(stored.spec, stored.shape)
        network.load_state_dict(safetensors.torch.load(stored.weights))
    except (SafetensorError, RuntimeError) as error:
        raise bad_weights(stored.folder, error) from error
    return network.eval()
