"""The action kind of a dataset that does not state its robot, from GR00T's file or from the user."""

import logging
import math
from pathlib import Path

from msgspec.structs import replace

from policyloop.robot.data import layout
from policyloop.robot.data.slices import read_parts
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import ActionKind, Channel, RobotSpec

log = logging.getLogger(__name__)


def with_relative_parts(spec: RobotSpec, root: Path, info: layout.Info, keys: tuple[str, ...]) -> RobotSpec:
    """`spec`, whose action is the features `keys`, with deltas where GR00T's file has `"absolute": false`."""
    parts = [part for part in read_parts(root, info)["action"].values() if not part.is_absolute]
    is_relative = [
        any(part.key == key and place in part.places for part in parts)
        for key in keys
        for place in range(math.prod(info.features[key].shape))
    ]
    if not any(is_relative):
        return spec
    action = []
    for channel, is_delta in zip(spec.action, is_relative, strict=True):
        if is_delta and _is_gripper(channel):
            log.warning(
                f"{root / layout.MODALITY} says that '{channel.name}' is not absolute. A robot's gripper "
                "takes an opening, and would take these changes for one."
            )
        kind = ActionKind.JOINT_DELTA if is_delta else ActionKind.JOINT_POSITION
        action.append(replace(channel, action_kind=channel.action_kind or kind))
    return replace(spec, action=tuple(action))


def with_action_kind(spec: RobotSpec, name: str | None, is_ours: bool) -> RobotSpec:
    """`spec` with the kind that the user declares. Grippers and channels that state theirs keep it."""
    if name is None:
        return spec
    if name not in list(ActionKind):
        raise unknown_name("action_kind", str(name), list(map(str, ActionKind)))
    kind = ActionKind(name)
    has_deltas = any(channel.action_kind is ActionKind.JOINT_DELTA for channel in spec.action)
    if kind is not spec.action_kind if is_ours else has_deltas and not kind.is_incremental:
        stated = spec.action_kind if is_ours else f"not absolute, in {layout.MODALITY}"
        raise ConfigError(f"action_kind is {kind}, but the dataset says that its actions are {stated}.")
    if is_ours:
        return spec

    def declared(channel: Channel) -> Channel:
        if channel.action_kind is ActionKind.JOINT_DELTA:  # GR00T's file does not tell which increment.
            return replace(channel, action_kind=None)
        if channel.action_kind is None and kind.is_incremental and _is_gripper(channel):
            return replace(channel, action_kind=ActionKind.JOINT_POSITION)
        return channel

    return replace(spec, action_kind=kind, action=tuple(map(declared, spec.action)))


def _is_gripper(channel: Channel) -> bool:
    """A foreign dataset has no units, so there a gripper is known by its name."""
    return "gripper" in channel.name.lower()
