"""Serve a policy until Ctrl-C, to policyloop's clients or to those of openpi or GR00T.

Examples:
  policyloop serve
  policyloop serve policy=flow policy.path=runs/model bind=tcp://127.0.0.1:6000
  policyloop serve protocol=openpi
  policyloop serve protocol=groot generation=n1.6
"""

from functools import cache, partial

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.cli.display import console
from policyloop.robot.config.compose import build, settings
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import name_of
from policyloop.robot.serving import Protocol, serve
from policyloop.robot.spec import OPENING, Camera, Channel, RobotSpec, Sensor
from policyloop.robot.transport.foreign.groot import Generation

_UNSEEN_SIDE = 224
"""A camera's size until the client sends an image."""


class _Robot(Struct):
    joints: list[str]
    cameras: list[str]
    rate_hz: float
    sensors: tuple[Sensor, ...] = ()

    def spec(self) -> RobotSpec:
        joints = tuple(Channel(name, OPENING if "gripper" in name else "rad") for name in self.joints)
        cameras = tuple(Camera(name, _UNSEEN_SIDE, _UNSEEN_SIDE) for name in self.cameras)
        return RobotSpec(
            name="robot",
            rate_hz=self.rate_hz,
            state=joints,
            action=joints,
            cameras=cameras,
            sensors=self.sensors,
        )


class _Keys(Struct):
    protocol: Protocol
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
    policy = cache(partial(build, config.policy))  # It is loaded only after the other keys have been checked.
    client = "remote" if keys.protocol == "policyloop" else keys.protocol
    serve(
        policy,
        keys.bind,
        protocol=keys.protocol,
        keys=keys.keys,
        insecure=keys.insecure,
        robot=None if keys.protocol == "policyloop" else keys.robot.spec(),
        cameras=keys.cameras,
        instruction=keys.instruction,
        generation=keys.generation,
        on_ready=lambda server: console.print(
            f"Serving '{name_of(policy())}'. Connect with: policy={client} policy.address={server.address}"
        ),
    )
