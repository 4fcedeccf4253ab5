"""A policy behind an openpi server, and the presets: the layouts and robots of openpi's models."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from policyloop.policies.remote.extras import with_extras
from policyloop.robot.errors import ConfigError, PolicyFault, for_caller, setting, unknown_name
from policyloop.robot.policy import AdaptivePolicy, Prediction, Request
from policyloop.robot.spec import ActionKind, Array, Camera, PolicySpec, RobotSpec, names, require_positive
from policyloop.robot.transport.foreign.host import EXTRAS, sensor_key
from policyloop.robot.transport.foreign.openpi import WebSocketPeer
from policyloop.robot.transport.foreign.packing import as_chunk, entry
from policyloop.robot.transport.foreign.peer import Timeouts

_SIDE = 224
_NOT_EXTRAS = ("actions", "policy_timing", "server_timing")
"""Every server sends its timings, which would make two equal runs differ."""
_DROID_NEAR_RAD = 0.7
"""DROID's position targets lead the measured joints by about 0.2 rad at most. This leaves a wide margin."""
_DROID_OVERSHOOT = 1.2
"""DROID's speeds lie within 1, which a model's output may exceed a little."""
_DROID_IMPLAUSIBLE_SPEED = 2.0


class OpenPiPolicy(AdaptivePolicy):
    """`sensors` names those to send, as the mapping shows them. Our own server names its policy's too."""

    name = "openpi"

    def __init__(
        self,
        address: str,
        preset: str = "plain",
        rate_hz: float | None = None,
        timeouts: Timeouts | None = None,
        sensors: Collection[str] | None = None,
    ) -> None:
        if preset.lower() not in PRESETS:
            raise unknown_name(setting("policy.preset"), preset, PRESETS)
        if rate_hz is not None:
            require_positive(setting("policy.rate_hz"), rate_hz)
        self._preset, self._rate_hz = PRESETS[preset.lower()], rate_hz
        self._sensors = [sensors] if isinstance(sensors, str) else list(sensors or ())
        if self._sensors and type(self._preset) not in (Plain, Flat):
            raise ConfigError(
                f"{setting('policy.preset', preset)} has no place for the sensors {self._sensors}. "
                f"Use {setting('policy.preset', 'plain')} or flat."
            )
        self.server = WebSocketPeer("openpi", address, timeouts)

    def declare(self, robot: RobotSpec) -> PolicySpec:
        spec = self._preset.declare(super().declare(robot))
        offered = {sensor.name: sensor for sensor in robot.sensors}
        for name in self._sensors:
            if name not in offered:
                raise unknown_name(f"sensor in {setting('policy.sensors')}", name, offered)
        wanted = {*self._sensors, *_declared_sensors(self.server.metadata)}
        sensors = tuple(sensor for sensor in robot.sensors if sensor.name in wanted)
        return replace(spec, rate_hz=self._rate_hz or spec.rate_hz, sensors=sensors)

    def plan(self, request: Request) -> Prediction:
        observation = self._preset.observation(request)
        if self.spec.sensors:
            observation |= self._preset.sensors(self.spec, request.sensors)
        if request.instruction.strip():  # The server's default prompt applies only if the key is absent.
            observation["prompt"] = request.instruction
        if EXTRAS in self.server.metadata:
            observation |= {"tick": request.tick, "seed": request.seed}
        with self.server.inferring() as timeout_s:
            try:
                reply = self.server.call(observation, timeout_s)
            except PolicyFault as fault:
                if "prompt" in observation or "prompt" not in str(fault).splitlines()[-1].lower():
                    raise
                raise PolicyFault(
                    f"{fault}\nNo prompt was sent. Set instruction, or give the server a default prompt."
                ) from fault
            chunk = as_chunk(entry(reply, "actions"), "actions", len(self.spec.action))
        others = {name: value for name, value in reply.items() if name not in _NOT_EXTRAS}
        return with_extras(self._preset.actions(chunk, request.state), others, self.server.title)


def _declared_sensors(metadata: Mapping[Any, Any]) -> list[str]:
    spec = metadata.get(EXTRAS)
    sensors = spec.get("sensors") if isinstance(spec, dict) else None
    return (
        [str(each.get("name")) for each in sensors if isinstance(each, dict)]
        if isinstance(sensors, list)
        else []
    )


class Plain:
    """Any robot, as the mapping shows it: `state`, and `images` by name with their channels first."""

    def declare(self, spec: PolicySpec) -> PolicySpec:
        return spec

    def observation(self, request: Request) -> dict[str, Any]:
        images = {name: image.transpose(2, 0, 1) for name, image in request.images.items()}
        return {"state": request.state, "images": images}

    def sensors(self, spec: PolicySpec, readings: Mapping[str, Array]) -> dict[str, Any]:
        return {"sensors": dict(readings)}

    def actions(self, chunk: Array, state: Array) -> Array:
        """The server's `chunk` as the robot's actions. `state` is the one that it was predicted from."""
        return chunk


class Flat(Plain):
    """Any robot: `observation/state`, and `observation/NAME` for each image with its channels last."""

    def observation(self, request: Request) -> dict[str, Any]:
        return _flat({"state": request.state, **request.images})

    def sensors(self, spec: PolicySpec, readings: Mapping[str, Array]) -> dict[str, Any]:
        taken = ["state", *names(spec.cameras)]
        return _flat({sensor_key(sensor, taken): readings[sensor.name] for sensor in spec.sensors})


