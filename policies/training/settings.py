"""The keys of `policyloop train`. They are explained in `configs/train.yaml`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]


class Units(Struct, forbid_unknown_fields=True):
    joints: Literal["rad", "deg", "m", "mm"] | None
    gripper: Literal["opening", "percent"] | None


class Steps(Struct, forbid_unknown_fields=True):
    encoder: Count
    flow: Count
    monitor: Count
    corrector: Count


class Bound(Struct, forbid_unknown_fields=True):
    joints: Annotated[float, Meta(ge=0, le=1e3)]
    gripper: Annotated[float, Meta(ge=0, le=1e3)]


class Settings(Struct, forbid_unknown_fields=True):
    dataset: str
    fit: Literal["all", "policy", "monitor", "corrector"]
    checkpoint: str | None
    cameras: list[str] | None
    image_size: Annotated[int, Meta(ge=16)]
    chunk_rows: Annotated[int, Meta(ge=2)]
    history: list[int]
    max_delay: Count
    monitor_gap: Count
    corrector_bound: Bound
    units: Units
    steps: Steps
    validation_fraction: Annotated[float, Meta(gt=0, lt=1)]
    seed: Annotated[int, Meta(ge=0)]
    device: str
    threads: Count | None
