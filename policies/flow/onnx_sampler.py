"""Plain sampling in ONNX Runtime, which on a CPU is faster than PyTorch and starts sooner.

A checkpoint holds its weights only once. Its export takes seconds, so it is kept in the user's cache.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from policyloop.policies.flow.card import Stored
from policyloop.robot.control.onnx_graph import OnnxGraph
from policyloop.robot.files import cache_home
from policyloop.robot.spec import Array

_EXPORTS, _KEPT_EXPORTS = "policyloop/exports", 16
_DIGEST_BYTES = 32

log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    """The fields of a `Condition`, and the noise to start from, as float32 arrays with a batch axis."""

    features: Array
    past_states: Array
    state: Array
    image_age: Array
    delay: Array
    committed: Array
    known: Array
    noise: Array


class Export(msgspec.Struct):
    encoder: bytes | None
    unguided: bytes
    state_to_action: list[list[float]]


class OnnxSampler:
    """Calls `export` only if the cache has nothing for these weights, steps and code."""

    def __init__(self, stored: Stored, steps: int, export: Callable[[], Export]) -> None:
        exported = _cached(_key(stored, steps), export)
        shape = len(stored.spec.state), len(stored.spec.action)
        self.state_to_action = np.array(exported.state_to_action, np.float32).reshape(shape)
        self._unguided = OnnxGraph(exported.unguided)
        if exported.encoder is not None:
            self._encoder = OnnxGraph(exported.encoder)

    def encode(self, images: Array) -> Array:
        return self._encoder(images)[0]

    def sample(self, inputs: Inputs) -> Array:
        return self._unguided(*inputs)[0]


def _key(stored: Stored, steps: int) -> str:
    here = Path(__file__).parent
    code = [path.read_bytes() for path in sorted([*here.glob("*.py"), here.parent / "networks.py"])]
    return hashlib.sha256(msgspec.msgpack.encode([stored.spec, stored.shape, steps, code])).hexdigest()


def _cached(key: str, export: Callable[[], Export]) -> Export:
    """An entry begins with the digest of the rest, so a damaged or half-written one is made anew."""
    with suppress(OSError, RuntimeError):
        entry = memoryview((cache_home() / _EXPORTS / key).read_bytes())
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return msgspec.msgpack.decode(entry[_DIGEST_BYTES:], type=Export)
    content = msgspec.msgpack.encode(exported := export())
    try:
        (folder := cache_home() / _EXPORTS).mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / key).write_bytes(hashlib.sha256(content).digest() + content)
        with suppress(FileNotFoundError):  # Another process is tidying too.
            for path in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_EXPORTS]:
                path.unlink()
    except (OSError, RuntimeError) as error:
        log.info(f"The policy's export cannot be cached, so each start makes it anew: {error}")
    return exported