class Aloha(Plain):
    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape("aloha", spec, state=14, action=14, grippers=[6, 13])
        wrists = [name for name in ("cam_left_wrist", "cam_right_wrist") if name in names(spec.cameras)]
        cameras = _padded("cam_high", *wrists)
        return replace(spec, cameras=cameras, rate_hz=50.0, action_kind=ActionKind.JOINT_POSITION)


class Droid(Plain):
    """Joint speeds, clipped as in openpi's own client. The gripper is 1 when closed, and is rounded.

    Checkpoints that return positions have the same layout, and the server does not say which it runs. The
    numbers do: a Franka at work bends its elbow by well over 1 rad, and a speed stays within 1.
    """

    _name, _kind = "droid", ActionKind.JOINT_VELOCITY

    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape(self._name, spec, state=8, action=8, grippers=[7])
        cameras = _padded("exterior_image_1_left", "wrist_image_left")
        return replace(spec, cameras=cameras, rate_hz=15.0, action_kind=self._kind)

    def observation(self, request: Request) -> dict[str, Any]:
        joints, opening = request.state[:7], request.state[7:]
        return _flat({"joint_position": joints, "gripper_position": 1 - opening, **request.images})

    def actions(self, chunk: Array, state: Array) -> Array:
        return np.column_stack([self._joint_actions(chunk[:, :7], state[:7]), chunk[:, 7] <= 0.5])

    def _joint_actions(self, chunk: Array, joints: Array) -> Array:
        # This comes before the clip, after which a position would pass for a speed in every later check.
        largest, gap = np.abs(chunk[0]).max(), np.abs(chunk[0] - joints).max()
        if largest > _DROID_IMPLAUSIBLE_SPEED or (largest > _DROID_OVERSHOOT and gap < _DROID_NEAR_RAD):
            raise PolicyFault(
                f"The preset 'droid' takes joint speeds from -1 to 1, but {_described(chunk, joints)}. "
                "For a checkpoint that returns joint positions, such as pi05_droid_jointpos_polaris, use "
                f"{setting('policy.preset', 'droid_position')} "
                + for_caller("and no `action_space`.", "action_space=native.")
            )
        return np.asarray(chunk.clip(-1, 1))


class DroidPosition(Droid):
    """Absolute joint positions in radians. The server has added the state to the model's offsets."""

    _name, _kind = "droid_position", ActionKind.JOINT_POSITION

    def _joint_actions(self, chunk: Array, joints: Array) -> Array:
        largest, gap = np.abs(chunk[0]).max(), np.abs(chunk[0] - joints).max()
        if largest <= _DROID_OVERSHOOT and gap >= _DROID_NEAR_RAD:
            raise PolicyFault(
                f"The preset 'droid_position' takes joint positions, but {_described(chunk, joints)}. "
                "For a checkpoint that returns joint speeds, such as pi05_droid, "
                f"use {setting('policy.preset', 'droid')} "
                + for_caller("and action_space=JointVelocity().", "action_space=joint_velocity.")
            )
        return chunk


class Libero(Plain):
    """The simulator's own state and actions. Its images are upside down, and the models saw them turned."""

    def declare(self, spec: PolicySpec) -> PolicySpec:
        _require_shape("libero", spec, state=8, action=7)
        return replace(spec, cameras=_padded("image", "wrist_image"))

    def observation(self, request: Request) -> dict[str, Any]:
        turned = {name: image[::-1, ::-1] for name, image in request.images.items()}
        return _flat({"state": request.state, **turned})


PRESETS = {
    "plain": Plain(),
    "flat": Flat(),
    "aloha": Aloha(),
    "droid": Droid(),
    "droid_position": DroidPosition(),
    "libero": Libero(),
}


def _described(chunk: Array, joints: Array) -> str:
    action, pose = (", ".join(f"{value:.2f}" for value in values) for values in (chunk[0], joints))
    return f"the server's first action is [{action}], with the joints at [{pose}]"


def _flat(values: dict[str, Array]) -> dict[str, Any]:
    return {f"observation/{name}": value for name, value in values.items()}


def _padded(*cameras: str) -> tuple[Camera, ...]:
    return tuple(Camera(name, _SIDE, _SIDE, padded=True) for name in cameras)


def _require_shape(
    preset: str, spec: PolicySpec, state: int, action: int, grippers: Sequence[int] = ()
) -> None:
    if (len(spec.state), len(spec.action)) != (state, action):
        raise ConfigError(
            f"{setting('policy.preset', preset)} reads {state} numbers and drives {action}, but this robot "
            f"has {len(spec.state)} and {len(spec.action)}. For a model tuned on this robot, use "
            f"{setting('policy.preset', 'plain')} or flat."
        )
    found = [index for index, channel in enumerate(spec.action) if channel.is_gripper]
    if grippers and found and found != grippers:
        raise ConfigError(
            f"{setting('policy.preset', preset)} has grippers at the indices {grippers}, and this robot at "
            f"{found}. Reorder its joints with mapping.state."
        )
