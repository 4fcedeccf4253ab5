"""A policy behind a StarVLA server."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from robot.errors import ConfigError, unknown_name
from robot.policy import AdaptivePolicy, Request
from robot.spec import Array, PolicySpec, RobotSpec
from robot.transport.foreign.fields import entry, rows
from robot.transport.foreign.peer import Timeouts
from robot.transport.foreign.websocket import WebSocketPeer


class _Metadata(msgspec.Struct):
    available_unnorm_keys: list[str] = []
    default_unnorm_key: str | None = None
    training_obs_image_size: tuple[int, int] | None = None


class StarVlaPolicy(AdaptivePolicy):
    """Images have no names here, so they go in the order of `mapping.cameras`."""

    name = "starvla"

    def __init__(
        self,
        address: str,
        unnorm_key: str | None = None,
        send_state: bool = True,
        options: Mapping[str, Any] | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.server = WebSocketPeer("StarVLA", address, timeouts)
        try:
            self._metadata = msgspec.convert(self.server.metadata, _Metadata)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self.server.title} has metadata that cannot be used: {error}.") from error
        known = self._metadata.available_unnorm_keys
        if unnorm_key is not None and known and unnorm_key not in known:
            raise unknown_name("policy.unnorm_key", unnorm_key, known)
        if unnorm_key is None and self._metadata.default_unnorm_key is None and len(known) > 1:
            raise ConfigError(
                f"{self.server.title} knows several robots. Set policy.unnorm_key to one of {known}."
            )
        self._options = {**(options or {}), **({"unnorm_key": unnorm_key} if unnorm_key else {})}
        self._send_state = send_state

    def declare(self, robot: RobotSpec) -> PolicySpec:
        spec = super().declare(robot)
        if (size := self._metadata.training_obs_image_size) is None:
            return spec
        return replace(spec, cameras=tuple(replace(c, height=size[0], width=size[1]) for c in spec.cameras))

    def plan(self, request: Request) -> Array:
        images = [request.images[camera.name] for camera in self.spec.cameras]
        state = {"state": request.state[None]} if self._send_state else {}
        payload = {**self._options, "examples": [{"image": images, "lang": request.instruction, **state}]}
        with self.server.planning() as timeout_s:
            # With no envelope around it, since older servers do not open one.
            reply = self.server.call(payload, timeout_s)
            if entry(reply, "ok") is not True:
                error = entry(reply, "error")
                raise self.server.refusal(error.get("message", error) if isinstance(error, dict) else error)
            # Older servers send `normalized_actions` alone, which must never be played.
            return rows(entry(entry(reply, "data"), "actions"), "actions", len(self.spec.action))
