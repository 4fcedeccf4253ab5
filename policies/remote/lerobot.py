"""A policy behind LeRobot's own server, which declares its features and its rate."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.policy import AdaptivePolicy, Request
from policyloop.robot.spec import Array, Camera, Channel, PolicySpec, RobotSpec, Sensor, names
from policyloop.robot.transport.foreign.lerobot import Feature, LeRobotPeer
from policyloop.robot.transport.foreign.packing import as_chunk
from policyloop.robot.transport.foreign.peer import Timeouts

log = logging.getLogger(__name__)

_STATE = "observation.state"


class LeRobotServerPolicy(AdaptivePolicy):
    """The options are those of `configs/policy/lerobot_server.yaml`."""

    def __init__(
        self,
        address: str,
        deployment: str | None = None,
        semantics: str | None = None,
        zenoh_config: str | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.server = LeRobotPeer(address, deployment, zenoh_config, timeouts)
        described = self.server.descriptor
        self.name, self._offered = f"lerobot {described.deployment}", described.capabilities
        self._episode: list[object] = [None]  # A list, so that each client's copy of this policy shares it.
        if semantics is None:
            log.warning(
                f"{self.server.title} calls its units and conventions {described.semantics!r}. Make the "
                f"mapping give those, and confirm it with {setting('policy.semantics')}."
            )
        elif semantics != described.semantics:
            self.server.close()
            raise ConfigError(
                f"{self.server.title} has the semantics {described.semantics!r}, not {semantics!r}."
            )

    def declare(self, robot: RobotSpec) -> PolicySpec:
        """What the robot lacks is declared too, so that matching reports it with the way to rename it."""
        state: tuple[Channel, ...] = ()
        cameras: list[Camera] = []
        sensors: dict[str, Sensor] = {}
        offered = {sensor.name: sensor for sensor in robot.sensors}
        for feature in self._offered.features:
            name = _short(feature.name)
            if feature.kind == "rgb":
                padded = any(camera.padded for camera in robot.cameras if camera.name == name)
                cameras.append(Camera(name, feature.shape[0], feature.shape[1], padded))
            elif feature.name == _STATE:
                # LeRobot puts every single number of a robot in the state, its forces too.
                extra = {n: offered[n] for n in feature.names if n in offered and n not in names(robot.state)}
                sensors |= {n: replace(sensor, shape=(1,)) for n, sensor in extra.items()}
                state = self._channels(feature, robot.state, list(extra))
            else:
                found = offered.get(name, Sensor(name, "other", feature.shape))
                fits = math.prod(found.shape) == math.prod(feature.shape)
                sensors[name] = found if fits else replace(found, kind="other", shape=feature.shape)
        return replace(
            super().declare(robot),
            rate_hz=1 / self._offered.action_interval,
            state=state,
            action=self._channels(self._offered.action_feature, robot.action),
            cameras=tuple(cameras),
            sensors=tuple(sensors.values()),
            chunk_rows=self._offered.execution_steps,
            rows_vary=False,
            fingerprint=self.server.descriptor.artifact_identity,
        )

    def plan(self, request: Request) -> Array:
        features = {feature.name: self._value(feature, request) for feature in self._offered.features}
        episode = request.memory.setdefault("episode", object())
        with self.server.inferring() as timeout_s:
            if episode is not self._episode[0]:
                self.server.reset(timeout_s)
                self._episode[0] = episode
            chunk = self.server.infer(features, request.instruction, timeout_s)
            return as_chunk(chunk, "actions", len(self.spec.action))

    def _value(self, feature: Feature, request: Request) -> Array:
        if feature.kind == "rgb":
            return request.images[_short(feature.name)]
        if feature.name != _STATE:
            return request.sensors[_short(feature.name)]
        if len(request.state) == math.prod(feature.shape):
            return request.state
        joints = iter(request.state)
        return np.array(
            [request.sensors[n][0] if n in request.sensors else next(joints) for n in feature.names]
        )

    def _channels(
        self, feature: Feature, offered: Sequence[Channel], sensors: Sequence[str] = ()
    ) -> tuple[Channel, ...]:
        """In the server's order if it names them, and otherwise in the mapping's."""
        if not feature.names:
            if feature.shape != (len(offered),):
                raise ConfigError(
                    f"{self.server.title} has the shape {feature.shape} for '{feature.name}', but the robot "
                    f"has {len(offered)}: {', '.join(names(offered))}."
                )
            return tuple(offered)
        by_name = {channel.name: channel for channel in offered}
        wanted = (n if n in by_name else n.removesuffix(".pos") for n in feature.names if n not in sensors)
        return tuple(by_name.get(name, Channel(name)) for name in wanted)


def _short(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.").removeprefix("sensors.")
