"""A policy behind a GR00T server, which says what cameras, groups of joints and history it wants."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from policyloop.policies.instruction import warn_without_instruction
from policyloop.policies.remote.extras import with_extras
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import AdaptivePolicy, Frame, Prediction, Request
from policyloop.robot.spec import Array, Camera, Channel, PolicySpec, RobotSpec, Sensor, names
from policyloop.robot.transport.foreign.groot import Generation, GrootPeer, groups
from policyloop.robot.transport.foreign.host import EXTRAS, sensor_key
from policyloop.robot.transport.foreign.packing import as_chunk, entry, numbers
from policyloop.robot.transport.foreign.peer import Timeouts
from policyloop.robot.transport.messages import WireError


class GrootPolicy(AdaptivePolicy):
    """`flat` is for a server with GR00T's simulation wrapper, which its config does not reveal."""

    name = "groot"

    def __init__(self, address: str, flat: bool = False, timeouts: Timeouts | None = None) -> None:
        self.server = GrootPeer(address, timeouts)
        self._wants = self.server.modalities
        self._batched = self.server.generation is not Generation.N1_5
        self._flat = flat or not self._batched
        steps = self._wants["action"].delta_indices
        if steps != list(range(steps[0], steps[0] + len(steps))) or not steps[0] <= 0 <= steps[-1]:
            raise ConfigError(
                f"{self.server.title} predicts the steps {steps[:20]}, not every tick from now on."
            )

    def declare(self, robot: RobotSpec) -> PolicySpec:
        offered, video = {camera.name: camera for camera in robot.cameras}, self._wants["video"]
        sensors = self._sensors(robot.sensors, robot.state)
        state, action = self._grouped("state", robot.state, sensors), self._grouped("action", robot.action)
        if missing := [name for name in names(robot.action) if name not in names(action)]:
            raise ConfigError(f"{self.server.title} does not drive {missing}.")
        return replace(
            super().declare(robot),
            state=state,
            action=action,
            sensors=tuple(sensors.values()),
            # One that the robot lacks is reported when the two are matched, with the way to rename it.
            cameras=tuple(offered.get(name, Camera(name, 1, 1)) for name in video.modality_keys),
            history=tuple(sorted({0, *video.delta_indices, *self._wants["state"].delta_indices})),
        )

    def plan(self, request: Request) -> Prediction:
        if self._wants["language"].modality_keys:
            warn_without_instruction(request, self.server.title)
        observation = self._observation(request)
        with self.server.inferring() as timeout_s:
            if not self._batched:
                return self._chunk(self.server.call("get_action", observation, timeout_s))
            if "extras" not in request.memory:  # The episode has just begun.
                info = self.server.call("reset", {"options": None}, timeout_s)
                request.memory["extras"] = isinstance(info, dict) and EXTRAS in info
            options = {"tick": request.tick, "seed": request.seed} if request.memory["extras"] else None
            reply = self.server.call(
                "get_action", {"observation": observation, "options": options}, timeout_s
            )
            actions, info, *_ = [*reply, None] if isinstance(reply, list) and reply else [reply, None]
            extras = {name: _unbatched(each) for name, each in info.items()} if isinstance(info, dict) else {}
            return with_extras(self._chunk(actions), extras, self.server.title)

    def _sensors(self, sensors: Sequence[Sensor], state: Sequence[Channel]) -> dict[str, Sensor]:
        """Those that are keys of the server's state, by that key."""
        keyed = {sensor_key(sensor, groups(state)): sensor for sensor in sensors}
        return {key: keyed[key] for key in self._wants["state"].modality_keys if key in keyed}

    def _grouped(
        self, kind: str, channels: Sequence[Channel], sensors: Collection[str] = ()
    ) -> tuple[Channel, ...]:
        """The channels in the server's groups. One group, or an arm and a gripper, need no mapping."""
        wanted = [key for key in self._wants[kind].modality_keys if key not in sensors]
        arms = [key for key in wanted if "gripper" not in key]
        hands = [key for key in wanted if "gripper" in key] or arms
        found = groups(channels, *arms, *hands) if len(arms) == len(hands) == 1 else groups(channels)
        if not set(wanted) <= set(found):
            example = ",".join(f"{key}:[JOINTS]" for key in wanted)
            raise ConfigError(
                f"{self.server.title} takes its {kind} in the groups {wanted}. Say which of "
                f"{names(channels)} is in each: 'mapping.{kind}={{{example}}}'."
            )
        return tuple(replace(channels[index], group=key) for key in wanted for index in found[key])

    def _observation(self, request: Request) -> dict[str, Any]:
        def past(kind: str) -> list[Frame]:
            return [request.history[self.spec.history.index(age)] for age in self._wants[kind].delta_indices]

        batch = np.newaxis if self._batched else ...
        states = np.array([frame.state for frame in past("state")], np.float32)[batch]
        arrays = {
            "state": {group: states[..., columns] for group, columns in groups(self.spec.state).items()},
            "video": {
                name: np.array([frame.images[name] for frame in past("video")])[batch]
                for name in names(self.spec.cameras)
            },
        }
        for key, sensor in self._sensors(self.spec.sensors, self.spec.state).items():
            readings = [frame.sensors[sensor.name].ravel() for frame in past("state")]
            arrays["state"][key] = np.array(readings, np.float32)[batch]
        language = self._wants["language"].modality_keys
        if not self._flat:
            return {**arrays, "language": {key: [[request.instruction]] for key in language}}
        flat = {f"{kind}.{name}": array for kind, named in arrays.items() for name, array in named.items()}
        return {**flat, **{key: [request.instruction] for key in language}}

    def _chunk(self, reply: object) -> Array:
        parts = []
        for group, columns in groups(self.spec.action).items():
            part = numbers(entry(reply, group, f"action.{group}"), group)
            # Some N1.5 servers squeeze out the axis of a group with one joint.
            parts.append(
                as_chunk(part[:, None] if part.ndim == len(columns) == 1 else part, group, len(columns))
            )
        if len(lengths := {len(part) for part in parts}) > 1:
            raise WireError(f"its groups have different numbers of actions, {sorted(lengths)}")
        return np.hstack(parts)[-self._wants["action"].delta_indices[0] :]


def _unbatched(value: Any) -> Any:
    is_batch = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return value[0] if is_batch and len(value) == 1 else value
