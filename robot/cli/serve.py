"""Serve a policy until Ctrl-C, to policyloop's clients or to those of openpi or GR00T.

Examples:
  policyloop serve
  policyloop serve policy=flow policy.path=runs/model bind=tcp://127.0.0.1:6000
  policyloop serve protocol=openpi
  policyloop serve protocol=groot generation=n1.6
"""

from contextlib import closing
from typing import Literal

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.cli.display import console
from policyloop.robot.config.compose import build, settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Policy, name_of
from policyloop.robot.spec import OPENING, Camera, Channel, RobotSpec
from policyloop.robot.transport.foreign.groot import Generation, GrootServer
from policyloop.robot.transport.foreign.host import Host
from policyloop.robot.transport.foreign.openpi import OpenPiServer
from policyloop.robot.transport.server import PolicyServer

_UNSEEN_SIDE = 224
"""A camera's size until the client sends an image."""


class _Robot(Struct):
    joints: list[str]
    cameras: list[str]
    rate_hz: float

    def spec(self) -> RobotSpec:
        joints = tuple(Channel(name, OPENING if "gripper" in name else "rad") for name in self.joints)
        cameras = tuple(Camera(name, _UNSEEN_SIDE, _UNSEEN_SIDE) for name in self.cameras)
        return RobotSpec(name="robot", rate_hz=self.rate_hz, state=joints, action=joints, cameras=cameras)


class _Keys(Struct):
    protocol: Literal["policyloop", "openpi", "groot"]
    bind: str | None
    insecure: bool
    keys: str | None
    cameras: dict[str, str]
    instruction: str | None
    generation: Generation
    robot: _Robot


def main(config: DictConfig) -> None:
    keys = settings(config, _Keys)
    if "_target_" not in (config.policy or ()):
        raise ConfigError("There is nothing to serve. Choose a local policy, such as policy=flow.")
    if keys.cameras and keys.protocol == "policyloop":
        raise ConfigError("cameras is for protocol=openpi or groot. Give the client mapping.cameras instead.")
    if keys.instruction is not None and keys.protocol == "policyloop":
        raise ConfigError("instruction is for protocol=openpi or groot. Give it to the client instead.")
    if keys.keys is not None and keys.protocol != "policyloop":
        raise ConfigError(f"The {keys.protocol} protocol has no CURVE keys. Reach it through an SSH tunnel.")
    policy = build(config.policy)
    with closing(_listen(policy, keys)) as server:
        client = "remote" if keys.protocol == "policyloop" else keys.protocol
        console.print(
            f"Serving '{name_of(policy)}'. Connect with: policy={client} policy.address={server.address}"
        )
        server.serve_forever()


def _listen(policy: Policy, keys: _Keys) -> PolicyServer | OpenPiServer | GrootServer:
    bind = keys.bind or f"127.0.0.1:{8000 if keys.protocol == 'openpi' else 5555}"
    if keys.protocol == "policyloop":
        return PolicyServer(policy, bind, insecure=keys.insecure, keys=keys.keys)
    host = Host(policy, keys.robot.spec(), keys.cameras, keys.instruction or "")
    if keys.protocol == "openpi":
        return OpenPiServer(host, bind, insecure=keys.insecure)
    return GrootServer(host, bind, keys.generation, insecure=keys.insecure)
