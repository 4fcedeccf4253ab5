"""A flow policy's files, read without torch: `policy.json` and `policy.safetensors`. Neither can run code."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_versioned_json
from policyloop.robot.spec import PolicySpec

CARD = "policy.json"
WEIGHTS = "policy.safetensors"
FORMAT = 1


class Shape(Struct, frozen=True):
    width: int = 384
    blocks: int = 3
    max_image_age: int = 20
    """The stalest images, in ticks, that it is trained to use."""


class Card(Struct):
    format: int
    spec: PolicySpec
    shape: Shape
    training: dict[str, float] = {}
    """Figures for the reader; nothing depends on them."""


class Stored(NamedTuple):
    folder: Path
    spec: PolicySpec
    """With the fingerprint of the weights."""
    shape: Shape
    weights: bytes


def read(folder: Path) -> Stored:
    card = read_versioned_json(folder / CARD, Card, FORMAT)
    try:
        weights = (folder / WEIGHTS).read_bytes()
    except OSError as error:
        raise bad_weights(folder, error) from error
    spec = replace(card.spec, fingerprint=hashlib.sha256(weights).hexdigest()[:16])
    return Stored(folder, spec, card.shape, weights)


def bad_weights(folder: Path, error: Exception) -> ConfigError:
    return ConfigError(f"{folder / WEIGHTS} is missing, damaged or not the one for {CARD}: {error}")
