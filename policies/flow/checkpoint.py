"""A flow policy on disk: `policy.json` beside `policy.safetensors`. Neither can run code."""

import hashlib
from pathlib import Path

import msgspec
import safetensors.torch
from safetensors import SafetensorError

from policyloop.policies.flow.network import FlowNetwork, Shape
from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_versioned_json, write_atomically, write_json
from policyloop.robot.spec import PolicySpec

CARD = "policy.json"
WEIGHTS = "policy.safetensors"
FORMAT = 1


class Card(msgspec.Struct):
    format: int
    spec: PolicySpec
    shape: Shape
    training: dict[str, float] = {}
    """Figures for the reader; nothing depends on them."""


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
    card = read_versioned_json(folder / CARD, Card, FORMAT)
    try:
        weights = (folder / WEIGHTS).read_bytes()
        spec = msgspec.structs.replace(card.spec, fingerprint=hashlib.sha256(weights).hexdigest()[:16])
        network = FlowNetwork(spec, card.shape)
        network.load_state_dict(safetensors.torch.load(weights))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise ConfigError(
            f"{folder / WEIGHTS} is missing, damaged or not the one for {CARD}: {error}"
        ) from error
    return network.eval()
