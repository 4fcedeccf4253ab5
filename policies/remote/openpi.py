"""A policy behind an openpi server."""

from msgspec.structs import replace

from policyloop.policies.remote.presets import PRESETS
from policyloop.robot.errors import PolicyFault, unknown_name
from policyloop.robot.policy import AdaptivePolicy, Request
from policyloop.robot.spec import Array, PolicySpec, RobotSpec, require_positive
from policyloop.robot.transport.foreign.fields import entry, rows
from policyloop.robot.transport.foreign.host import EXTRAS
from policyloop.robot.transport.foreign.peer import Timeouts
from policyloop.robot.transport.foreign.websocket import WebSocketPeer


class OpenPiPolicy(AdaptivePolicy):
    name = "openpi"

    def __init__(
        self,
        address: str,
        preset: str = "plain",
        rate_hz: float | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        if preset.lower() not in PRESETS:
            raise unknown_name("policy.preset", preset, PRESETS)
        if rate_hz is not None:
            require_positive("policy.rate_hz", rate_hz)
        self._preset, self._rate_hz = PRESETS[preset.lower()], rate_hz
        self.server = WebSocketPeer("openpi", address, timeouts)

    def declare(self, robot: RobotSpec) -> PolicySpec:
        spec = self._preset.declare(super().declare(robot))
        return replace(spec, rate_hz=self._rate_hz or spec.rate_hz)

    def plan(self, request: Request) -> Array:
        observation = self._preset.observation(request)
        if request.instruction.strip():  # The server's default prompt applies only if the key is absent.
            observation["prompt"] = request.instruction
        if EXTRAS in self.server.metadata:
            observation |= {"tick": request.tick, "seed": request.seed}
        with self.server.planning() as timeout_s:
            try:
                reply = self.server.call(observation, timeout_s)
            except PolicyFault as fault:
                if "prompt" in observation or "prompt" not in str(fault).splitlines()[-1].lower():
                    raise
                raise PolicyFault(
                    f"{fault}\nNo prompt was sent. Set instruction, or give the server a default prompt."
                ) from fault
            chunk = rows(entry(reply, "actions"), "actions", len(self.spec.action))
        return self._preset.actions(chunk, request.state)
