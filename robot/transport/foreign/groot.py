"""GR00T's three MessagePack generations, and the modality config by which a server is recognised."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from policyloop.robot.spec import Channel
from policyloop.robot.transport.foreign.fields import entry
from policyloop.robot.transport.foreign.packing import Form
from policyloop.robot.transport.messages import WireError

_MODALITIES = ("video", "state", "action", "language")


class Generation(StrEnum):
    """N1.5 has flat keys such as `state.gripper`. Later ones nest them, and add a batch axis."""

    N1_5 = "n1.5"
    N1_6 = "n1.6"
    N1_7 = "n1.7"

    @property
    def form(self) -> Form:
        return Form.ND if self is Generation.N1_7 else Form.NPY

    @property
    def marker(self) -> str:
        return "__ModalityConfig__" if self is Generation.N1_7 else "__ModalityConfig_class__"


class Modality(Struct):
    """Step offsets, and names. In memory the names never have N1.5's prefix."""

    delta_indices: Annotated[
        list[Annotated[int, Meta(ge=-10_000, le=10_000)]], Meta(min_length=1, max_length=10_000)
    ]
    modality_keys: Annotated[list[str], Meta(max_length=256)]


def write_config(modalities: Mapping[str, Modality], generation: Generation) -> dict[str, Any]:
    def written(kind: str, modality: Modality) -> Any:
        if generation is not Generation.N1_5:
            return msgspec.to_builtins(modality)
        keys = [key if kind == "language" else f"{kind}.{key}" for key in modality.modality_keys]
        return msgspec.json.encode(Modality(modality.delta_indices, keys)).decode()

    return {kind: {generation.marker: True, "as_json": written(kind, it)} for kind, it in modalities.items()}


def read_config(reply: Any) -> tuple[Generation, dict[str, Modality]]:
    """A modality that the server leaves out has no keys."""
    action = entry(reply, "action")
    if isinstance(entry(action, "as_json"), str):
        generation = Generation.N1_5
    else:
        generation = Generation.N1_7 if Generation.N1_7.marker in action else Generation.N1_6
    return generation, {
        kind: _modality(kind, entry(reply[kind], "as_json")) if kind in reply else Modality([0], [])
        for kind in _MODALITIES
    }


def groups(
    channels: Sequence[Channel], arm: str = "single_arm", hand: str = "gripper"
) -> dict[str, list[int]]:
    """The indices in each of the channels' groups. Those with none are split as GR00T's SO-100 is."""
    found: dict[str, list[int]] = {}
    for index, channel in enumerate(channels):
        found.setdefault(channel.group or (hand if channel.is_gripper else arm), []).append(index)
    return found


def _modality(kind: str, given: object) -> Modality:
    try:
        if not isinstance(given, str):
            return msgspec.convert(given, Modality)
        modality = msgspec.json.decode(given, type=Modality)
    except (msgspec.DecodeError, RecursionError) as error:
        raise WireError(f"its {kind} config cannot be read ({error})") from error
    return Modality(modality.delta_indices, [key.removeprefix(f"{kind}.") for key in modality.modality_keys])
