"""`meta/modality.json`, which tells GR00T what the parts of the state and the action are."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from policyloop.robot.data.foreign import camera_keys
from policyloop.robot.data.layout import Info
from policyloop.robot.spec import Channel, RobotSpec


def modality(spec: RobotSpec, info: Info) -> dict[str, Any]:
    return {
        "state": _slices(spec.state),
        "action": _slices(spec.action),
        "video": {name: {"original_key": key} for name, key in camera_keys(info).items()},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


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
