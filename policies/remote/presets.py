"""The layouts in which openpi's models take observations, and the robots that they were trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from robot.errors import ConfigError
from robot.policy import Request
from robot.spec import ActionKind, Array, Camera, PolicySpec, names

_SIDE = 224


class Plain:
    """Any robot, as the mapping shows it: `state`, and `images` by name with their channels first."""

    def declare(self, spec: PolicySpec) -> PolicySpec:
        return spec

    def observation(self, request: Request) -> dict[str, Any]:
        images = {name: image.transpose(2, 0, 1) for name, image in request.images.items()}
        return {"state": request.state, "images": images}

    def actions(self, rows: Array) -> Array:
        return rows


class Flat(Plain):
    """Any robot: `observation/state`, and `observation/NAME` for each image with its channels last."""

    def observation(self, request: Request) -> dict[str, Any]:
        return _flat({"state": request.state, **request.images})


class Aloha(Plain):
    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape("aloha", spec, state=14, action=14, grippers=[6, 13])
        wrists = [name for name in ("cam_left_wrist", "cam_right_wrist") if name in names(spec.cameras)]
        cameras = _padded("cam_high", *wrists)
        return replace(spec, cameras=cameras, rate_hz=50.0, action_kind=ActionKind.JOINT_POSITION)


class Droid(Plain):
    """Its gripper is 1 when closed. As openpi's own client does, it clips speeds and rounds the gripper."""

    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape("droid", spec, state=8, action=8, grippers=[7])
        cameras = _padded("exterior_image_1_left", "wrist_image_left")
        return replace(spec, cameras=cameras, rate_hz=15.0, action_kind=ActionKind.JOINT_VELOCITY)

    def observation(self, request: Request) -> dict[str, Any]:
        joints, opening = request.state[:7], request.state[7:]
        return _flat({"joint_position": joints, "gripper_position": 1 - opening, **request.images})

    def actions(self, rows: Array) -> Array:
        return np.column_stack([rows[:, :7].clip(-1, 1), rows[:, 7] <= 0.5])


class Libero(Plain):
    """The simulator's own state and actions. Its images are upside down, and the models saw them turned."""

    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape("libero", spec, state=8, action=7)
        return replace(spec, cameras=_padded("image", "wrist_image"))

    def observation(self, request: Request) -> dict[str, Any]:
        turned = {name: image[::-1, ::-1] for name, image in request.images.items()}
        return _flat({"state": request.state, **turned})


PRESETS = {"plain": Plain(), "flat": Flat(), "aloha": Aloha(), "droid": Droid(), "libero": Libero()}


def _flat(values: dict[str, Array]) -> dict[str, Any]:
    return {f"observation/{name}": value for name, value in values.items()}


def _padded(*cameras: str) -> tuple[Camera, ...]:
    return tuple(Camera(name, _SIDE, _SIDE, padded=True) for name in cameras)


def _require_shape(
    preset: str, spec: PolicySpec, state: int, action: int, grippers: Sequence[int] = ()
) -> None:
    if (len(spec.state), len(spec.action)) != (state, action):
        raise ConfigError(
            f"policy.preset={preset} reads {state} numbers and drives {action}, but this robot has "
            f"{len(spec.state)} and {len(spec.action)}. For a model tuned on this robot, use "
            "policy.preset=plain or flat."
        )
    found = [index for index, channel in enumerate(spec.action) if channel.is_gripper]
    if grippers and found and found != grippers:
        raise ConfigError(
            f"policy.preset={preset} has grippers at the indices {grippers}, and this robot at {found}. "
            "Reorder its joints with mapping.state."
        )
