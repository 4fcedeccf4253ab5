"""The keys of `policyloop train`. They are explained in `configs/train.yaml`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from policyloop.robot.control.monitors.threshold import DEFAULT_RATE
from policyloop.robot.errors import ConfigError

Tracker = Literal["tensorboard", "wandb"]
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


class Settings(Struct, forbid_unknown_fields=True, kw_only=True):
    dataset: str | Annotated[list[str], Meta(min_length=1)]
    columns: dict[str, str | list[str] | None] = {}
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
    action_kind: str | None = None
    steps: Steps
    validation_fraction: Annotated[float, Meta(gt=0, lt=1)]
    seed: Annotated[int, Meta(ge=0)]
    device: str
    threads: Count | None
    encoder: str | None = None
    false_alarm_rate: Annotated[float, Meta(gt=0, lt=1)] = DEFAULT_RATE
    half: bool = False
    augment: bool | None = None
    mask: dict[str, Any] | None = None
    tune_encoder: bool = False
    intervention_weight: Annotated[int, Meta(ge=1, le=100)] = 1
    trackers: Tracker | list[Tracker] | None = None

    @property
    def tracker_names(self) -> list[Tracker]:
        return [self.trackers] if isinstance(self.trackers, str) else self.trackers or []

    @property
    def datasets(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else self.dataset

    @property
    def monitor_encoder(self) -> str:
        return self.encoder or "dense"

    @property
    def needs_policy(self) -> bool:
        """A monitor that is fitted for a checkpoint watches that policy's cameras."""
        return (
            self.fit != "monitor"
            or self.encoder == "policy"
            or (self.checkpoint is not None and self.monitor_encoder == "dense")
        )

    def check(self, is_served: bool = False) -> None:
        """Refuse keys that do not go together. `is_served` says that a `policy` was named."""
        if is_served and self.fit != "corrector":
            raise ConfigError("policy= names the policy to correct, so it needs fit=corrector.")
        is_alone = self.checkpoint is None and not is_served
        if self.fit in ("monitor", "corrector") and self.needs_policy and is_alone:
            other = "leave encoder out" if self.fit == "monitor" else "name it, such as policy=openpi"
            raise ConfigError(
                f"fit={self.fit} needs checkpoint=, the policy whose encoder it is to use. "
                f"For any other policy, {other}."
            )
        if self.checkpoint is not None and not self.needs_policy:
            raise ConfigError(
                f"fit=monitor with encoder={self.encoder} uses no checkpoint. Leave one of them out."
            )
        if self.tune_encoder and self.fit not in ("all", "policy"):
            raise ConfigError(f"tune_encoder=true changes the policy, and fit={self.fit} does not store one.")
        if self.fit in ("policy", "corrector") and self.encoder not in (None, "policy"):
            raise ConfigError(f"encoder={self.encoder} is for a monitor. Use fit=all or fit=monitor.")
        if self.mask and (self.fit in ("policy", "corrector") or self.monitor_encoder != "dense"):
            raise ConfigError(
                "mask is for the dense monitor. Use fit=all or fit=monitor, and leave encoder out."
            )
