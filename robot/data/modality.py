"""GR00T's `meta/modality.json`, for a dataset that is exported without one."""

import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.data.features import find_vectors, reading_keys
from policyloop.robot.data.layout import Info
from policyloop.robot.data.reader import Dataset
from policyloop.robot.spec import Channel, RobotSpec


def modality(spec: RobotSpec, info: Info) -> dict[str, Any]:
    """`meta/modality.json`, which tells GR00T what the parts of the state and the action are."""
    cameras = reading_keys(info, find_vectors(info)).cameras
    return {
        "state": _slices(spec.state),
        "action": _slices(spec.action),
        "video": {name: {"original_key": key} for name, key in cameras.items()},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def modality_of(dataset: Dataset) -> dict[str, Any]:
    """A slice that is not of LeRobot's usual column names its own."""
    found = modality(dataset.spec, dataset.info)
    for role, usual, keys in [
        ("state", STATE, dataset.vectors.state),
        ("action", ACTION, dataset.vectors.action),
    ]:
        if len(keys) > 1:
            widths = {key: math.prod(dataset.info.features[key].shape) for key in keys}
            found[role] = {
                key.replace(".", "_"): {"start": 0, "end": width, "original_key": key}
                for key, width in widths.items()
            }
        elif keys and keys[0] != usual:
            found[role] = {name: part | {"original_key": keys[0]} for name, part in found[role].items()}
    return found


def _slices(channels: Sequence[Channel]) -> dict[str, dict[str, int]]:
    """A slice for each declared group, each gripper, and each run of joints between them."""
    runs = [(label, list(run)) for label, run in groupby(channels, _label)]
    is_single_arm = sum(not label for label, _ in runs) == 1
    slices: dict[str, dict[str, int]] = {}
    start = 0
    for label, run in runs:
        arm = "single_arm" if is_single_arm else _arm_name(run)
        name = (label or arm).replace(".", "_")  # GR00T splits its keys at the dot.
        name = f"{name}_{start}" if name in slices else name
        slices[name] = {"start": start, "end": (start := start + len(run))}
    return slices


def _arm_name(joints: Sequence[Channel]) -> str:
    """`left_arm` for joints that are all named like `left_elbow`."""
    sides = {re.split("[._]", joint.name)[0] for joint in joints}
    return f"{sides.pop()}_arm" if len(sides) == 1 else "arm"


def _label(channel: Channel) -> str:
    """A foreign dataset has no units, so there a gripper is known by its name."""
    return channel.group or (channel.name if channel.is_gripper or "gripper" in channel.name.lower() else "")
